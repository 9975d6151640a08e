// Package chart draws the history of a clock.
package chart

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/cli/display"
)

// Format is a kind of picture file.
type Format string

// The formats, named by their files' extensions.
const (
	PNG Format = ".png"
	SVG Format = ".svg"
)

const (
	width  = 760
	height = 600
	margin = 10
)

const (
	// settling is how long the frequency takes to be found.
	settling = 5 * time.Minute
	// outage is longer than two polls at the default maxpoll.
	outage = 40 * time.Minute
)

// Draw writes three panels over one axis of time: offset with its bound,
// frequency and delay. The history must have a point.
func Draw(w io.Writer, history api.History, format Format) error {
	var picture canvas = &svgCanvas{}
	if format == PNG {
		picture = newPNGCanvas()
	}
	first := history.Clock[0].Time
	last := history.Clock[len(history.Clock)-1].Time
	x := axis{low: seconds(first) - 1, high: seconds(last) + 1, scale: timeOfDay{}}
	panels := []panel{offsetPanel(history), frequencyPanel(history.Clock), delayPanel(history.Sources)}
	widest := 0.0
	for _, p := range panels {
		for _, mark := range p.y.ticks() {
			widest = max(widest, textWidth(mark.label, labelSize))
		}
	}
	const above, below = 4 * margin, 2 * margin
	each := float64(height-above-below) / float64(len(panels))
	for i, p := range panels {
		top := above + float64(i)*each
		p.draw(picture, x, frame{left: widest + 2*margin, right: width - 3*margin, top: top + 2*margin, bottom: top + each - 2.5*margin})
	}
	legend(picture, history.Sources)
	period := fmt.Sprintf("UTC, from %s to %s", first.Format(time.DateTime), last.Format(time.DateTime))
	picture.text(period, point{width / 2, height - margin}, titleSize, middle)
	return picture.writeTo(w)
}

func offsetPanel(history api.History) panel {
	p := panel{title: "Offset of each source from this clock, and the clock's error bound (shaded)"}
	bounds := []float64{0} // The 0 makes sure that there is a median.
	for _, segment := range boundedSegments(history.Clock) {
		var upper, lower []point
		for _, state := range segment {
			at := seconds(state.Time)
			bound := state.Bound.Std().Seconds()
			bounds = append(bounds, bound)
			upper = append(upper, point{at, bound})
			lower = append(lower, point{at, -bound})
		}
		slices.Reverse(lower)
		p.areas = append(p.areas, append(upper, lower...))
	}
	p.samples = samples(history.Sources, func(s api.SamplePoint) api.Duration { return s.Offset })
	low, high := extremes(slices.Concat(p.areas, p.samples))
	reach := 2 * max(high, -low, 1e-6)
	// A falseticker, or a step at the start, must not flatten the usual bound.
	slices.Sort(bounds)
	finest := max(min(reach/1000, bounds[len(bounds)/2]/3), 1e-6)
	p.y = axis{low: -reach, high: reach, scale: symmetricLog{linearBelow: math.Pow(10, math.Floor(math.Log10(finest)))}}
	return p
}

func frequencyPanel(clock []api.ClockPoint) panel {
	p := panel{title: "Frequency error of the oscillator (ppm)"}
	// The estimates just after a start are many and far off. They are left out of the range of the
	// axis, or they would flatten the rest.
	first := clock[0].Time
	settled := first.Add(min(clock[len(clock)-1].Time.Sub(first)/10, settling))
	var values []float64
	for _, segment := range segments(clock) {
		var curve []point
		for _, state := range segment {
			curve = append(curve, point{seconds(state.Time), state.FrequencyPPM})
			if !state.Time.Before(settled) {
				values = append(values, state.FrequencyPPM)
			}
		}
		p.curves = append(p.curves, curve)
	}
	slices.Sort(values)
	low := values[len(values)/50]
	high := values[len(values)-1-len(values)/50]
	room := max((high-low)/4, 0.01)
	p.y = axis{low: low - room, high: high + room, scale: linear{}}
	return p
}

func delayPanel(sources []api.SourceHistory) panel {
	p := panel{title: "Round trip to each source"}
	p.samples = samples(sources, func(s api.SamplePoint) api.Duration { return s.Delay })
	for i := range p.samples { // A reference clock has no delay.
		p.samples[i] = slices.DeleteFunc(p.samples[i], func(sample point) bool { return sample.y <= 0 })
	}
	low, high := extremes(p.samples)
	p.y = axis{low: low / 1.5, high: max(high*1.5, 1e-6), scale: symmetricLog{linearBelow: 1e-7}}
	return p
}

// samples returns one quantity of each source's samples, in seconds.
func samples(sources []api.SourceHistory, quantity func(api.SamplePoint) api.Duration) [][]point {
	values := make([][]point, len(sources))
	for i, source := range sources {
		for _, sample := range source.Samples {
			values[i] = append(values[i], point{seconds(sample.Time), quantity(sample).Std().Seconds()})
		}
	}
	return values
}

// extremes returns the least and the greatest y, or zeros if there is no point.
func extremes(series [][]point) (low, high float64) {
	for i, value := range slices.Concat(series...) {
		if i == 0 || value.y < low {
			low = value.y
		}
		if i == 0 || value.y > high {
			high = value.y
		}
	}
	return low, high
}

// legend names the sources above the panels, where it hides no data. Long names take a second line.
func legend(c canvas, sources []api.SourceHistory) {
	const left = 2 * margin
	at := point{left, 1.5 * margin}
	for i, source := range sources {
		name := display.Safe(strings.TrimSuffix(source.Name, ":123"))
		nameWidth := textWidth(name, labelSize)
		if at.x+margin+nameWidth > width-margin && i > 0 {
			at = point{left, at.y + 1.4*margin}
		}
		c.dots([]point{at}, 4, sourceColour(i))
		c.text(name, point{at.x + margin, at.y + labelSize/3}, labelSize, start)
		at.x += nameWidth + 3*margin
	}
}

// segments splits the history wherever samples stopped. Nothing is known of the clock in such
// a gap, so no line may be drawn across it.
func segments(clock []api.ClockPoint) (result [][]api.ClockPoint) {
	// Thinning alone leaves gaps of up to a 75th of the whole.
	longest := max(clock[len(clock)-1].Time.Sub(clock[0].Time)/50, outage)
	from := 0
	for i := 1; i < len(clock); i++ {
		if clock[i].Time.Sub(clock[i-1].Time) > longest {
			result = append(result, clock[from:i])
			from = i
		}
	}
	return append(result, clock[from:])
}

// boundedSegments is like segments, but also leaves out the points without UTC. Their bound is
// recorded as 0, which means unknown.
func boundedSegments(clock []api.ClockPoint) (result [][]api.ClockPoint) {
	for _, segment := range segments(clock) {
		for len(segment) > 0 {
			end := slices.IndexFunc(segment, func(point api.ClockPoint) bool { return point.Bound == 0 })
			if end < 0 {
				end = len(segment)
			}
			if end > 0 {
				result = append(result, segment[:end])
			}
			segment = segment[min(end+1, len(segment)):]
		}
	}
	return result
}

func seconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }
