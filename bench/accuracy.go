package main

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"time"

	"github.com/ntpd-lite/ntpd-lite/cristian"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/accuracy"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
	"github.com/ntpd-lite/ntpd-lite/ntp"
	"github.com/ntpd-lite/ntpd-lite/rtc"
)

const (
	// followPoll is short, so that two minutes give as many samples as most of a day
	// would at the default.
	followPoll = -3
	// The followers settle for settleTurns times -for, and are read for readTurns.
	settleTurns = 20
	readTurns   = 100
)

// follower is a daemon that follows the server through a relay of its own.
type follower struct {
	addr   netip.AddrPort
	relay  *relay
	errors []float64 // of the time that it served, in microseconds
}

func (f *follower) rms() float64 {
	squares := 0.0
	for _, e := range f.errors {
		squares += e * e
	}
	return math.Sqrt(squares / float64(len(f.errors)))
}

func (f *follower) serverLine() string {
	return fmt.Sprintf("server 127.0.0.1 port %d trust iburst minpoll %d maxpoll %[2]d", f.relay.port(), followPoll)
}

// compareAccuracy runs a pair of followers for each round, all at the same time.
func compareAccuracy(t *trial) {
	scenarios, err := accuracy.Load("everyday/wan_single")
	t.must(err)
	// Both daemons poll this fast only when the round trip is under 10 ms.
	source := scenarios[0].Sources[0]
	source.Up.Base = 2e-3
	source.Down.Base = 2e-3

	recordChronydVersion(t)
	server := netip.MustParseAddrPort(rig.StartChronyd(t, "local stratum 1").Addr)
	truth := skew{since: time.Now(), offset: 10 * time.Millisecond, rate: 20e-6}
	var ours, theirs []*follower
	for seed := range uint64(t.rounds) {
		our := &follower{addr: netip.MustParseAddrPort(rig.FreeAddr(t)), relay: startRelay(t, server, truth, source, seed)}
		their := &follower{relay: startRelay(t, server, truth, source, seed)}
		rig.StartDaemon(t, our.serverLine(), "listen "+our.addr.String(), "allow 127.0.0.0/8")
		their.addr = netip.MustParseAddrPort(rig.StartChronyd(t, their.serverLine()).Addr)
		ours = append(ours, our)
		theirs = append(theirs, their)
	}

	probe := newProbe(t)
	time.Sleep(settleTurns * t.length)
	for range readTurns {
		next := time.Now().Add(t.length)
		for round := range t.rounds {
			for _, f := range []*follower{ours[round], theirs[round]} {
				f.errors = append(f.errors, float64(probe.lead(t, f.addr)-truth.at(time.Now()))/1e3)
			}
		}
		time.Sleep(time.Until(next))
	}

	for round := range t.rounds {
		t.Logf("seed %d: RMS error %.0f µs, chronyd's %.0f µs", round, ours[round].rms(), theirs[round].rms())
	}
	compare := func(f figure, quantity func(*follower) float64) {
		f.Peer = "chronyd"
		f.Ours = medianOf(ours, quantity)
		f.Theirs = medianOf(theirs, quantity)
		f.LowerIsBetter = true
		t.record(f)
	}
	compare(figure{What: "µs of RMS error in the time served", Ratio: "accuracy"}, (*follower).rms)
	compare(figure{What: "µs of error at worst"}, func(f *follower) float64 { return max(quantile(f.errors, 1), -quantile(f.errors, 0)) })
	compare(figure{What: "requests sent"}, func(f *follower) float64 { return float64(f.relay.requests.Load()) })
}

// probe reads a server's time over loopback, with kernel stamps.
type probe struct {
	clock     *rtc.Software
	exchanger *ntp.Exchanger
}

func newProbe(t *trial) probe {
	clock := rtc.NewSoftware(0, 0)
	exchanger, err := ntp.NewExchanger(clock)
	t.must(err)
	t.Cleanup(func() { _ = exchanger.Close() })
	return probe{clock, exchanger}
}

// lead is how far a server's time is ahead of the system clock, by the quickest of
// a few exchanges.
func (p probe) lead(t *trial, server netip.AddrPort) time.Duration {
	const exchanges = 4
	var best cristian.Sample
	for i := range exchanges {
		outcome := p.exchanger.Run(context.Background(), ntp.Exchange{Endpoint: ntp.Endpoint{Addr: server}, Timeout: rig.Patience})
		if outcome.Err != nil {
			t.Fatalf("%v %v", server, outcome.Err)
		}
		if i == 0 || outcome.Sample.Delay() < best.Delay() {
			best = outcome.Sample
		}
	}
	return best.Offset() + p.clock.Lead(time.Now())
}
