//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// loggedSample is an exchange of 2 ms with a server that is ahead by offset.
func loggedSample(source string, run int, at, offset time.Duration) string {
	sent := 1_800_000_000*time.Second + at
	shown := sent + time.Millisecond + offset
	return fmt.Sprintf("%s,%d,%d,%d,%d,1,0,0,%d\n", source, sent, shown, shown, sent+2*time.Millisecond, run)
}

func replayOf(t *testing.T, samples ...string) rig.Result {
	t.Helper()
	path := filepath.Join(t.TempDir(), "samples.csv")
	log := "source,t1,t2,t3,t4,stratum,root_delay,root_dispersion,run\n" + strings.Join(samples, "")
	require.NoError(t, os.WriteFile(path, []byte(log), 0o600))
	return timesync(t, "replay", path)
}

func TestReplayPrintsACorrectionAndABoundForEachSecond(t *testing.T) {
	const ms = time.Millisecond
	samples := []string{
		loggedSample("liar", 1, 100*ms, time.Hour), loggedSample("a", 1, 200*ms, 4000*ms), loggedSample("b", 1, 1300*ms, 4000*ms),
		loggedSample("a", 1, 3500*ms, 4000*ms),
		// A restart of the daemon begins another unsteered scale.
		loggedSample("a", 2, -time.Hour, -2000*ms), loggedSample("b", 2, -time.Hour+100*ms, -2000*ms), loggedSample("a", 2, -time.Hour+1500*ms, -2000*ms),
	}
	result := replayOf(t, samples...)
	require.Zero(t, result.Status)
	lines := strings.Fields(result.Stdout)
	require.Len(t, lines, 4)
	assert.Equal(t, "time,correction,bound", lines[0])
	// No source has a second sample yet, so the bound grows by a tenth of the latest one's age.
	for i, want := range [][3]float64{{1_800_000_002, 4, 0.071}, {1_800_000_003, 4, 0.171}, {1_799_996_401, -2, 0.091}} {
		var row [3]float64
		for j, field := range strings.Split(lines[i+1], ",") {
			var err error
			row[j], err = strconv.ParseFloat(field, 64)
			require.NoError(t, err)
		}
		assert.Equal(t, want[0], row[0])
		assert.InDelta(t, want[1], row[1], 1e-5)
		assert.InDelta(t, want[2], row[2], 0.002)
	}
}

func TestReplayRefusesABadLog(t *testing.T) {
	first := loggedSample("a", 0, 0, 0)
	var crowd []string
	for n := range replayMostSources + 1 {
		crowd = append(crowd, loggedSample(strconv.Itoa(n), 0, time.Duration(n)*time.Millisecond, 0))
	}
	for words, samples := range map[string][]string{
		"holds no samples":                  nil,
		"line 3: t4 goes back by 1h0m0s":    {first, loggedSample("a", 0, -time.Hour, 0)},
		"line 3: t4 leaps ahead by 11.4 y":  {first, loggedSample("a", 0, 100_000*time.Hour, 0)},
		"line 2: t4 is before t1":           {"a,5,1,1,4,1,0,0,0\n"},
		"no majority: b is 1s ahead of a":   {first, loggedSample("b", 0, time.Second, time.Second)},
		"line 1002: more than 1000 sources": crowd,
	} {
		result := replayOf(t, samples...)
		assert.Equal(t, 1, result.Status)
		assert.Contains(t, result.Stderr, words)
	}
}

// The log is of a daemon that let its clock swing by a millisecond, on a path with little noise.
func TestReplaySummaryComparesTheTwoClocks(t *testing.T) {
	var log strings.Builder
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 300 {
		swing := 1e-3 * math.Sin(float64(i)/40)
		arrived := 0.5 + 0.005 + 1e-5*random.ExpFloat64()
		received := arrived + 0.005 + 1e-5*random.ExpFloat64()
		fmt.Fprint(&log, "61406 0.0 192.0.2.1 -")
		for _, fraction := range []float64{0.5 + swing, arrived, arrived, received + swing} {
			fmt.Fprintf(&log, " %d.%09.0f", 4007836800+64*i, fraction*1e9)
		}
		fmt.Fprintln(&log)
	}
	path := filepath.Join(t.TempDir(), "rawstats")
	require.NoError(t, os.WriteFile(path, []byte(log.String()), 0o600))

	result := timesync(t, "replay", "--json", path)
	require.Zero(t, result.Status, result.Stderr)
	var summary replaySummary
	require.NoError(t, json.Unmarshal([]byte(result.Stdout), &summary))
	require.Len(t, summary.Sources, 1)
	assert.Greater(t, summary.Sources[0].Logged.Std(), 300*time.Microsecond)
	assert.Less(t, summary.Sources[0].Replayed.Std(), 30*time.Microsecond)
	assert.InDelta(t, 700*time.Microsecond, summary.Difference.Std(), float64(100*time.Microsecond))

	assert.Contains(t, timesync(t, "replay", "--summary", path).Stdout, "192.0.2.1")
	assert.Contains(t, timesync(t, "replay", "--tracking", path, path).Stderr, "leave out --tracking")
}

func TestReplayRefusesATrackingLogOfAnotherTime(t *testing.T) {
	const logs = "../../internal/clockd/samplelog/testdata/"
	tracking, err := os.ReadFile(logs + "tracking.log")
	require.NoError(t, err)
	for month, status := range map[string]int{"2027-02": 1, "2027-03": 0, "2027-04": 1} {
		path := filepath.Join(t.TempDir(), "tracking.log")
		require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(tracking), "2027-03", month)), 0o600))
		result := timesync(t, "replay", "--tracking", path, logs+"measurements.log")
		assert.Equal(t, status, result.Status, month)
		assert.Equal(t, status == 1, strings.Contains(result.Stderr, "nothing from the time of these samples"), month)
	}
}
