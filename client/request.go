package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/sys/wirejson"
)

// Limits on the bytes of a stream that its consumer has yet to take.
const (
	// At pauseBacklog the client stops reading the socket, unless other requests are running.
	pauseBacklog = 1 << 20
	// At maxBacklog the stream fails.
	maxBacklog = 256 << 20
)

var errBacklog = api.Errorf(api.Failed, "fell more than %d MiB behind the daemon's results", maxBacklog>>20)

var errNotYet = errors.New("no result has come yet")

// request is a running request. One goroutine at a time takes its results.
type request struct {
	client  *Client
	id      uint64
	arrived chan struct{}

	// The client's mu guards the rest.
	results []json.RawMessage
	backlog int
	// outcome is set by the last response: io.EOF, or the daemon's error.
	outcome error
	watcher func(outcome error)
}

// call makes a request that has one result, or none. Args may be nil.
func call[Result any](ctx context.Context, c *Client, op api.Op, args any) (result Result, err error) {
	r, err := c.start(ctx, op, args)
	if err != nil {
		return result, err
	}
	defer r.abandon()
	err = r.next(ctx, &result)
	if errors.Is(err, io.EOF) {
		return result, nil
	}
	return result, err
}

// callOnNewConnection is call on a connection of its own, for a request that changes the
// clock. The daemon refuses those on a connection that has used the mesh.
func callOnNewConnection[Result any](ctx context.Context, c *Client, op api.Op, args any) (result Result, err error) {
	if lost := context.Cause(c.lifetime); lost != nil {
		return result, lost
	}
	apart, err := connect(ctx, c.socket)
	if err != nil {
		return result, err
	}
	defer apart.Close()
	defer context.AfterFunc(c.lifetime, func() { apart.Close() })()
	return call[Result](ctx, apart, op, args)
}

// do makes a request that has no result.
func (c *Client) do(ctx context.Context, op api.Op, args any) error {
	_, err := call[struct{}](ctx, c, op, args)
	return err
}

// stream makes a request that has many results. An error is its last item, and
// leaving the loop cancels it.
func stream[Result any](ctx context.Context, c *Client, op api.Op, args any) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		r, err := c.start(ctx, op, args)
		if err != nil {
			yield(*new(Result), err)
			return
		}
		defer r.abandon()
		for {
			var result Result
			err := r.next(ctx, &result)
			if errors.Is(err, io.EOF) {
				return
			}
			if !yield(result, err) || err != nil {
				return
			}
		}
	}
}

// start sends a request. After an error, the daemon has not received it.
func (c *Client) start(ctx context.Context, op api.Op, args any) (*request, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	r := &request{client: c, arrived: make(chan struct{}, 1)}
	c.mu.Lock()
	c.lastID++
	r.id = c.lastID
	c.running[r.id] = r
	c.mu.Unlock()
	wake(c.roomMade)
	if err := r.send(op, args); err != nil {
		r.forget()
		return nil, err
	}
	return r, nil
}

func (r *request) send(op api.Op, args any) error {
	// This has the form of api.Request, but avoids a second pass over the encoded arguments.
	line, err := wirejson.Marshal(struct {
		ID   uint64 `json:"id"`
		Op   api.Op `json:"op"`
		Args any    `json:"args,omitempty"`
	}{r.id, op, args})
	if err != nil {
		return api.Errorf(api.Invalid, "cannot encode the request %q: %v", op, err)
	}
	if len(line) >= api.MaxLine {
		return api.Errorf(api.Invalid, "the request takes %d bytes, and the limit is %d", len(line)+1, api.MaxLine)
	}
	return r.client.write(append(line, '\n'))
}

// next decodes the next result. After the last it returns io.EOF, or the
// request's error. The end of ctx leaves the request running.
func (r *request) next(ctx context.Context, result any) error {
	return r.nextBefore(ctx, nil, result)
}

// nextBefore is next, but returns errNotYet if the timeout fires first.
func (r *request) nextBefore(ctx context.Context, timeout <-chan time.Time, result any) error {
	for {
		// Check the connection before the results, so that results which arrived before it ended
		// are not missed.
		lost := context.Cause(r.client.lifetime)
		raw, outcome := r.take()
		switch {
		case raw != nil:
			if err := wirejson.Unmarshal(raw, result); err != nil {
				return fmt.Errorf("cannot read the daemon's answer: %w", err)
			}
			return nil
		case outcome != nil:
			return outcome
		case lost != nil:
			return lost
		}
		select {
		case <-r.arrived:
		case <-r.client.Done():
		case <-timeout:
			return errNotYet
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (r *request) take() (json.RawMessage, error) {
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	if len(r.results) == 0 {
		return nil, r.outcome
	}
	raw := r.results[0]
	r.results[0] = nil
	r.results = r.results[1:]
	r.backlog -= len(raw)
	wake(r.client.roomMade)
	return raw, nil
}

// failure returns the outcome that the daemon has reported, or nil if it has reported none.
func (r *request) failure() error {
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	return r.outcome
}

// watch arranges for heard to be called whenever a response arrives, and at once if one is waiting.
// It is passed the outcome so far. It runs with the client's mu held, and must not block.
func (r *request) watch(heard func(outcome error)) {
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	r.watcher = heard
	if len(r.results) > 0 || r.outcome != nil {
		heard(r.outcome)
	}
}

// cancel asks the daemon to end the request. Once next has returned the
// request's outcome, all that it held is free.
func (r *request) cancel() {
	_ = r.send(api.OpCancel, nil) // a broken connection ends the request too
}

// abandon cancels the request if it still runs, and drops its further results.
func (r *request) abandon() {
	if r.forget() {
		r.cancel()
	}
}

func (r *request) forget() (wasRunning bool) {
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	_, wasRunning = r.client.running[r.id]
	delete(r.client.running, r.id)
	wake(r.client.roomMade)
	return wasRunning
}

// deliver queues a response, and returns its request if that has a long backlog.
func (c *Client) deliver(response api.Response) *request {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.running[response.ID]
	if r == nil {
		return nil
	}
	defer wake(r.arrived)
	if r.watcher != nil {
		defer func() { r.watcher(r.outcome) }()
	}
	if response.Result != nil {
		r.results = append(r.results, response.Result)
		r.backlog += len(response.Result)
	}
	switch {
	case response.Error != nil:
		r.outcome = explainOldDaemon(response.Error)
	case !response.More:
		r.outcome = io.EOF
	case r.backlog > maxBacklog:
		r.outcome = errBacklog
		go r.cancel()
	case r.backlog > pauseBacklog:
		return r
	default:
		return nil
	}
	delete(c.running, r.id)
	return nil
}

// explainOldDaemon rewords the refusal that release 0.1.0 has for every step that was added since.
func explainOldDaemon(refusal *api.Error) *api.Error {
	step, unknown := strings.CutSuffix(refusal.Message, " is not a step: use get, prefix, put, add or del")
	if !unknown {
		return refusal
	}
	return api.Errorf(refusal.Code, "the daemon is of release 0.1.0, which has no step %s: upgrade and restart ntpd-lite on every node", step)
}

// awaitRoom pauses reading while r has a long backlog and runs alone.
func (c *Client) awaitRoom(r *request) {
	for c.lifetime.Err() == nil {
		c.mu.Lock()
		full := r.backlog > pauseBacklog && len(c.running) == 1 && c.running[r.id] == r
		c.mu.Unlock()
		if !full {
			return
		}
		select {
		case <-c.roomMade:
		case <-c.Done():
		}
	}
}
