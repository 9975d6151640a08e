package transport

import "sync/atomic"

// maxIdleHelpers is enough for a write to the log and a batch of steps at once.
const maxIdleHelpers = 2

// helpers is the go statement, but reuses a few goroutines. A new one would have to grow
// its stack several times before it could run a batch of steps, once for every commit.
type helpers struct {
	work chan func()
	idle atomic.Int32
	// done ends the idle goroutines.
	done <-chan struct{}
}

func (h *helpers) init(done <-chan struct{}) {
	h.work = make(chan func())
	h.done = done
}

// start runs a function on another goroutine. It never waits.
func (h *helpers) start(run func()) {
	select {
	case h.work <- run:
	default:
		go h.serve(run)
	}
}

func (h *helpers) serve(run func()) {
	for run != nil {
		run()
		run = h.next()
	}
}

// next waits for more work. It returns nil if this goroutine is not needed.
func (h *helpers) next() func() {
	defer h.idle.Add(-1)
	if h.idle.Add(1) > maxIdleHelpers {
		return nil
	}
	select {
	case run := <-h.work:
		return run
	case <-h.done:
		return nil
	}
}
