package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ntpd-lite/ntpd-lite/coord/settings"
	"github.com/ntpd-lite/ntpd-lite/coord/view"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

const contenders = 24

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// lockResult is what one side measured in one round.
type lockResult struct{ median, tail, perSecond, cpu float64 }

func lockAndUnlock(ctx context.Context, l locker) error {
	if err := l.Lock(ctx); err != nil {
		return err
	}
	return l.Unlock(ctx)
}

// lockersOf spreads clients of one lock over the hosts.
func lockersOf(s lockService, name string, count int) (lockers []locker) {
	for i := range count {
		lockers = append(lockers, s.connect(i%clusterSize, name))
	}
	return lockers
}

// alone has one client at a time lock and unlock, each host's in turn, so that neither side's leader is favoured.
func alone(t *trial, s lockService) func() lockResult {
	lockers := lockersOf(s, "alone", clusterSize)
	return func() lockResult {
		var took []float64
		before := s.cpu(t)
		for end := time.Now().Add(t.length); time.Now().Before(end); {
			began := time.Now()
			t.must(lockAndUnlock(context.Background(), lockers[len(took)%clusterSize]))
			took = append(took, micros(time.Since(began)))
		}
		return lockResult{median: quantile(took, 0.5), tail: quantile(took, 0.99), cpu: micros(s.cpu(t)-before) / float64(len(took))}
	}
}

// contending has many clients pass one lock around, and fails if two are ever inside.
func contending(t *trial, s lockService, count int) func() lockResult {
	lockers := lockersOf(s, "contended", count)
	return func() lockResult {
		var inside atomic.Int64
		before := s.cpu(t)
		took, perSecond := keepBusy(t, count, func(client, _ int) error {
			l := lockers[client]
			if err := l.Lock(context.Background()); err != nil {
				return err
			}
			var fault error
			if inside.Add(1) != 1 {
				fault = errors.New("two hold the lock")
			}
			inside.Add(-1)
			return cmp.Or(fault, l.Unlock(context.Background()))
		})
		return lockResult{perSecond: perSecond, cpu: micros(s.cpu(t)-before) / float64(len(took))}
	}
}

func paceMedian(p lockResult) float64    { return p.median }
func paceTail(p lockResult) float64      { return p.tail }
func pacePerSecond(p lockResult) float64 { return p.perSecond }
func paceCPU(p lockResult) float64       { return p.cpu }

// comparing runs two sides in turns, and returns a function that records one quantity of them.
func comparing(t *trial, peer string, ours, theirs func() lockResult) func(figure, func(lockResult) float64) {
	a, b := inTurns(t, ours, theirs)
	return func(f figure, quantity func(lockResult) float64) {
		f.Peer = peer
		f.Ours = medianOf(a, quantity)
		f.Theirs = medianOf(b, quantity)
		t.record(f)
	}
}

func lockSpeed(t *trial) {
	ours := startOurLocks(t, view.Majority)
	theirs := startEtcdLocks(t)
	record := comparing(t, "etcd", alone(t, ours), alone(t, theirs))
	record(figure{What: "lock and unlock, median µs", Ratio: "latency", LowerIsBetter: true}, paceMedian)
	record(figure{What: "lock and unlock, 99th percentile µs", LowerIsBetter: true}, paceTail)
	record(figure{What: "lock and unlock, servers' CPU µs", LowerIsBetter: true}, paceCPU)
	record = comparing(t, "etcd", contending(t, ours, contenders), contending(t, theirs, contenders))
	record(figure{What: fmt.Sprintf("hand-offs a second among %d", contenders), Ratio: "handoffs"}, pacePerSecond)
	record(figure{What: "a hand-off, servers' CPU µs", LowerIsBetter: true}, paceCPU)
}

// outage kills a host, and returns a survivor's longest wait for a grant, in
// milliseconds, until the dead host's lease is well over. The third host must keep a lock throughout.
func outage(t *trial, s lockService, dead int) float64 {
	defer s.stop()
	busy := s.connect((dead+1)%clusterSize, "busy")
	kept := s.connect((dead+2)%clusterSize, "kept")
	t.must(kept.Lock(context.Background()))
	s.processes[dead].Kill()
	var longest time.Duration
	killed := time.Now()
	for last := killed; last.Sub(killed) < view.DefaultLease+time.Second; {
		ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
		err := lockAndUnlock(ctx, busy)
		cancel()
		if err == nil {
			longest = max(longest, time.Since(last))
			time.Sleep(time.Millisecond)
			last = time.Now()
		} else if time.Since(last) > rig.Patience {
			t.Fatalf("service did not come back: %v", err)
		}
	}
	t.must(kept.Unlock(context.Background()))
	return micros(longest) / 1000
}

// lockAlgorithms compares each other algorithm with the default. The host that it kills is central's server.
func lockAlgorithms(t *trial) {
	const peer, highest = string(view.Majority), clusterSize - 1
	standardOutage := outage(t, startOurLocks(t, view.Majority), highest)
	standard := startOurLocks(t, view.Majority)
	standardAlone := alone(t, standard)
	standardContending := contending(t, standard, contenders)
	for _, algorithm := range settings.LockAlgorithms()[1:] {
		s := startOurLocks(t, algorithm)
		name := string(algorithm)
		comparing(t, peer, alone(t, s), standardAlone)(figure{What: name + ": lock and unlock, median µs", LowerIsBetter: true}, paceMedian)
		comparing(t, peer, contending(t, s, contenders), standardContending)(figure{What: name + ": hand-offs a second"}, pacePerSecond)
		t.record(figure{
			What: name + ": longest wait after a kill -9, ms", LowerIsBetter: true,
			Ours: outage(t, s, highest), Peer: peer, Theirs: standardOutage,
		})
	}
}

// lockScale compares the cost of each lock and each hand-off with that at a tenth of the size.
func lockScale(t *trial) {
	const held, waiters, peer = 100_000, 1000, "a tenth as many"
	s := startOurLocks(t, view.Majority)
	record := comparing(t, peer, contending(t, s, waiters), contending(t, s, waiters/10))
	record(figure{What: fmt.Sprintf("a hand-off among %d, servers' CPU µs", waiters), LowerIsBetter: true}, paceCPU)
	s.stop()

	cpu, memory := holding(t, held)
	fewCPU, fewMemory := holding(t, held/10)
	what := fmt.Sprintf("each of %d held locks, ", held)
	t.record(figure{What: what + "servers' CPU µs", Ours: cpu, Peer: peer, Theirs: fewCPU, LowerIsBetter: true})
	t.record(figure{What: what + "bytes on its node", Ours: memory, Peer: peer, Theirs: fewMemory, LowerIsBetter: true})
}

// holding takes many locks on one connection, and requires that all outlast a new view and are listed.
func holding(t *trial, count int) (cpu, memory float64) {
	const callers = 50
	s := startOurLocks(t, view.Majority)
	defer s.stop()
	first := s.connect(0, "first").(*ourLocker)
	t.must(first.Lock(context.Background()))
	before := s.cpu(t)
	resident := rig.ResidentMB(t, s.processes[0].Pid())
	runConcurrently(t, callers, func(caller int) (err error) {
		for i := caller; i < count && err == nil; i += callers {
			_, err = first.client.Lock(context.Background(), "lock-"+strconv.Itoa(i))
		}
		return err
	})
	cpu = micros(s.cpu(t)-before) / float64(count)
	memory = (rig.ResidentMB(t, s.processes[0].Pid()) - resident) * 1e6 / float64(count)

	s.processes[1].Stop()
	t.must(lockAndUnlock(context.Background(), s.connect(2, "after")))
	all, err := first.client.Locks(context.Background())
	t.must(cmp.Or(err, first.held.Err()))
	if len(all.Locks) != count+1 {
		t.Fatalf("%d locks of %d are listed", len(all.Locks), count+1)
	}
	return cpu, memory
}

// lockRelease times the next grant after a holder's connection closes, as at its death, and after its host falls silent.
func lockRelease(t *trial) {
	s := startOurLocks(t, view.Majority)
	next := s.connect(1, "x")
	after := func(end func(holder *ourLocker)) float64 {
		holder := s.connect(0, "x").(*ourLocker)
		t.must(holder.Lock(context.Background()))
		began := time.Now()
		end(holder)
		t.must(lockAndUnlock(context.Background(), next))
		return micros(time.Since(began)) / 1000
	}
	var closes []float64
	for range 100 {
		closes = append(closes, after(func(holder *ourLocker) { t.must(holder.client.Close()) }))
	}
	const peer = "the limit"
	t.record(figure{What: "free after the holder's death, worst of 100, ms", Ours: quantile(closes, 1), Peer: peer, Theirs: 50, LowerIsBetter: true})
	t.record(figure{
		What: "free after its host's, ms", Ours: after(func(*ourLocker) { s.processes[0].Signal(syscall.SIGSTOP) }),
		Peer: peer, Theirs: micros(view.DefaultLease+time.Second) / 1000, LowerIsBetter: true,
	})
}
