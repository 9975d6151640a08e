package discipline

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/ntpd-lite/ntpd-lite/cristian"
	"github.com/ntpd-lite/ntpd-lite/ntp"
	"github.com/ntpd-lite/ntpd-lite/rtc"
)

const (
	// The shortest intervals that may undercut minpoll.
	nearbyQuickPoll = 250 * time.Millisecond
	publicQuickPoll = 2 * time.Second

	// firstRatePoll is the wait after the first few samples of a history.
	firstRatePoll = 16 * time.Second

	// A poll below minpoll costs credit, and each other poll earns one, so that a
	// source that keeps jumping cannot make us flood it or the others.
	fullCredit = 64
	nearbyCost = 1
	publicCost = 16

	// calmPolls is how many samples in a row must be as expected before the
	// interval doubles.
	calmPolls = 6
	// negligibleError is an error of the clock that is not worth hurrying for.
	negligibleError = 10 * time.Microsecond
)

// wanderLimits are the multiples of a source's noise at which the clock's expected error
// changes the interval.
type wanderLimits struct{ shortenAbove, lengthenBelow float64 }

// The limits are set so that chrony would send about as many requests. A public server is spared more.
var (
	nearbyLimits = wanderLimits{shortenAbove: 1.5, lengthenBelow: 0.8}
	publicLimits = wanderLimits{shortenAbove: 2.5, lengthenBelow: 0.96}
)

// pollState is how often a source is polled.
type pollState struct {
	poll int8 // a power of two seconds
	// calm counts the samples in a row that were as expected.
	calm int
	// outside says that the clock was outside the interval of the latest sample.
	outside bool
	// credit pays for polls below minpoll.
	credit int
	// urgent asks for one sample at once.
	urgent bool
}

// pollPolicy chooses each source's poll interval (RFC 5905, section 13).
type pollPolicy struct {
	config   *Config
	system   *system
	combiner *combiner
}

// Poll returns the time from a source's last request to its next. Any sample of
// any source can shorten it.
func (d *Discipline) Poll(id ntp.SourceID) time.Duration {
	s := d.selector.byID[id]
	if s == nil {
		return ntp.PollInterval(ntp.DefaultMinPoll)
	}
	return d.polls.interval(s, d.steps.confirmingSources())
}

// interval returns the time between a source's requests. While a large error is being
// confirmed, that is at most ConfirmationPoll.
func (p *pollPolicy) interval(s *source, confirming bool) time.Duration {
	interval := ntp.PollInterval(s.poll)
	// A dispute ends with the next answers, or else when the silent side's votes expire.
	if s.jumpedAt == 0 && s.disputed || s.contested && s.misses > 0 {
		interval = ntp.PollInterval(s.MinPoll)
	}
	if confirming {
		interval = min(interval, ConfirmationPoll)
	}
	interval = min(interval, s.whileMeasuringRate(interval))
	if quick, ok := s.quickInterval(); ok {
		interval = quick
	}
	return min(interval, p.forTolerance(s, interval))
}

// whileMeasuringRate limits the interval to three times the span over which the source
// has shown the oscillator's rate. The bound then grows by at most three round trips
// between polls, however long minpoll is.
func (s *source) whileMeasuringRate(otherwise time.Duration) time.Duration {
	if s.history.empty() || s.misses > 0 {
		return otherwise
	}
	least := ntp.PollInterval(ntp.DefaultMinPoll)
	if len(s.history.samples) > 1 && bits.OnesCount8(s.jumps) <= 1 { // one that keeps jumping gets no extra polls
		least = firstRatePoll
	}
	return max(least, 3*s.polled.Sub(s.history.began))
}

// quickInterval returns an interval below minpoll, if one is called for. A nearby source
// is asked again before the rate, measured over its history so far, can mislead.
func (s *source) quickInterval() (time.Duration, bool) {
	interval := publicQuickPoll
	switch {
	case s.credit < s.quickPollCost() || !s.Nearby && !s.urgent:
		return 0, false
	case s.Nearby && s.urgent:
		interval = nearbyQuickPoll
	case s.Nearby && s.history.empty():
		interval = max(nearbyQuickPoll, s.polled.Sub(s.joined)/2)
	case s.Nearby:
		interval = max(nearbyQuickPoll, s.polled.Sub(s.history.samples[0].Sent)/2)
	}
	return interval, interval < ntp.PollInterval(s.MinPoll)
}

func (s *source) quickPollCost() int {
	if s.Nearby {
		return nearbyCost
	}
	return publicCost
}

// payForPoll accounts for the request that has just ended.
func (s *source) payForPoll() {
	if _, quick := s.quickInterval(); quick {
		s.credit -= s.quickPollCost()
	} else {
		s.credit = min(s.credit+1, fullCredit)
	}
	s.urgent = false
}

// shiftPoll changes the poll exponent, within the source's limits.
func (s *source) shiftPoll(by int8) {
	if poll := max(s.MinPoll, min(s.poll+by, s.MaxPoll)); poll != s.poll {
		s.poll = poll
		s.calm = 0
	}
}

// adapt lengthens the interval while the noise of the path limits the clock's accuracy, and
// shortens it when the oscillator's wander does. More requests do little good against noise,
// and much against wander. It is called before the estimator has the sample.
func (p *pollPolicy) adapt(s *source, sample cristian.Sample) {
	if _, quick := s.quickInterval(); quick || !p.system.followsSources() {
		return
	}
	// If the clock stays outside a source's interval, the source is wrong, and more samples will not help.
	wasOutside := s.outside
	s.outside = !s.history.latest().offsets.Contains(p.system.target.offsetAt(sample.At()))
	missed := s.used() && s.outside && !wasOutside
	wander := p.wander(s, sample.At())
	limits := publicLimits
	if s.Nearby {
		limits = nearbyLimits
	}
	// A higher polltarget asks for more samples before the interval grows.
	calmPollsNeeded := calmPolls * cmp.Or(s.PollTarget, ntp.DefaultPollTarget) / ntp.DefaultPollTarget
	s.calm++
	switch {
	case s.poll > s.MinPoll && sample.At().Sub(p.system.peer.lastSample) > reachPolls*ntp.PollInterval(s.poll):
		// After an outage the rate is out of date, and the next outage may be near.
		s.shiftPoll(s.MinPoll - s.poll)
	case missed || wander > limits.shortenAbove:
		s.calm = 0
		s.shiftPoll(-1)
	case s.calm >= calmPollsNeeded && wander < limits.lengthenBelow:
		s.shiftPoll(+1)
	}
}

// wander returns the error that the clock is expected to have when a source's sample comes,
// as a multiple of that source's noise. Of the public servers, only the system peer is asked
// to bear extra requests, so it is 0 for the others.
func (p *pollPolicy) wander(s *source, at rtc.Instant) float64 {
	// Timestamps are no better than this, whatever their jitter.
	const leastNoise = 4 * time.Microsecond
	bearsMore := s.selected() || s.used() && s.Nearby
	if !bearsMore {
		return 0
	}
	prediction, _ := p.combiner.estimator.Predict(at)
	return float64(prediction.OffsetError) / float64(max(p.combiner.jitter(s), leastNoise))
}

// forTolerance is the longest interval at which a source alone keeps the bound within
// the tolerance. Only a nearby source is polled below minpoll for that.
func (p *pollPolicy) forTolerance(s *source, otherwise time.Duration) time.Duration {
	const margin = 0.8 // for a slow answer, and the poller's jitter
	if p.config.Tolerance == 0 || !s.agrees() {
		return otherwise
	}
	least := ntp.PollInterval(s.MinPoll)
	room := p.config.Tolerance - s.history.offsets.Reach(p.system.target.offsetAt(s.history.at))
	if room <= 0 {
		return least
	}
	if s.Nearby {
		least = min(least, nearbyQuickPoll)
	}
	return max(least, seconds(min(margin*room.Seconds()/s.history.growth(p.system.target.Rate), otherwise.Seconds())))
}
