package chart

import (
	"bytes"
	"encoding/xml"
	"image/color"
	"image/png"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

func TestAFalsetickerHidesNoBoundAndAReferenceClockNoDelay(t *testing.T) {
	const microsecond = api.Duration(time.Microsecond)
	history := api.History{Clock: []api.ClockPoint{{Bound: 20 * microsecond}}, Sources: []api.SourceHistory{
		{Samples: []api.SamplePoint{{Offset: api.Duration(time.Hour), Delay: 300 * microsecond}}}, {Samples: []api.SamplePoint{{}}},
	}}
	y := offsetPanel(history).y
	require.Greater(t, y.share(20e-6)-y.share(-20e-6), 0.1, "the share of the panel that is shaded")
	require.LessOrEqual(t, len(y.ticks()), 13)
	require.InEpsilon(t, 200e-6, delayPanel(history.Sources).y.low, 0.01)
}

func TestFirstGuessesFlattenNoFrequencyAndAnOutageStaysBlank(t *testing.T) {
	var clock []api.ClockPoint
	add := func(points int, apart time.Duration, ppm float64) {
		for at := time.Unix(0, 0); points > 0; points-- {
			if len(clock) > 0 {
				at = clock[len(clock)-1].Time
			}
			clock = append(clock, api.ClockPoint{Time: at.Add(apart), FrequencyPPM: ppm})
		}
	}
	add(10, time.Second/20, 0)
	add(50, time.Second, 20)
	require.InDelta(t, 20, frequencyPanel(clock).y.low, 0.1)
	add(20, 1024*time.Second, 20)
	require.Len(t, segments(clock), 1)
	add(1, 3*time.Hour, 20)
	require.Len(t, segments(clock), 2)
}

func TestNoBoundIsShadedWhileThereWasNone(t *testing.T) {
	clock := []api.ClockPoint{{}, {Bound: 1}, {Bound: 2}, {}, {}, {Bound: 3}, {}}
	require.Equal(t, [][]api.ClockPoint{clock[1:3], clock[5:6]}, boundedSegments(clock))
}

func TestAnyHistoryGivesAWellFormedPictureWithNamesAsText(t *testing.T) {
	const decade = 10 * 365 * 24 * int64(time.Hour)
	rapid.Check(t, func(t *rapid.T) {
		span := func(low int64) api.Duration { return api.Duration(rapid.Int64Range(low, decade).Draw(t, "span")) }
		at := time.Unix(0, 0)
		history := api.History{Sources: []api.SourceHistory{{Name: "<script>&\x00"}}}
		for range rapid.IntRange(1, 4).Draw(t, "points") {
			at = at.Add(span(0).Std())
			history.Clock = append(history.Clock, api.ClockPoint{Time: at, Bound: span(0), FrequencyPPM: rapid.Float64Range(-1e5, 1e5).Draw(t, "ppm")})
			history.Sources[0].Samples = append(history.Sources[0].Samples, api.SamplePoint{Time: at, Offset: span(-decade), Delay: span(-1000)})
		}
		var picture bytes.Buffer
		require.NoError(t, Draw(&picture, history, SVG))
		require.NoError(t, xml.Unmarshal(picture.Bytes(), new(struct{})))
		require.NotContains(t, picture.String(), "<script>")
		require.NotContains(t, picture.String(), "NaN")
	})
}

func TestNumbersAreMarkedAtRoundValues(t *testing.T) {
	labels := func(low, high float64) (all []string) {
		for _, mark := range (linear{}).ticks(low, high) {
			all = append(all, mark.label)
		}
		return all
	}
	require.Equal(t, []string{"11.6", "11.8", "12.0", "12.2", "12.4"}, labels(11.45, 12.55))
	require.Equal(t, []string{"-0.005", "0.000", "0.005"}, labels(-0.009, 0.009))
	require.Equal(t, []string{"-100", "0", "100", "200", "300", "400"}, labels(-120, 480))
}

func TestACurveEndsAtTheEdgeOfItsFrame(t *testing.T) {
	f := frame{top: 0, bottom: 10}
	curve := []point{{0, -30}, {1, -10}, {3, 10}, {4, 5}, {7, 20}, {8, 20}}
	require.Equal(t, []stroke{{point{2, 0}, point{3, 10}}, {point{3, 10}, point{4, 5}}, {point{4, 5}, point{5, 10}}}, f.clip(curve))
}

func TestAPNGHasEachShapeInItsPlace(t *testing.T) {
	c := newPNGCanvas()
	c.dots([]point{{30, 60}, {width, height}, {-50, 2 * height}}, 4, sourceColour(0))
	c.lines([]stroke{{point{90, 90}, point{150, 150}}}, 3, sourceColour(1))
	c.polygon([]point{{300, 300}, {360, 300}, {300, 360}}, sourceColour(2))
	var file bytes.Buffer
	require.NoError(t, c.writeTo(&file))
	picture, err := png.Decode(&file)
	require.NoError(t, err)
	white := color.NRGBA{255, 255, 255, 255}
	for at, colour := range map[point]color.NRGBA{
		{30, 60}: sourceColour(0), {36, 60}: white,
		{120, 120}: sourceColour(1), {126, 120}: white,
		{315, 315}: sourceColour(2), {345, 345}: white,
	} {
		require.Equal(t, colour, color.NRGBAModel.Convert(picture.At(int(at.x*pixelsPerUnit), int(at.y*pixelsPerUnit))), "at %v", at)
	}
}
