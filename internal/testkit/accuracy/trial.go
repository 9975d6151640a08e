package accuracy

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ntpd-lite/ntpd-lite/cristian"
	"github.com/ntpd-lite/ntpd-lite/rtc"
)

// start is the true time at which every scenario begins.
var start = time.Date(2027, time.March, 1, 0, 0, 0, 0, time.UTC)

// Exchange is a sample and the name of its source.
type Exchange struct {
	Source string
	cristian.Sample
}

// Trial is one seeded run of a scenario, as a log of samples to replay. Unlike a World, it fixes the polls too.
type Trial struct {
	// Exchanges are in the order in which they ended.
	Exchanges []Exchange

	warmup time.Duration
	lead   []float64 // the unsteered clock minus the truth, at each true second
}

// Run simulates the scenario.
func (s Scenario) Run(seed uint64) *Trial {
	t := &Trial{warmup: seconds(s.Warmup), lead: s.Clock.run(int(s.Duration)+1, rand.New(rand.NewPCG(seed, 0)))}
	for i, source := range s.Sources {
		t.poll(s, source, i+1, rand.New(rand.NewPCG(seed, uint64(i+1))))
	}
	slices.SortStableFunc(t.Exchanges, func(a, b Exchange) int { return cmp.Compare(a.Received, b.Received) })
	return t
}

func (o Oscillator) run(length int, random *rand.Rand) []float64 {
	lead := make([]float64, length+1)
	wandered := o.Freq
	lead[0] = o.Offset
	for second := range length {
		wandered += o.Wander * random.NormFloat64()
		gain := wandered
		if o.Sine.Period > 0 {
			gain += o.Sine.Amp * math.Sin(2*math.Pi*float64(second)/o.Sine.Period)
		}
		for _, step := range o.Steps {
			if step.At <= float64(second) {
				gain += step.Freq
			}
		}
		lead[second+1] = lead[second] + gain
	}
	return lead
}

// poll makes the exchanges with the nth source: a burst of four, as with iburst,
// and then one each poll.
func (t *Trial) poll(s Scenario, source Source, nth int, random *rand.Rand) {
	const burst, stagger, unevenness = 4, 0.2, 0.02
	name := fmt.Sprintf("source%d", nth)
	path := NewPath(source, random)
	now := source.From + stagger*float64(nth)
	end := cmp.Or(source.Until, s.Duration)
	for sent := 1; now < end; sent++ {
		if up, down, ok := path.Delays(now); ok {
			stamp := start.Add(seconds(now + up + source.Error))
			t.Exchanges = append(t.Exchanges, Exchange{name, cristian.Sample{
				Sent: t.reading(now), Arrived: stamp, Answered: stamp, Received: t.reading(now + up + down), Stratum: 1,
			}})
		}
		wait := s.Poll
		if sent < burst {
			wait = min(2, wait/4)
		}
		now += wait * (1 + unevenness*random.Float64())
	}
}

// Judge gives a scorer one reading: when the unsteered clock showed at, the steered one
// was ahead of it by correction, and claimed to be within bound of the truth.
func (t *Trial) Judge(scorer *Scorer, at rtc.Instant, correction, bound time.Duration) {
	shown := at.Time().Sub(start).Seconds()
	lead := t.leadAt(shown - t.leadAt(shown))
	scorer.Read(lead+correction.Seconds(), bound.Seconds(), seconds(shown-lead) > t.warmup)
}

// reading is what the unsteered clock shows at a true time.
func (t *Trial) reading(now float64) rtc.Instant {
	return rtc.Instant(start.Add(seconds(now + t.leadAt(now))).UnixNano())
}

func (t *Trial) leadAt(now float64) float64 {
	second := min(max(int(now), 0), len(t.lead)-2)
	part := now - float64(second)
	return (1-part)*t.lead[second] + part*t.lead[second+1]
}

func seconds(s float64) time.Duration { return time.Duration(math.Round(s * 1e9)) }
