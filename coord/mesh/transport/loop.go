package transport

import (
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/rtc"
)

// longestSleep bounds how late a timer is after a suspend, which Go's timers do not count.
const longestSleep = time.Second

// BootTime reads the clock that a real node runs on.
func BootTime() mesh.Time { return mesh.Time(rtc.SinceBoot()) }

// loop runs a node's steps one at a time. It has no goroutine of its own:
// whoever finds it idle runs the step, which saves a wake-up for each message.
type loop struct {
	node *mesh.Node
	// now is BootTime, except in a simulation.
	now func() mesh.Time
	// alarm is set for wake, unless that is 0. Only a batch may use them.
	alarm *time.Timer
	wake  mesh.Time
	done  chan struct{}
	// helpers run what must not hold up the caller.
	helpers helpers

	mu             sync.Mutex
	queue, spare   []func()
	running, ended bool
	// emptyYields counts the batches since yielding last added a step to the queue.
	emptyYields uint
	fault       error
	// stepping is held during a batch, so that stop can wait for it.
	stepping sync.Mutex
	// began is the start time of the running batch, or 0 if none is running.
	began atomic.Int64
}

// init prepares the loop. It queues steps, but runs none before begin.
func (l *loop) init(node *mesh.Node, now func() mesh.Time) {
	l.node = node
	l.now = now
	l.done = make(chan struct{})
	l.helpers.init(l.done)
	l.running = true
	l.alarm = time.AfterFunc(math.MaxInt64, l.onAlarm)
}

// begin runs the first step and, if that succeeds, starts running the queued ones.
func (l *loop) begin(first func() error) error {
	l.run([]func(){func() {
		if err := first(); err != nil {
			l.end(err)
		}
	}})
	l.resume()
	return l.Err()
}

// Done is closed once the node has stopped.
func (l *loop) Done() <-chan struct{} { return l.done }

// Err is the fault that stopped the node, such as the failure of its socket, or nil.
func (l *loop) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fault
}

// Do runs step on the node: at once if it is idle, else soon, in the order of
// the calls. It never waits for another goroutine, and a step may call it. The
// caller must hold no lock that a step takes. Once the node has stopped, Do
// drops the step and reports false.
func (l *loop) Do(step func()) bool {
	l.mu.Lock()
	if l.ended {
		l.mu.Unlock()
		return false
	}
	l.queue = append(l.queue, step)
	idle := !l.running
	l.running = true
	l.mu.Unlock()
	if idle {
		l.resume()
	}
	return true
}

// resume runs one batch, and leaves any more to another goroutine, because the
// caller has its own socket to get back to.
func (l *loop) resume() {
	if l.runBatch() {
		l.helpers.start(func() {
			for more := true; more; {
				more = l.runBatch()
			}
		})
	}
}

// runBatch runs the queued steps, and reports whether more have come.
func (l *loop) runBatch() bool {
	l.mu.Lock()
	l.yieldToProducers()
	batch := l.queue
	l.queue = l.spare
	l.mu.Unlock()

	l.run(batch)
	clear(batch)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.spare = batch[:0]
	l.running = len(l.queue) > 0 && !l.ended
	return l.running
}

// yieldToProducers lets runnable goroutines queue their steps before the batch begins, so that
// those steps share network packets and a disk sync. Yielding has a cost, so once it has
// repeatedly added nothing it is tried only occasionally. The caller holds mu.
func (l *loop) yieldToProducers() {
	const probePeriod, patience = 32, 16
	l.emptyYields++
	if l.emptyYields > patience && l.emptyYields%probePeriod != 0 {
		return
	}
	before := len(l.queue)
	l.mu.Unlock()
	runtime.Gosched()
	l.mu.Lock()
	if len(l.queue) > before {
		l.emptyYields = 0
	}
}

func (l *loop) run(batch []func()) {
	l.stepping.Lock()
	defer l.stepping.Unlock()
	now := l.now()
	l.began.Store(int64(now))
	defer l.began.Store(0)
	l.node.Advance(now)
	for _, step := range batch {
		if !l.stopped() {
			step()
		}
	}
	if l.stopped() {
		return
	}
	// An alarm that comes too early is harmless, and cheaper than moving it after every message.
	if next := l.node.Flush(); next < l.wake || l.wake == 0 {
		l.wake = next
		l.alarm.Reset(min(next.Sub(l.now()), longestSleep))
	}
}

// busy reports whether a batch is running, and has not yet run for so long that the node counts as hung.
func (l *loop) busy() bool {
	const hung = time.Second
	began := mesh.Time(l.began.Load())
	return began != 0 && l.now().Sub(began) < hung
}

func (l *loop) stopped() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

// stop returns once no step is running or ever will.
func (l *loop) stop() {
	l.end(nil)
	l.stepping.Lock()
	defer l.stepping.Unlock()
	l.alarm.Stop()
}

func (l *loop) onAlarm() { l.Do(func() { l.wake = 0 }) }

func (l *loop) end(fault error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.ended {
		l.ended = true
		l.fault = fault
		l.queue = nil
		close(l.done)
	}
}
