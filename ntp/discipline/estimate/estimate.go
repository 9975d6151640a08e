package estimate

import (
	"math"
	"slices"
	"time"

	"github.com/ntpd-lite/ntpd-lite/cristian"
	"github.com/ntpd-lite/ntpd-lite/rtc"
)

// typicalSkew is the standard deviation of the rates of ordinary crystals.
const typicalSkew = 30e-6

// Prior is what is known of the oscillator before any sample, as from a drift
// file. The zero value means nothing. A wrong prior is soon overruled.
type Prior struct {
	// Rate is as in Prediction, and Skew is its standard deviation.
	Rate, Skew float64
}

// Prediction is the estimate for one instant.
type Prediction struct {
	// Offset is true time minus the unsteered clock.
	Offset time.Duration
	// Rate is the growth of Offset in seconds a second, as in rtc.Adjustment.
	Rate float64
	// OffsetError and RateError are standard deviations. They cover noise and the
	// oscillator's wander, but not the asymmetry of a path, which cannot be seen.
	OffsetError time.Duration
	RateError   float64
}

// Estimator follows one clock. It is deterministic, and not safe for concurrent
// use.
type Estimator struct {
	prior   Prior
	sources []*source // in order of appearance, so that sums are reproducible
	byName  map[string]*source
	tracker tracker
}

// New returns an estimator without samples.
func New(prior Prior) *Estimator {
	fillTables()
	if !(math.Abs(prior.Rate) < maxRate) {
		prior = Prior{}
	}
	if !(prior.Skew > 0 && prior.Skew < maxRate) {
		prior.Skew = typicalSkew
	}
	return &Estimator{prior: prior, byName: map[string]*source{}}
}

// Add takes in a source's next sample, whether or not the source is in use. Now and
// then it refits, which takes some milliseconds for each source, so it does not
// belong on a goroutine that stamps packets.
func (e *Estimator) Add(name string, sample cristian.Sample) {
	s := e.source(name)
	if predicted, ok := e.Predict(sample.At()); ok {
		s.record.add(sample, predicted)
	}
	s.restless = e.restless(s)
	if s.restless {
		return
	}
	if !s.continues(sample) {
		e.tracker.remove(s)
		*s = source{name: name, used: s.used, record: s.record, origin: sample.Offset()}
	}
	s.unusedSamples++
	if s.used {
		s.unusedSamples = 0
	}
	e.retire(sample.At())
	o := s.observe(sample)
	if s.path != nil {
		e.tracker.add(s, o)
	} else {
		s.estimateRoughly(e.prior)
		// A reference clock has no round trip, and so no path to learn.
		hasRoundTrip := s.shortest > 0
		if s.used && len(s.window) >= minSamplesToLearn && hasRoundTrip {
			e.tracker.admit(s)
		}
	}
	if len(e.tracker.sources) > 0 && !e.tracker.bank.mixture.plausible() {
		e.Restart()
	}
}

// retire removes from the tracker the sources that have long been silent or out of use,
// because their floors may have changed unnoticed.
func (e *Estimator) retire(now rtc.Instant) {
	const maxUnused = 8 // samples
	for _, s := range e.sources {
		if s.path == nil {
			continue
		}
		silent := now.Sub(s.path.current().seen) > routeLife
		if s.unusedSamples > maxUnused || silent {
			e.tracker.remove(s)
			s.window = last(s.window, maxUnused)
			s.estimateRoughly(e.prior)
		}
	}
}

// Use names the sources that agree. Only they count, until the next call.
func (e *Estimator) Use(names []string) {
	for _, s := range e.sources {
		s.used = false
	}
	for _, name := range names {
		e.source(name).used = true
	}
	for _, s := range e.sources {
		s.restless = s.restless && e.restless(s)
	}
}

// Forget drops a source and its samples.
func (e *Estimator) Forget(name string) {
	e.tracker.remove(e.source(name))
	e.sources = slices.DeleteFunc(e.sources, func(s *source) bool { return s.name == name })
	delete(e.byName, name)
}

// Restart drops every sample, as after a gap in the unsteered scale. The sources
// in use stay in use.
func (e *Estimator) Restart() {
	e.tracker = tracker{}
	for _, s := range e.sources {
		*s = source{name: s.name, used: s.used}
	}
}

// Jitter is the standard deviation of a source's recent offsets, outliers aside.
// It is 0 until there are three.
func (e *Estimator) Jitter(name string) time.Duration {
	if s := e.byName[name]; s != nil && len(s.window) >= 3 {
		return duration(scatter(last(s.window, roughWindow)))
	}
	return 0
}

// Predict returns the estimate for an instant. It reports false if no source in
// use has a sample.
func (e *Estimator) Predict(at rtc.Instant) (Prediction, bool) {
	var origin time.Duration
	votesBySource := make([][]vote, 0, len(e.sources))
	tracked := e.tracker.bank.forecast(at)
	for _, s := range e.sources {
		if !s.counts() {
			continue
		}
		if len(votesBySource) == 0 {
			origin = s.origin
		}
		votesBySource = append(votesBySource, s.votes(at, origin, &tracked))
	}
	if len(votesBySource) == 0 {
		return Prediction{}, false
	}
	return combine(votesBySource, origin), true
}

// source finds the source of that name, or adds it.
func (e *Estimator) source(name string) *source {
	s := e.byName[name]
	if s == nil {
		s = &source{name: name}
		e.sources = append(e.sources, s)
		e.byName[name] = s
	}
	return s
}
