package chart

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

// axis is a range of values on a scale.
type axis struct {
	low, high float64
	scale     scale
}

type scale interface {
	// position grows with the value, in any unit.
	position(value float64) float64
	ticks(low, high float64) []tick
}

// tick is a labelled mark on an axis.
type tick struct {
	value float64
	label string
}

// share is 0 for a value at the low end of the axis, and 1 for one at its high end.
func (a axis) share(value float64) float64 {
	at := a.scale.position
	return (at(value) - at(a.low)) / (at(a.high) - at(a.low))
}

func (a axis) ticks() []tick { return a.scale.ticks(a.low, a.high) }

// linear is a scale of plain numbers.
type linear struct{}

func (linear) position(value float64) float64 { return value }

// ticks marks the multiples of 1, 2 or 5 times a power of ten.
func (linear) ticks(low, high float64) (ticks []tick) {
	const most = 7
	decade := math.Pow(10, math.Floor(math.Log10((high-low)/most)))
	step := 10 * decade
	for _, multiple := range []float64{5, 2, 1} {
		if (high-low)/(multiple*decade) <= most {
			step = multiple * decade
		}
	}
	decimals := max(int(math.Ceil(-math.Log10(step)-0.01)), 0)
	for i := range most + 1 {
		value := (math.Ceil(low/step) + float64(i)) * step
		if value <= high {
			ticks = append(ticks, tick{value, strconv.FormatFloat(value, 'f', decimals, 64)})
		}
	}
	return ticks
}

// symmetricLog is a scale of seconds that is logarithmic to either side of zero, so
// that microseconds of noise and a bound of milliseconds show together.
type symmetricLog struct{ linearBelow float64 }

func (d symmetricLog) position(seconds float64) float64 {
	return math.Asinh(2 * seconds / d.linearBelow)
}

func (d symmetricLog) ticks(low, high float64) []tick {
	multiples := []float64{1}
	if low > 0 && high/low < 300 {
		multiples = []float64{1, 2, 5}
	}
	values := []float64{0}
	// Only so many labels fit to each side of zero.
	const most = 5
	every := math.Ceil(math.Log10(high/max(low, d.linearBelow)) / most)
	for decade := d.linearBelow * math.Pow(10, max(every-1, 0)); decade <= high; decade *= math.Pow(10, max(every, 1)) {
		for _, multiple := range multiples {
			values = append(values, multiple*decade, -multiple*decade)
		}
	}
	var ticks []tick
	for _, value := range values {
		if low <= value && value <= high {
			ticks = append(ticks, tick{value, api.Duration(math.Round(value * 1e9)).String()})
		}
	}
	return ticks
}

// timeOfDay is a scale of Unix seconds, marked at round times.
type timeOfDay struct{ linear }

func (timeOfDay) ticks(low, high float64) (ticks []tick) {
	const minute, hour, day, most = 60, 3600, 86400, 9
	steps := []float64{1, 5, 15, 30, minute, 2 * minute, 5 * minute, 15 * minute, 30 * minute, hour, 3 * hour, 6 * hour, 12 * hour}
	step := day * math.Ceil((high-low)/most/day)
	layout := "Jan 2"
	if at := slices.IndexFunc(steps, func(step float64) bool { return (high-low)/step <= most }); at >= 0 {
		step = steps[at]
		layout = "15:04"
	}
	if step < minute {
		layout = time.TimeOnly
	}
	for at := math.Ceil(low/step) * step; at <= high; at += step {
		ticks = append(ticks, tick{at, time.Unix(int64(at), 0).UTC().Format(layout)})
	}
	return ticks
}
