package estimate

import (
	"math"
	"slices"
)

// A change of route shows in the round trips, which no error of the clock can
// touch: the shortest of them all lie on one side of it. The tests here use only
// ranks, so they hold for any density and find changes far under the jitter.

// logSignificance is the logarithm of the test's significance level. The ranks must be
// less likely than this on an unchanged route.
const logSignificance = -13.0

// changePoint returns how many of the latest round trips, at most limit, took a different
// route from those before them. It returns 0 if nothing has changed. The spread is that of
// the path.
func changePoint(trips []float64, limit int, spread float64) int {
	n := len(trips)
	limit = min(limit, n-minRouteSamples)
	// This is called only at a new minimum, which is too seldom to repay sorting the trips.
	under := func(trip float64) (count int) {
		for _, other := range trips {
			if other < trip {
				count++
			}
		}
		return count
	}
	best := logSignificance
	length := 0

	// Look for a rise in delay. Among the runs that end now, try the longest one for each
	// minimum.
	least := math.Inf(1)
	for k := 1; k <= limit; k++ {
		least = min(least, trips[n-k])
		if k < minRouteSamples || k < limit && trips[n-k-1] >= least {
			continue
		}
		odds := allAmong(under(least), n-k, n)
		if odds < best && steady(trips[n-k:], slices.Min(trips), spread) {
			best = odds
			length = k
		}
	}

	// Look for a fall in delay. Try each run that starts with a new minimum.
	least = math.Inf(1)
	for i, trip := range trips {
		if trip < least && n-i <= limit {
			if odds := allAmong(under(least), n-i, n); odds < best {
				best = odds
				length = n - i
			}
		}
		least = min(least, trip)
	}
	return length
}

// allAmong is the log of the chance that the c smallest of n values in random
// order all lie among a given k.
func allAmong(c, k, n int) float64 {
	logFactorial := func(x int) float64 {
		value, _ := math.Lgamma(float64(x + 1))
		return value
	}
	return logFactorial(k) - logFactorial(k-c) - logFactorial(n) + logFactorial(n-c)
}

// steady reports whether slower round trips are grouped about as tightly as those above
// the old floor were. That tells a longer route from congestion, under which they scatter.
func steady(trips []float64, floor, spread float64) bool {
	sorted := ranking(slices.Sorted(slices.Values(trips)))
	rise := sorted[0] - floor
	width := sorted.quantile(0.5) - sorted[0]
	const (
		asTight = 1.5 // spreads
		// A wider group counts too, if it stands well clear of the old floor.
		wider, clearance = 4, 6
	)
	tight := width < asTight*spread
	wellClear := width < wider*spread && rise > clearance*width
	return tight || wellClear
}
