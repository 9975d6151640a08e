package control

import (
	"encoding/json"
	"sync"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/budget"
	"github.com/ntpd-lite/ntpd-lite/internal/sys/wirejson"
)

// ErrCanceled ends a call that its client has cancelled.
var ErrCanceled = api.Errorf(api.Canceled, "cancelled")

// Call is one running request. Its methods never block, and any goroutine may use them.
type Call struct {
	Conn *Conn

	id   uint64
	op   api.Op
	args json.RawMessage
	// size is how many bytes were reserved for the request.
	size int

	mu                  sync.Mutex
	onCancel            func()
	cancelled, finished bool
	// guard is the check given to Guard, or nil. If it has failed, aborted is its error.
	guard   func() error
	aborted error
	// memory is the request's reservation. It is kept until the last response has been written, so a
	// client that does not read its responses cannot send more requests.
	memory *budget.Reservation
	// room is memory for building a large last response, or nil. It is released once the outbox has the
	// response.
	room *budget.Reservation
}

// Size returns how many bytes were reserved for the request.
func (c *Call) Size() int { return c.size }

// Decode decodes the request's arguments. If they are invalid or have an unknown field, it finishes the
// call with an error and returns false. Every handler must call it.
func (c *Call) Decode(args any) bool {
	if len(c.args) == 0 {
		return true
	}
	err := wirejson.UnmarshalStrictly(c.args, args)
	if err == nil {
		return true
	}
	refusal := api.Errorf(api.Invalid, "wrong arguments: %.200v", err)
	if args, ok := args.(Refusable); ok && args.Refuse(c.args, refusal) {
		return true
	}
	c.Finish(nil, refusal)
	return false
}

// Send sends one result of a stream.
func (c *Call) Send(result any) {
	response := c.response(result, nil)
	if response.Error != nil {
		c.Finish(nil, response.Error)
		return
	}
	response.More = true
	c.write(lineOf(response), false, nil)
}

// Encoded is one result of a stream, already encoded as JSON.
type Encoded struct {
	Result []byte
	// Shared is set if other clients get the same bytes, whose memory is then reserved elsewhere.
	Shared bool
	// Last is set if the result finishes the call.
	Last bool
}

// SendEncoded sends one result of a stream. It reports true if the result has been written
// or dropped already. Otherwise it calls written later, from a goroutine that holds no lock.
func (c *Call) SendEncoded(encoded Encoded, written func()) bool {
	l := lineOf(api.Response{ID: c.id, More: !encoded.Last, Result: encoded.Result})
	l.shared = encoded.Shared
	return c.write(l, encoded.Last, written)
}

// Finish sends the last response, which is err if that is not nil, and otherwise result. Later calls have
// no effect.
func (c *Call) Finish(result any, err error) {
	c.write(lineOf(c.response(result, err)), true, nil)
}

// write sends a response, unless the call has finished. The written function and the result mean the same
// as in outbox.send.
func (c *Call) write(l line, last bool, written func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.finished:
		return true
	case !last:
		return c.Conn.out.send(l, written)
	}
	c.finished = true
	c.onCancel = nil
	c.guard = nil
	gone := c.Conn.end(c, l, func() {
		c.memory.Release()
		if written != nil {
			written()
		}
	})
	c.room.Release()
	if gone {
		c.memory.Release()
	}
	return gone
}

// Hold marks a call that lasts until its client ends it, such as a lock or a watch. It drops the
// arguments, and replaces the request's reservation with size bytes from the pool budget.Held. If there is
// no room, the error uses what to name the call.
func (c *Call) Hold(size int, what string) error {
	held := c.Conn.account.Reserve(budget.Held)
	if err := held.Grow(size, what); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.memory.Release()
	c.memory = held
	c.args = nil
	return nil
}

// OnCancel arranges for stop to be called if the client cancels the call or disconnects before the call
// has finished. The function must not block, and must eventually cause Finish to be called.
func (c *Call) OnCancel(stop func()) {
	c.mu.Lock()
	aborted := c.aborted
	late := c.cancelled && !c.finished
	c.onCancel = stop
	c.mu.Unlock()
	if aborted != nil {
		c.Finish(nil, aborted)
	}
	if late || aborted != nil {
		stop()
	}
}

// Guard sets the check that Conn.Recheck runs for this call. If the check fails, the
// client gets its error, and the function given to OnCancel is called.
func (c *Call) Guard(check func() error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.guard = check
}

func (c *Call) recheck() {
	c.mu.Lock()
	check := c.guard
	c.mu.Unlock()
	if check == nil {
		return
	}
	refusal := check()
	if refusal == nil {
		return
	}
	c.mu.Lock()
	if c.cancelled || c.finished {
		c.mu.Unlock()
		return
	}
	stop := c.onCancel
	c.cancelled = true
	c.aborted = refusal
	c.mu.Unlock()
	c.Finish(nil, refusal)
	if stop != nil {
		stop()
	}
}

// Expelled reports whether the daemon ended the call or its connection, in which case the client may still be at work.
func (c *Call) Expelled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.aborted != nil || c.Conn.Expelled()
}

func (c *Call) cancel() {
	c.mu.Lock()
	stop := c.onCancel
	if c.cancelled || c.finished {
		stop = nil
	}
	c.cancelled = true
	c.mu.Unlock()
	if stop != nil {
		stop()
	}
}

func (c *Call) response(result any, err error) api.Response {
	response := api.Response{ID: c.id}
	if err == nil && result != nil {
		response.Result, err = wirejson.Marshal(result)
	}
	if err != nil {
		response.Error = api.ErrorOf(err)
	}
	return response
}
