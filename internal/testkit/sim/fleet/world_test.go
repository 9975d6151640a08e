package fleet

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/sim/agenda"
	"github.com/ntpd-lite/ntpd-lite/internal/version"
	"github.com/ntpd-lite/ntpd-lite/ntp"
	"github.com/ntpd-lite/ntpd-lite/rtc"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

// epoch is the true date at which every world begins.
var epoch = version.Floor.Add(2*year + 70*day)

// world is some hosts, the servers that they can reach, and the true time.
type world struct {
	random  *rand.Rand
	now     time.Duration
	agenda  agenda.Agenda
	hosts   []*host
	servers []*server
	// meshed says that the hosts form a LAN.
	meshed bool

	// calmSince is when the last fault ended. It is in the future while one lasts.
	calmSince time.Duration
	trace     []string
	// broken is the first promise that did not hold.
	broken string
	checks checks
}

func (w *world) utc() time.Time { return epoch.Add(w.now) }

// note adds a line to the trace.
func (w *world) note(who, format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprintf("%14v  %-5s %s", w.now.Round(time.Millisecond), who, fmt.Sprintf(format, args...)))
}

func (w *world) after(d time.Duration, run func()) {
	w.agenda.Add(w.now+max(d, 0), run)
}

// run lets time pass, unless a promise breaks.
func (w *world) run(d time.Duration) {
	end := w.now + d
	for w.broken == "" {
		next, due := w.agenda.Next(end)
		if !due {
			w.now = end
			return
		}
		w.now = next.At
		next.Run()
	}
}

func (w *world) chance(p float64) bool { return w.random.Float64() < p }

// between draws a duration whose every order of magnitude is as likely.
func (w *world) between(least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), w.random.Float64()))
}

// clockError draws how wrong a clock is, in either direction.
func (w *world) clockError() time.Duration {
	size := w.between(300*time.Millisecond, 3*time.Minute)
	if w.chance(0.6) {
		size = w.between(time.Minute, 20*year)
	}
	return size * time.Duration(1-2*w.random.IntN(2))
}

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

// server is an NTP server outside the LAN.
type server struct {
	name string
	addr netip.Addr
	// path is the shortest delay of one direction.
	path           time.Duration
	rootDispersion time.Duration

	// Its clock is ahead by wrong at since, and from then on gains rate seconds a second.
	wrong, since time.Duration
	rate         float64
	// noise is how far each answer errs at random, which it does not admit to.
	noise  time.Duration
	silent bool
	// ownClock says that it admits to serving its own clock.
	ownClock bool
	// follows, unless nil, is the host of ours from which it takes its time.
	follows *host
}

func (s *server) healthy() bool {
	return s.wrong == 0 && s.rate == 0 && s.noise == 0 && !s.silent && !s.ownClock && s.follows == nil
}

// answer is what a server says at one moment.
type answer struct {
	shows                     time.Time
	stratum                   uint8
	refID                     uint32
	rootDelay, rootDispersion time.Duration
	err                       error
}

func (s *server) answer(w *world) answer {
	shows := w.utc().Add(s.wrong + time.Duration(s.rate*float64(w.now-s.since)))
	if s.noise > 0 {
		shows = shows.Add(time.Duration(w.random.Int64N(int64(2*s.noise))) - s.noise)
	}
	switch {
	case s.silent:
		return answer{err: ntp.ErrNoAnswer}
	case s.follows != nil:
		echo := s.follows.answer()
		echo.stratum++
		echo.refID = ntp.RefID(s.follows.addr)
		return echo
	case s.ownClock:
		return answer{shows: shows, stratum: 10, refID: ntp.LocalRefID}
	}
	return answer{shows: shows, stratum: 2, refID: 1, rootDispersion: s.rootDispersion}
}

// delay draws the time that a packet takes on a path.
func (w *world) delay(path time.Duration) time.Duration {
	return path + time.Duration(w.random.ExpFloat64()*float64(path)/10)
}

func instantOf(t time.Time) rtc.Instant { return rtc.Instant(t.UnixNano()) }
