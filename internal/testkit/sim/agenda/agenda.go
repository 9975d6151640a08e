// Package agenda orders the events of a simulation in virtual time.
package agenda

import (
	"container/heap"
	"time"
)

// Agenda holds events that are yet to happen. Those of one instant happen in the order in which
// they were added, so a simulation follows from its seed. The zero value is empty.
type Agenda struct {
	events eventHeap
	added  uint64
}

// Event is something to run at an instant.
type Event struct {
	At  time.Duration
	Run func()

	serial uint64
}

// Add schedules run.
func (a *Agenda) Add(at time.Duration, run func()) {
	a.added++
	heap.Push(&a.events, Event{At: at, Run: run, serial: a.added})
}

// Next removes and returns the earliest event, if one is due by end.
func (a *Agenda) Next(end time.Duration) (event Event, due bool) {
	if len(a.events) == 0 || a.events[0].At > end {
		return Event{}, false
	}
	return heap.Pop(&a.events).(Event), true
}

type eventHeap []Event

func (h eventHeap) Len() int      { return len(h) }
func (h eventHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *eventHeap) Push(x any)   { *h = append(*h, x.(Event)) }

func (h eventHeap) Less(i, j int) bool {
	return h[i].At < h[j].At || h[i].At == h[j].At && h[i].serial < h[j].serial
}

func (h *eventHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
