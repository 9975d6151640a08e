package accuracy_test

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/accuracy"
	"github.com/ntpd-lite/ntpd-lite/ntp/discipline"
)

var (
	table = flag.String("table", "", "score the scenarios that match this `pattern`, such as 'stress/*'")
	first = flag.Uint64("seed", 1, "the table's first seed")
	seeds = flag.Uint64("seeds", 5, "the table's runs of each scenario")
)

// replay steers a clock through one trial, with the code that the daemon runs.
func replay(t *testing.T, s accuracy.Scenario, seed uint64) accuracy.Score {
	trial := s.Run(seed)
	var scorer accuracy.Scorer
	r := discipline.NewReplay(discipline.DefaultConfig(), func(row discipline.Row) { trial.Judge(&scorer, row.At, row.Correction, row.Bound) })
	for _, exchange := range trial.Exchanges {
		r.Add(exchange.Source, exchange.Sample)
	}
	require.Greater(t, float64(scorer.Readings()), s.Duration-s.Warmup-5*s.Poll, "%s: the clock was synchronised too late", s.Name)
	score := scorer.Score()
	assert.Zero(t, score.Violations, "%s, seed %d: seconds in which the error passed the bound", s.Name, seed)
	return score
}

// TestAccuracyKeepsItsFigures holds a few runs to limits about a third above what
// they reach. With -table, it scores whole sets instead.
func TestAccuracyKeepsItsFigures(t *testing.T) {
	if *table != "" {
		printTable(t)
		return
	}
	for name, microseconds := range map[string]float64{
		"everyday/cold_start":    190,
		"everyday/lan_busy":      2.4,
		"everyday/temperature":   12,
		"everyday/wan_single":    46,
		"stress/standing_queue":  44,
		"field/lan_reroute":      5.5,
		"field/rate_steps":       6,
		"field/servers_replaced": 44,

		"field/server_swinging":       75,
		"field/congestion_by_day":     76,
		"field/congestion_for_hours":  1150,
		"field/congestion_at_start":   1900,
		"field/reroute_in_congestion": 320,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenarios, err := accuracy.Load(name)
			require.NoError(t, err)
			assert.Less(t, replay(t, scenarios[0], 1).RMS*1e6, microseconds)
		})
	}
}

// TestDefaultPollingKeepsItsFigures lets the daemon choose its own polls.
func TestDefaultPollingKeepsItsFigures(t *testing.T) {
	for name, limit := range map[string]struct {
		microseconds float64
		requests     int
	}{
		// These are chronyd's error and requests.
		"field/temperature_far": {88, 337},
		"field/server_swinging": {230, 270},
		"everyday/falseticker":  {85, 450},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenarios, err := accuracy.Load(name)
			require.NoError(t, err)
			score, err := scenarios[0].World(1, false).RunDaemon()
			require.NoError(t, err)
			assert.Less(t, score.RMS*1e6, limit.microseconds)
			assert.LessOrEqual(t, score.Requests, limit.requests)
			assert.Zero(t, score.Violations)
		})
	}
}

// printTable prints each scenario's median error, and how many times as much
// chrony errs.
func printTable(t *testing.T) {
	scenarios, err := accuracy.Load(*table)
	require.NoError(t, err)
	var logRatios, logTuned, compared float64
	for _, s := range scenarios {
		var errors []float64
		for seed := range *seeds {
			errors = append(errors, replay(t, s, *first+seed).RMS)
		}
		median := accuracy.Median(errors)
		fmt.Printf("%-24s %8.1f µs (worst %.1f)", s.Name, median*1e6, slices.Max(errors)*1e6)
		if s.Chrony > 0 {
			fmt.Printf("\t%5.2f× chrony, %5.2f× tuned", s.Chrony/median, s.ChronyTuned/median)
			logRatios += math.Log(s.Chrony / median)
			logTuned += math.Log(s.ChronyTuned / median)
			compared++
		}
		fmt.Println()
	}
	if compared > 0 {
		fmt.Printf("geometric mean: %.2f× chrony, %.2f× tuned\n", math.Exp(logRatios/compared), math.Exp(logTuned/compared))
	}
}
