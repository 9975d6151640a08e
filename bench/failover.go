package main

import (
	"context"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// silence freezes the leader's host while a client of another is committing, and returns the
// milliseconds until that client's next commit. Unlike a kill, a freeze closes no socket, so
// the others learn of it only by their timeouts, as when a host loses its power or its cable.
func silence(t *trial, s keyService) float64 {
	leader := s.leader()
	put := s.writer((leader+1)%clusterSize, "failover")
	// A random start keeps the freeze out of step with either side's heartbeats.
	for end := time.Now().Add(300*time.Millisecond + rand.N(200*time.Millisecond)); time.Now().Before(end); {
		t.must(put(context.Background(), "before"))
	}
	s.processes[leader].Signal(syscall.SIGSTOP)
	frozen := time.Now()
	// The signal takes a moment, during which the old leader could still commit.
	time.Sleep(10 * time.Millisecond)
	for {
		ctx, cancel := context.WithTimeout(context.Background(), s.attempt)
		err := put(ctx, "after")
		cancel()
		if err == nil {
			break
		}
		if time.Since(frozen) > rig.Patience {
			t.Fatalf("nothing commits: %v", err)
		}
	}
	took := micros(time.Since(frozen)) / 1000
	for _, p := range s.processes {
		p.Kill()
	}
	return took
}

func commitFailover(t *trial) {
	// etcd's timeout is random, so its median needs more turns than the other figures.
	t.rounds *= 3
	ours, theirs := inTurns(t,
		func() float64 { return silence(t, startOurKeys(t)) },
		func() float64 { return silence(t, startEtcdKeys(t)) })
	const what = "next commit after the leader falls silent, "
	t.record(figure{What: what + "median ms", Ratio: "failover", LowerIsBetter: true, Ours: quantile(ours, 0.5), Peer: "etcd", Theirs: quantile(theirs, 0.5)})
	t.record(figure{What: what + "worst ms", LowerIsBetter: true, Ours: quantile(ours, 1), Peer: "etcd", Theirs: quantile(theirs, 1)})
}
