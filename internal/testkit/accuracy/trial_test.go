package accuracy

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryScenarioLoads(t *testing.T) {
	scenarios, err := Load("*/*")
	require.NoError(t, err)
	for _, s := range scenarios {
		assert.Greater(t, s.Duration, s.Warmup, s.Name)
		assert.Positive(t, s.Poll, s.Name)
		assert.NotEmpty(t, s.Sources, s.Name)
	}
	_, err = Load("nowhere/*")
	assert.ErrorContains(t, err, "no scenario matches")
	assert.ErrorContains(t, json.Unmarshal([]byte(`{"dist": "gamma"}`), new(Term)), `unknown distribution "gamma"`)
}

func TestScoreSeesHalfOfAnAsymmetry(t *testing.T) {
	trial := Scenario{
		Duration: 1000, Warmup: 500, Poll: 10,
		Clock:   Oscillator{Offset: 3, Freq: 1e-4, Wander: 1e-8},
		Sources: []Source{{Up: Link{Base: 0.003}, Down: Link{Base: 0.001}}},
	}.Run(1)
	var wide, narrow Scorer
	for _, e := range trial.Exchanges {
		trial.Judge(&wide, e.At(), e.Offset(), 1001*time.Microsecond)
		trial.Judge(&narrow, e.At(), e.Offset(), 999*time.Microsecond)
	}
	assert.InDelta(t, 0.001, wide.Score().RMS, 1e-6)
	assert.InDelta(t, 50, wide.Readings(), 1)
	assert.Zero(t, wide.Score().Violations)
	assert.Equal(t, len(trial.Exchanges), narrow.Score().Violations)
}

func TestDelaysHaveTheMeanOfTheirTerms(t *testing.T) {
	link := Link{Base: 10, Terms: []Term{{Dist: Normal, Scale: 1}, {Dist: Exponential, Scale: 4, Prob: 0.5}, {Dist: Lognormal, Scale: 1, Sigma: 1}}}
	path := NewPath(Source{Up: link, Down: Link{Base: 1}, Loss: 0.1}, rand.New(rand.NewPCG(1, 1)))
	const draws = 100000
	var sum, kept float64
	for i := range draws {
		if up, _, ok := path.Delays(float64(i)); ok {
			sum += up
			kept++
		}
	}
	assert.InDelta(t, 10+2+math.Exp(0.5), sum/kept, 0.05)
	assert.InDelta(t, 0.81, kept/draws, 0.01)
}
