package accuracy

import (
	"fmt"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/cristian"
	"github.com/ntpd-lite/ntpd-lite/internal/clockd/hostclock"
	"github.com/ntpd-lite/ntpd-lite/internal/clockd/timekeeper"
	"github.com/ntpd-lite/ntpd-lite/internal/config"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/sim/machine"
	"github.com/ntpd-lite/ntpd-lite/ntp"
	"github.com/ntpd-lite/ntpd-lite/rtc"
)

// ServerLine returns the line of configuration for a server, which both daemons understand.
func (s Server) ServerLine(addr netip.Addr) string {
	return fmt.Sprintf("server %s iburst minpoll %d maxpoll %d", addr, s.MinPoll, s.MaxPoll)
}

// host runs the daemon's own engine on a simulated machine.
type host struct {
	machine *machine.Machine
	clock   rtc.Clock
	engine  *timekeeper.Engine
	players map[netip.Addr]*Player
	// now is the true time.
	now time.Time
	// progress is the result of the engine's latest step.
	progress timekeeper.Progress
	// inFlight holds the exchanges that have yet to end, the soonest first.
	inFlight []pendingOutcome
}

type pendingOutcome struct {
	ntp.Outcome
	ends time.Time
}

// RunDaemon lets ntpd-lite keep the world's clock, choosing its own polls, and scores that clock.
func (w World) RunDaemon() (Score, error) {
	h, err := newHost(w)
	if err != nil {
		return Score{}, err
	}
	var scorer Scorer
	for second := range int(w.Duration) {
		h.machine.SetFrequency(w.Frequencies[second])
		h.runUntil(start.Add(time.Duration(second+1) * time.Second))
		scorer.Read(h.machine.Ahead().Seconds(), h.bound(), float64(second) >= w.Warmup)
	}
	return scorer.Score(slices.Collect(maps.Values(h.players))...), nil
}

func newHost(w World) (*host, error) {
	h := &host{now: start, players: map[netip.Addr]*Player{}}
	var lines []string
	for i, server := range w.Servers {
		// The daemon is more sparing with public addresses than with private ones.
		addr := netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})
		if server.onLAN() {
			addr = netip.AddrFrom4([4]byte{10, 0, 0, byte(i + 1)})
		}
		h.players[addr] = server.Play()
		lines = append(lines, server.ServerLine(addr))
	}
	cfg, err := config.Load("", lines)
	if err != nil {
		return nil, err
	}

	h.machine = machine.New(func() time.Time { return h.now }, machine.Config{})
	h.machine.Step(seconds(w.Offset) - h.machine.Ahead())
	log := slog.New(slog.DiscardHandler)
	hostClock, err := hostclock.New(h.machine.Devices(), "", log)
	if err != nil {
		return nil, err
	}
	h.clock = hostClock.Clock()
	noRoute := func(netip.AddrPort) (netip.Addr, bool) { return netip.Addr{}, false }
	h.engine = timekeeper.NewEngine(hostClock, noRoute, rand.New(rand.NewPCG(1, 1)), log)
	h.engine.Configure(cfg)
	h.advance()
	return h, nil
}

// runUntil handles, in their order, the answers and the timers that are due by end.
func (h *host) runUntil(end time.Time) {
	for {
		next := h.machine.When(h.progress.Next)
		answered := len(h.inFlight) > 0 && h.inFlight[0].ends.Before(next)
		if answered {
			next = h.inFlight[0].ends
		}
		if next.After(end) {
			h.now = end
			return
		}
		if next.After(h.now) {
			h.now = next
		}
		if answered {
			outcome := h.inFlight[0].Outcome
			outcome.Sample.Received = h.clock.Read().Unsteered
			h.inFlight = h.inFlight[1:]
			h.engine.Exchanged(outcome)
		}
		h.advance()
	}
}

func (h *host) advance() {
	h.progress = h.engine.Advance()
	for _, exchange := range h.progress.Exchanges {
		h.inFlight = append(h.inFlight, h.send(exchange))
	}
	slices.SortStableFunc(h.inFlight, func(a, b pendingOutcome) int { return a.ends.Compare(b.ends) })
}

func (h *host) send(exchange ntp.Exchange) pendingOutcome {
	outcome := exchange.Outcome()
	trip := h.players[exchange.Addr.Addr()].Next(h.now.Sub(start).Seconds())
	roundTrip := seconds(trip.Up + trip.Down)
	if trip.Lost || roundTrip > exchange.Timeout {
		outcome.Err = ntp.ErrNoAnswer
		return pendingOutcome{outcome, h.now.Add(exchange.Timeout)}
	}
	stamp := h.now.Add(seconds(trip.Up))
	outcome.Sample = cristian.Sample{Sent: h.clock.Read().Unsteered, Arrived: stamp, Answered: stamp, Stratum: 1}
	return pendingOutcome{outcome, h.now.Add(roundTrip)}
}

// bound returns the error bound as a client would work it out, or infinity if there is none.
func (h *host) bound() float64 {
	state := h.progress.State
	if state.Status.Reference != api.ReferenceUTC || state.Status.Bound == nil {
		return math.Inf(1)
	}
	age := h.clock.Read().Unsteered.Sub(h.progress.Now.Unsteered)
	return state.Status.Bound.Std().Seconds() + state.Growth*age.Seconds()
}
