package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

const (
	// A connection that has been silent for probeAfter is asked for a sign of life. After twice
	// that, its watches are out of touch.
	probeAfter = 3 * time.Second
	// The pause before a watch asks again grows from the shortest to the longest.
	shortestWatchPause = 50 * time.Millisecond
	longestWatchPause  = time.Second
)

// Watch yields the span's present pairs, in one update or more, and then every change, in order.
//
// The watch lasts through failovers, cuts and restarts of the daemon, and misses and repeats
// nothing. It says so with OutOfTouch while it can get no changes. If it has fallen too far
// behind, it yields an update with Reset, and the present pairs again. An update may be empty.
//
// It ends only with an error: when ctx ends, the client is closed, or the daemon refuses it.
func (c *Client) Watch(ctx context.Context, span api.Span) iter.Seq2[api.Update, error] {
	return c.WatchFrom(ctx, span, 0)
}

// WatchFrom is Watch without the present pairs. It begins with the changes of the given revision,
// so to continue after an update, pass one more than its Revision. If the next update then has another
// StoreID and no Reset, the store has been founded anew since: forget what you know, and call Watch.
func (c *Client) WatchFrom(ctx context.Context, span api.Span, revision uint64) iter.Seq2[api.Update, error] {
	return func(yield func(api.Update, error) bool) {
		err := checkStep(api.Step{Key: span.Key})
		if err == nil {
			w := &watcher{cursor: api.NewCursor(span, revision)}
			w.take = func(update api.Update) error {
				if !yield(update, nil) {
					return errLoopLeft
				}
				return nil
			}
			err = w.run(ctx, c)
		}
		if !errors.Is(err, errLoopLeft) {
			yield(api.Update{}, err)
		}
	}
}

var errLoopLeft = errors.New("the caller wants no more updates")

// watcher is one lasting watch.
type watcher struct {
	cursor *api.Cursor
	// take gets each update. Its error ends the request.
	take func(api.Update) error
	// accepted says that a daemon has answered with an update.
	accepted   bool
	outOfTouch bool
	pause      time.Duration
}

// run makes one watch request after another.
func (w *watcher) run(ctx context.Context, c *Client) error {
	for {
		daemon, err := c.reconnect(ctx)
		if err == nil {
			err = w.follow(ctx, daemon)
		}
		// A daemon that is reachable and refuses the first request has hit a limit, or has no mesh.
		refused := !w.accepted && daemon != nil && daemon.lifetime.Err() == nil
		// Release 0.1.0 ends a watch that has missed changes.
		missedChanges := errors.Is(err, api.Lost) && w.accepted
		switch {
		case ctx.Err() != nil && !errors.Is(err, errLoopLeft):
			return context.Cause(ctx)
		case missedChanges, errors.Is(err, errBacklog):
			// The cursor has the place from which to ask again.
		case !errors.Is(err, api.Unavailable) || refused || c.isClosed():
			return err
		default:
			if err := w.pass(api.Update{OutOfTouch: err.Error()}); err != nil {
				return err
			}
		}
		w.pause = min(max(2*w.pause, shortestWatchPause), longestWatchPause)
		select {
		case <-time.After(w.pause):
		case <-ctx.Done():
		}
	}
}

// follow passes on the updates of one request, until that fails.
func (w *watcher) follow(ctx context.Context, daemon *Client) error {
	r, err := daemon.start(ctx, api.OpWatch, w.cursor.Request())
	if err != nil {
		return err
	}
	defer r.abandon()
	// silent says that the watch is out of touch only because the daemon did not answer.
	silent := false
	// A ticker is cheaper than a timeout for each update.
	checks := time.NewTicker(probeAfter / 2)
	defer checks.Stop()
	for {
		var update api.Update
		err := r.nextBefore(ctx, checks.C, &update)
		switch {
		case err == nil:
			w.accepted = true
			w.pause = 0
			silent = false
			err = w.pass(w.cursor.Advance(update))
		case errors.Is(err, io.EOF):
			err = api.Errorf(api.Unavailable, "the daemon has ended the watch")
		case !errors.Is(err, errNotYet):
		case daemon.isSilent():
			silent = silent || !w.outOfTouch
			err = w.pass(api.Update{OutOfTouch: "the daemon at " + daemon.socket + " does not answer"})
		case silent && w.accepted:
			silent = false
			err = w.pass(api.Update{})
		default:
			err = nil
		}
		if err != nil {
			return err
		}
	}
}

// pass hands on an update, but says only once that the watch is out of touch.
func (w *watcher) pass(update api.Update) error {
	repeated := w.outOfTouch && update.OutOfTouch != ""
	w.outOfTouch = update.OutOfTouch != ""
	if repeated {
		return nil
	}
	return w.take(update)
}

// watchSupport is what all the watches of one client share.
type watchSupport struct {
	// responses counts the lines that the connection has received.
	responses atomic.Uint64

	mu sync.Mutex
	// counted is what responses was at the time countedAt. probed says that a request was sent since.
	counted   uint64
	countedAt time.Time
	probed    bool
	// successor takes the place of the connection once that is lost.
	successor *Client
	closed    bool
}

// isSilent reports whether the daemon has left a request for a sign of life unanswered, as when it is frozen.
func (c *Client) isSilent() bool {
	s := &c.watches
	s.mu.Lock()
	defer s.mu.Unlock()
	if count := s.responses.Load(); count != s.counted || s.countedAt.IsZero() {
		s.counted = count
		s.countedAt = time.Now()
		s.probed = false
	}
	if time.Since(s.countedAt) < probeAfter {
		return false
	}
	if s.probed {
		return true
	}
	s.probed = true
	s.countedAt = time.Now()
	go c.do(c.lifetime, api.OpPeers, nil) //nolint:errcheck // Any response will do.
	return false
}

// reconnect returns the client, or if its connection is lost, another one to the same socket.
func (c *Client) reconnect(ctx context.Context) (*Client, error) {
	if c.lifetime.Err() == nil {
		return c, nil
	}
	s := &c.watches
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, context.Cause(c.lifetime)
	}
	if s.successor == nil || s.successor.lifetime.Err() != nil {
		next, err := connect(ctx, c.socket)
		if err != nil {
			return nil, err
		}
		s.successor = next
	}
	return s.successor, nil
}

func (c *Client) isClosed() bool {
	c.watches.mu.Lock()
	defer c.watches.mu.Unlock()
	return c.watches.closed
}

// close ends the watches that have moved to another connection.
func (s *watchSupport) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.successor != nil {
		s.successor.Close()
	}
}
