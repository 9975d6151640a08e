package clockd

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/meshlink"
)

// fakeLoop answers each query 10 ms later, with the epoch that it had at first, unless it is stuck.
type fakeLoop struct {
	*meshReports
	stuck          atomic.Bool
	epoch, queries atomic.Uint64
}

func newFakeLoop() *fakeLoop {
	l := &fakeLoop{}
	l.meshReports = newMeshReports(func(query uint64) {
		l.queries.Add(1)
		if !l.stuck.Load() {
			report := meshlink.Report{Query: query, Status: &api.MeshStatus{Epoch: l.epoch.Load()}}
			time.AfterFunc(10*time.Millisecond, func() { l.take(report) })
		}
	})
	return l
}

func TestCallersShareQueriesAndNeverGetAnOlderStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newFakeLoop()
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() {
				epoch := l.epoch.Add(1)
				report, err := l.query()
				assert.NoError(t, err)
				assert.GreaterOrEqual(t, report.Status.Epoch, epoch)
			})
			time.Sleep(time.Millisecond)
		}
		callers.Wait()
		require.LessOrEqual(t, l.queries.Load(), uint64(12))
	})
}

func TestStatusWaitsOnlyOnceForAStuckLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newFakeLoop()
		l.stuck.Store(true)
		began := time.Now()
		for range 3 {
			_, err := l.query()
			require.ErrorIs(t, err, errUnresponsive)
		}
		require.Equal(t, statusTimeout, time.Since(began))
	})
}

func TestStatusSaysWhyAProcessDiedWhileItWasAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newFakeLoop()
		l.stuck.Store(true)
		killed := errors.New("killed")
		time.AfterFunc(time.Millisecond, func() { l.end(killed) })
		_, err := l.query()
		require.ErrorIs(t, err, killed)
	})
}

func TestStuckLoopIsAHangButALongStartIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newFakeLoop()
		l.stuck.Store(true)
		hung := make(chan error, 1)
		go func() { hung <- l.awaitHang() }()
		time.Sleep(time.Hour + time.Second)
		require.Empty(t, hung, "no node has started yet")

		l.stuck.Store(false)
		l.take(meshlink.Report{Query: 1, Status: &api.MeshStatus{}})
		time.Sleep(time.Hour)
		require.Empty(t, hung)

		l.stuck.Store(true)
		began := time.Now()
		require.ErrorContains(t, <-hung, "stuck for 1m")
		require.InDelta(t, time.Minute, time.Since(began), float64(hangCheck))
	})
}

func TestStatusDoesNotCallAStartingMeshStopped(t *testing.T) {
	describe := func(why error, hasSources bool) (status api.Status) {
		status.Reference = api.ReferenceNone
		describeOutage(&status, why, hasSources)
		return status
	}
	starting := describe(errMeshStarting, false)
	require.Equal(t, &api.Problem{What: "the mesh is starting", Remedy: "wait a few seconds"}, starting.Why)
	require.Empty(t, starting.Warnings)

	require.Nil(t, describe(errMeshStarting, true).Why, "the sources say why there is no time")
	require.Contains(t, describe(errors.New("the port is taken"), false).Why.Remedy, "why the mesh stopped")
}

func TestRestartsBackOffUntilAProcessLasts(t *testing.T) {
	p := &meshPart{reducedFor: firstFullRetry}
	failed := meshExit{failure: errors.New("the port is taken")}
	var waits []float64
	for range 8 {
		waits = append(waits, p.planRetry(failed, time.Millisecond).Seconds())
	}
	require.Equal(t, []float64{0.25, 0.5, 1, 2, 4, 8, 10, 10}, waits)

	failed.served = true
	require.Equal(t, 7*time.Second, p.planRetry(failed, 3*time.Second), "the time that it served counts as part of the pause")
	require.Equal(t, firstMeshRetry, p.planRetry(failed, time.Minute))

	for range 20 {
		require.Zero(t, p.planRetry(meshExit{served: true, reduced: true}, p.reducedFor))
	}
	require.Equal(t, lastFullRetry, p.reducedFor)
}
