package accuracy

import (
	"math"
	"slices"
)

// Score says how a clock was kept in a world or a trial. Errors are in seconds, and count after the warm-up.
type Score struct {
	// SD leaves out the mean error, which is mostly the asymmetry of the paths.
	RMS, SD, Worst float64
	Requests       int
	// Bound is the median of the error bound, and Violations counts the seconds in which the
	// error passed it. Both are 0 for a daemon that gives no bound.
	Bound      float64
	Violations int
}

// NewScore sums up a clock's errors, and the requests that were made of each server.
func NewScore(errors []float64, players []*Player) Score {
	var score Score
	var sum, squares float64
	for _, e := range errors {
		sum += e
		squares += e * e
		score.Worst = max(score.Worst, math.Abs(e))
	}
	count := float64(len(errors))
	mean := sum / count
	score.RMS = math.Sqrt(squares / count)
	score.SD = math.Sqrt(max(squares/count-mean*mean, 0))
	for _, player := range players {
		score.Requests += player.Requests
	}
	return score
}

// Scorer scores a clock that gives an error bound, from a reading in each second.
type Scorer struct {
	errors, bounds []float64
	violations     int
}

// Read takes in the clock's error and its bound. During the warm-up, only a violation counts.
func (s *Scorer) Read(wrong, bound float64, warm bool) {
	if math.Abs(wrong) > bound {
		s.violations++
	}
	if warm {
		s.errors = append(s.errors, wrong)
		s.bounds = append(s.bounds, bound)
	}
}

// Score sums up the readings, and the requests that were made of the given servers.
func (s *Scorer) Score(players ...*Player) Score {
	score := NewScore(s.errors, players)
	score.Bound = Median(s.bounds)
	score.Violations = s.violations
	return score
}

// Readings counts those after the warm-up.
func (s *Scorer) Readings() int { return len(s.errors) }

// Median returns the middle one of some values, or 0 of none.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
