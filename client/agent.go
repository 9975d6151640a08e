package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

const (
	defaultParallel = 16
	// finalReportTimeout is how long an agent that is stopping tries to report its results.
	finalReportTimeout = 2 * time.Second
	// busyTimeout is how long Busy is retried. The daemon may not yet have noticed that the
	// previous agent's connection has closed.
	busyTimeout = time.Second
	// interruptedPause keeps a movable task from being restarted in a tight loop.
	interruptedPause = 250 * time.Millisecond
)

var errStopOrdered = errors.New("stopped, as its run was cancelled or timed out")

// ErrRefused marks a task's error as coming before any effect, so that there is nothing to undo.
var ErrRefused = errors.New("refused")

// ErrInterrupted marks a movable task's error as caused by the loss of its lock, so that it starts again.
var ErrInterrupted = errors.New("interrupted")

// ErrRebooting is for a task whose agent is being stopped, and says that the task goes on. No result is
// reported for it. The next agent's Spool must load one, or else the attempt counts as interrupted.
var ErrRebooting = errors.New("the host is rebooting")

// verdictPending marks the result of a task that has returned ErrRebooting. It is never sent.
const verdictPending api.Verdict = "pending"

// Task is something that an Agent offers to workflows.
type Task struct {
	api.Offer
	// Do carries out one attempt. It must stop when its context ends, and leave
	// nothing running when it returns: the undo may follow at once.
	//
	// For a movable order the agent holds the task's lock meanwhile. The context then also
	// ends shortly before the host's lease does, and Do must return within a fifth of a lease.
	Do func(context.Context, api.Order) (output string, err error)
	// Locks says that Do itself calls LockTask for a movable order, as in a process that
	// outlives the agent. It must then return ErrInterrupted if it cannot get or keep the lock.
	Locks bool
}

// Agent runs tasks for the workflows of the mesh, as this node's one agent.
// Unlike a Client it outlives the daemon, and its tasks go on meanwhile.
type Agent struct {
	// Socket is as for Dial.
	Socket string
	Tasks  []Task
	// Parallel is how many tasks run at once: 16, if it is 0.
	Parallel int
	// Spool, if set, keeps results that have not been committed, across a restart of the agent.
	Spool Spool
	// OnConnection, if set, is called with nil each time that the daemon has registered the offers,
	// and with an error when the daemon is lost or cannot be reached.
	OnConnection func(error)
}

// A Spool stores results until the mesh has committed them. An attempt whose result is lost counts
// as interrupted.
type Spool interface {
	Load() []api.TaskResult
	Save(api.TaskResult)
	Drop(api.Ticket)
}

// An agentRun is the state of one call of Agent.Run. Only that call's goroutine uses it.
type agentRun struct {
	Agent
	id string
	// held has a cancel function for each attempt whose result has not been committed. results has
	// the results of those that have ended.
	held    map[api.Ticket]context.CancelCauseFunc
	results map[api.Ticket]api.TaskResult
	ended   chan api.TaskResult
	// daemon is the latest connection, on which attempts send their output.
	daemon atomic.Pointer[Client]
}

// Run works until ctx ends, or the daemon refuses the agent. Then it stops the
// tasks, and returns once they have ended.
func (a Agent) Run(ctx context.Context) error {
	s := &agentRun{
		Agent: a, id: rand.Text()[:12], ended: make(chan api.TaskResult),
		held: map[api.Ticket]context.CancelCauseFunc{}, results: map[api.Ticket]api.TaskResult{},
	}
	if a.Spool != nil {
		for _, result := range a.Spool.Load() {
			s.held[result.Ticket] = func(error) {}
			s.results[result.Ticket] = result
		}
	}
	ctx, stop := context.WithCancel(ctx)
	defer s.finish(ctx, stop)
	busySince := time.Now()
	for ctx.Err() == nil {
		c, err := Dial(ctx, a.Socket)
		if err == nil {
			err = s.serve(ctx, c)
		}
		switch {
		case ctx.Err() != nil:
		case errors.Is(err, api.Unavailable):
			s.notify(err)
			busySince = time.Now()
		case !errors.Is(err, api.Busy) || time.Since(busySince) > busyTimeout:
			return err
		}
		select {
		case result := <-s.ended:
			s.results[result.Ticket] = result
		case <-time.After(redialInterval):
		case <-ctx.Done():
		}
	}
	return nil
}

func (s *agentRun) notify(err error) {
	if s.OnConnection != nil {
		s.OnConnection(err)
	}
}

// finish stops the tasks, waits for them, and tries once to report their results.
func (s *agentRun) finish(ctx context.Context, stop func()) {
	stop()
	for len(s.results) < len(s.held) {
		result := <-s.ended
		s.results[result.Ticket] = result
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalReportTimeout)
	defer cancel()
	c, err := Dial(ctx, s.Socket)
	if err != nil {
		return
	}
	defer c.Close()
	for ticket, result := range s.results {
		if result.Verdict != verdictPending && c.do(ctx, api.OpAgentResult, result) == nil {
			s.forget(ticket)
		}
	}
}

func (s *agentRun) forget(ticket api.Ticket) {
	delete(s.held, ticket)
	delete(s.results, ticket)
	if s.Spool != nil {
		s.Spool.Drop(ticket)
	}
}

// serve receives orders and reports results, over one connection.
func (s *agentRun) serve(ctx context.Context, c *Client) error {
	session, end := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer c.Close()
	defer end(nil)
	args := api.AgentArgs{ID: s.id, Parallel: cmp.Or(s.Parallel, defaultParallel), Held: slices.Collect(maps.Keys(s.held)), Movable: true}
	for _, task := range s.Tasks {
		args.Offers = append(args.Offers, task.Offer)
	}
	orders := make(chan api.Order)
	taken := make(chan api.Ticket)
	helpers.Go(func() {
		for order, err := range stream[api.Order](session, c, api.OpAgent, args) {
			if !forward(session, end, orders, order, err) {
				break
			}
		}
		end(api.Errorf(api.Unavailable, "the daemon sends no more orders"))
	})
	s.daemon.Store(c)
	report := func(result api.TaskResult) {
		if result.Verdict == verdictPending {
			return
		}
		helpers.Go(func() { forward(session, end, taken, result.Ticket, c.do(session, api.OpAgentResult, result)) })
	}
	// The first order is empty, and confirms the registration. Results are held back until then, so
	// that the daemon learns that an attempt is held before it gets the result.
	welcomed := false
	for {
		select {
		case order := <-orders:
			if welcomed {
				s.handleOrder(ctx, order)
				continue
			}
			welcomed = true
			s.notify(nil)
			for _, result := range s.results {
				report(result)
			}
		case result := <-s.ended:
			s.results[result.Ticket] = result
			if welcomed {
				report(result)
			}
		case ticket := <-taken:
			s.forget(ticket)
		case <-session.Done():
			return context.Cause(session)
		}
	}
}

// forward hands a value to the agentRun, or ends the session with an error.
func forward[T any](session context.Context, end context.CancelCauseFunc, to chan<- T, value T, err error) bool {
	if err != nil {
		end(err)
		return false
	}
	select {
	case to <- value:
		return true
	case <-session.Done():
		return false
	}
}

func (s *agentRun) handleOrder(ctx context.Context, order api.Order) {
	if stop, held := s.held[order.Ticket]; held || order.Stop {
		if held && order.Stop {
			stop(errStopOrdered)
		}
		return
	}
	attempt, stop := context.WithCancelCause(ctx)
	s.held[order.Ticket] = stop
	go func() {
		defer stop(nil)
		began := time.Now()
		output := &liveOutput{ticket: order.Ticket, daemon: &s.daemon}
		result := s.attempt(ctx, context.WithValue(attempt, outputKey{}, output), order)
		result.Ticket = order.Ticket
		result.Took = api.Duration(time.Since(began))
		if s.Spool != nil && result.Verdict != verdictPending {
			s.Spool.Save(result)
		}
		// The output goes first, because followers stop reading when the run ends.
		output.flush(true)
		s.ended <- result
	}()
}

func (a Agent) attempt(lifetime, ctx context.Context, order api.Order) api.TaskResult {
	i := slices.IndexFunc(a.Tasks, func(t Task) bool { return t.Name == order.Name })
	if i < 0 {
		return api.TaskResult{Verdict: api.VerdictRefused, Error: fmt.Sprintf("the agent on %s does not offer %s", order.Node, order.Name)}
	}
	var err error
	order.Params, err = a.Tasks[i].Select(order.Params, order.Undo)
	if err != nil {
		return api.TaskResult{Verdict: api.VerdictRefused, Error: err.Error()}
	}
	if order.Timeout > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeoutCause(ctx, order.Timeout.Std(), fmt.Errorf("timed out after %v", order.Timeout))
		defer cancel()
	}
	do := a.Tasks[i].Do
	if order.Movable && !a.Tasks[i].Locks {
		do = a.underLock(do)
	}
	output, err := do(ctx, order)
	// One extra byte is sent, so that the daemon can tell that the output was truncated.
	result := api.TaskResult{Verdict: api.VerdictFailed, Output: output[max(0, len(output)-api.MaxOutput-1):]}
	// A task that was told to stop may not have done its work, whatever it says.
	switch {
	case lifetime.Err() != nil && errors.Is(err, ErrRebooting):
		result.Verdict = verdictPending
	case lifetime.Err() != nil:
		result.Verdict = api.VerdictInterrupted
		result.Error = "interrupted: its agent was stopped"
	case ctx.Err() != nil:
		result.Error = context.Cause(ctx).Error()
	case errors.Is(err, ErrInterrupted) && order.Movable:
		result.Verdict = api.VerdictInterrupted
		result.Error = fmt.Sprintf("%.1000s", err)
		// A daemon that is stopping still hands out work, but grants no lock.
		time.Sleep(interruptedPause)
	case errors.Is(err, ErrRefused):
		result.Verdict = api.VerdictRefused
		result.Error = fmt.Sprintf("%.1000s", err)
	case err != nil:
		result.Error = fmt.Sprintf("%.1000s", err)
	default:
		result.Verdict = api.VerdictSucceeded
	}
	return result
}

// LockTask takes the lock that a movable order runs under. It fails with api.Lost if the
// task has moved on while this host was out of touch. An Agent calls it for its tasks.
func (c *Client) LockTask(ctx context.Context, ticket api.Ticket) (*Lock, error) {
	l, err := c.Lock(ctx, ticket.Lock())
	if err != nil {
		return nil, err
	}
	// The daemon may be frozen, so the question must not outlast the lock.
	asking, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(l.Context(), stop)()
	if err := c.do(asking, api.OpAgentConfirm, ticket); err != nil {
		// If the lock was lost, err says only that the question was cancelled. The caller must not take
		// that for its own cancellation, or the task would fail when it should begin again.
		return nil, cmp.Or(l.Unlock(context.WithoutCancel(ctx)), err)
	}
	return l, nil
}

// underLock makes a task's function hold the task's lock, on a connection of its own.
func (a Agent) underLock(do func(context.Context, api.Order) (string, error)) func(context.Context, api.Order) (string, error) {
	return func(ctx context.Context, order api.Order) (output string, err error) {
		c, err := Dial(ctx, a.Socket)
		if err != nil {
			return "", fmt.Errorf("%w: %w", ErrInterrupted, err)
		}
		defer c.Close()
		l, err := c.LockTask(ctx, order.Ticket)
		if err != nil {
			return "", fmt.Errorf("%w: %w", ErrInterrupted, err)
		}
		lost := l.run(ctx, func(held context.Context, _ *Lock) error {
			if l.Err() == nil {
				output, err = do(held, order)
			}
			return nil
		})
		if lost != nil {
			return output, fmt.Errorf("%w: %w", ErrInterrupted, lost)
		}
		return output, err
	}
}
