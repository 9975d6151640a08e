package xdp

import (
	"encoding/binary"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ntpd-lite/ntpd-lite/ntp"
)

// batchSize is how many requests are answered before their frames are reused.
const batchSize = 64

// queue answers the requests of one of an interface's queues. It allocates nothing.
type queue struct {
	*socket
	alarm     *ntp.Alarm
	responder *ntp.Responder
	// boot is CLOCK_MONOTONIC's zero, from which the program's stamps count.
	boot time.Time

	tally ntp.Tally
	group *ntp.Group
	// waiting holds the requests of the group's answers.
	waiting [ntp.GroupSize]pending
}

// pending is a request that is being answered.
type pending struct {
	frame
	// addr is its place in the socket's memory.
	addr    uint64
	outcome ntp.Drop
	answer  [ntp.MaxPacketSize]byte
}

func openQueue(ifindex, index, frames int, responder *ntp.Responder) (*queue, error) {
	s, err := openSocket(ifindex, index, frames)
	if err != nil {
		return nil, err
	}
	alarm, err := ntp.NewAlarm(s.fd)
	if err != nil {
		s.close()
		return nil, err
	}
	q := &queue{socket: s, alarm: alarm, responder: responder, boot: monotonicZero()}
	q.group = responder.NewGroup()
	return q, nil
}

// monotonicZero returns the time.Time at which CLOCK_MONOTONIC was zero. The result is
// late by less than one system call, and never early, so that no arrival is stamped too
// early.
func monotonicZero() (zero time.Time) {
	best := time.Duration(math.MaxInt64)
	for range 16 {
		var reading unix.Timespec
		before := time.Now()
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &reading) // which every kernel has
		if after := time.Now(); after.Sub(before) < best {
			best = after.Sub(before)
			zero = after.Add(-time.Duration(reading.Nano()))
		}
	}
	return zero
}

// serve answers requests until the queue is closed.
func (q *queue) serve() { q.alarm.Serve(q.batch, batchSize) }

// batch answers the requests that have arrived, and returns how many there were.
func (q *queue) batch() int {
	q.flush()
	// An answer that waited behind a blocked device would carry an old stamp.
	blocked := q.toSend.untaken() > 0

	n := min(q.received.ready(), batchSize)
	now := time.Now()
	boot := now.Add(-now.Sub(q.boot)) // on the system clock as it is now
	for range n {
		received := q.received.take()
		added := false
		outcome := ntp.DropUnsent
		if !blocked {
			added, outcome = q.answer(received, boot, now)
		}
		if !added {
			q.tally[outcome]++
			q.fill.put(received.Addr)
		} else if q.group.Len() == ntp.GroupSize {
			q.group.SendTogether(q.transmit)
			blocked = q.toSend.untaken() > 0
		}
	}
	q.group.SendTogether(q.transmit)
	q.recycle()
	q.responder.Count(&q.tally)
	return n
}

// answer adds the answer to a stamped frame to the group, or returns why there is none.
func (q *queue) answer(received unix.XDPDesc, boot, now time.Time) (added bool, outcome ntp.Drop) {
	stamped := q.memory[received.Addr:][:received.Len]
	r := &q.waiting[q.group.Len()]
	if !r.parse(stamped[stampSize:]) || len(r.payload()) > ntp.MaxPacketSize {
		return false, ntp.DropMalformed
	}
	in := ntp.Inbound{Packet: r.payload(), From: r.from(), Arrived: boot.Add(time.Duration(binary.NativeEndian.Uint64(stamped)))}
	added, outcome = q.group.Add(&in, r.answer[:], now)
	r.addr = received.Addr + stampSize
	r.outcome = outcome
	return added, outcome
}

// transmit rewrites a group's frames as replies, and sends them.
func (q *queue) transmit(answers [][]byte) (all bool) {
	for i, answer := range answers {
		r := &q.waiting[i]
		q.tally[r.outcome]++
		q.toSend.put(unix.XDPDesc{Addr: r.addr, Len: uint32(r.reply(answer))})
	}
	q.flush()
	return q.toSend.untaken() == 0
}

// flush sends what the device has room for, and counts what it drops.
func (q *queue) flush() {
	dropped := min(uint64(q.send()), q.tally[ntp.NotDropped])
	q.tally[ntp.NotDropped] -= dropped
	q.tally[ntp.DropUnsent] += dropped
}

func (q *queue) close() {
	q.alarm.Close()
	q.socket.close()
}
