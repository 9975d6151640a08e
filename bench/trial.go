package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// trial is to a part what testing.T is to a test: it is the rig's T, and takes
// the results. Fatalf and Skipf end the part, from its own goroutine only.
type trial struct {
	options
	name   string
	report *report

	mu       sync.Mutex
	cleanups []func()
	failed   bool
}

// run calls measure and then the cleanups, all on one goroutine, as tests do.
func (t *trial) run(measure func(*trial)) {
	var done sync.WaitGroup
	done.Go(func() {
		defer t.cleanUp()
		measure(t)
	})
	done.Wait()
}

// cleanUp defers the cleanups, so that each runs however the one before it ends.
func (t *trial) cleanUp() {
	t.mu.Lock()
	cleanups := t.cleanups
	t.mu.Unlock()
	for _, cleanup := range cleanups {
		defer cleanup()
	}
}

func (t *trial) Helper() {}

func (t *trial) Cleanup(cleanup func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cleanups = append(t.cleanups, cleanup)
}

func (t *trial) Failed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failed
}

func (t *trial) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", t.name, fmt.Sprintf(format, args...))
}

func (t *trial) Fatalf(format string, args ...any) {
	t.Logf("failed: "+format, args...)
	t.mu.Lock()
	t.failed = true
	t.mu.Unlock()
	runtime.Goexit()
}

func (t *trial) Skipf(format string, args ...any) {
	t.Logf("skipped: "+format, args...)
	runtime.Goexit()
}

// must ends the part on an error.
func (t *trial) must(err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// record adds a row to the results.
func (t *trial) record(f figure) { t.must(t.report.add(f)) }

// recordVersion notes the first line that a peer prints when it is asked for its version.
func (t *trial) recordVersion(peer string, ask *exec.Cmd) {
	output, err := ask.Output()
	t.must(err)
	t.report.Versions[peer], _, _ = strings.Cut(string(output), "\n")
}

// inTurns runs both sides for each round, and swaps who goes first, so that a
// machine's changing load falls on both alike.
func inTurns[R any](t *trial, ours, theirs func() R) (ourResults, theirResults []R) {
	for round := range t.rounds {
		if round%2 == 0 {
			ourResults = append(ourResults, ours())
		}
		theirResults = append(theirResults, theirs())
		if round%2 == 1 {
			ourResults = append(ourResults, ours())
		}
	}
	return ourResults, theirResults
}

// quantile returns the value that a fraction q of values do not exceed, or 0 of none.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

// medianOf returns the median of one quantity over several results.
func medianOf[R any](results []R, quantity func(R) float64) float64 {
	values := make([]float64, len(results))
	for i, result := range results {
		values[i] = quantity(result)
	}
	return quantile(values, 0.5)
}
