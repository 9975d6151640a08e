package mutex_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/budget"
	"github.com/ntpd-lite/ntpd-lite/coord/mutex"
	"github.com/ntpd-lite/ntpd-lite/coord/settings"
	"github.com/ntpd-lite/ntpd-lite/coord/view"
)

// countingClient is the client of many requests.
type countingClient struct{ granted, failed int }

func (c *countingClient) Granted(api.Grant) { c.granted++ }
func (c *countingClient) Failed(error)      { c.failed++ }

// askMany makes requests for the locks "0", "1" and so on, in one step.
func (w *world) askMany(h *host, count int, client mutex.Client) (requests []*mutex.Request) {
	h.Do(func() {
		for i := range count {
			r, err := h.Services.Locks.Acquire(api.LockArgs{Name: strconv.Itoa(i)}, mutex.Owner{}, client)
			require.NoError(w.t, err)
			requests = append(requests, r)
		}
	})
	return requests
}

// largestStep returns the most that a count has grown in one step of any node.
func (w *world) largestStep(count *int) *int {
	largest := new(int)
	before := *count
	w.Check = func() {
		*largest = max(*largest, *count-before)
		before = *count
	}
	return largest
}

func TestLostLeaseEndsManyLocksInSlices(t *testing.T) {
	const locks = 2000
	for _, algorithm := range settings.LockAlgorithms() {
		w := newWorld(t, algorithm, 1, 3)
		h := w.others(w.coordinator())[0]
		client := &countingClient{}
		w.askMany(h, locks, client)
		w.eventually(time.Second, "every grant", func() bool { return client.granted == locks })
		largest := w.largestStep(&client.failed)
		// The lease runs out here a little before the others would drop the node.
		until, _ := h.Services.Views.Lease()
		h.Pause()
		w.Run(until.Sub(h.Now()) + time.Millisecond)
		h.Resume()
		w.eventually(time.Second, "every holder is told", func() bool { return client.failed == locks })
		require.Less(t, *largest, 200)
		require.Equal(t, api.LockCounts{Granted: locks, Lost: locks}, h.Services.Locks.Counts())
		next := w.lock(w.others(h)[0], "1999")
		w.eventually(2*lease, "the lock passes on", next.holds)
	}
}

// After a new view, waiters ask again in slices. Some of them leave before their turn.
func TestWaitersThatLeaveWhileOthersAskAgainBlockNobody(t *testing.T) {
	const locks = 600
	for _, algorithm := range settings.LockAlgorithms() {
		w := newWorld(t, algorithm, 1, 3)
		holders := &countingClient{}
		leavers := &countingClient{}
		stayers := &countingClient{}
		held := w.askMany(w.Hosts[0], locks, holders)
		w.Run(time.Second)
		leaving := w.askMany(w.Hosts[1], locks, leavers)
		w.Run(time.Second)
		w.askMany(w.Hosts[2], locks, stayers)
		w.Hosts[0].Do(w.Hosts[0].Services.Views.Refresh)
		for i := locks - 1; i >= 0; i-- {
			w.Run(20 * time.Microsecond)
			w.Hosts[1].Do(leaving[i].Release)
		}
		for _, r := range held {
			w.Hosts[0].Do(r.Release)
		}
		w.eventually(time.Second, string(algorithm), func() bool { return stayers.granted == locks })
		require.Zero(t, leavers.granted)
	}
}

func TestClientAtTheLimitOfAVotersMemoryLocksNobodyOut(t *testing.T) {
	w := newWorld(t, view.Majority, 1, 3)
	small := w.Hosts[1]
	h := w.Hosts[0]
	small.Do(func() {
		small.Node.Budget().SetLimit(budget.MinLimit)
		small.Services.Reload(w.config)
	})
	w.Run(moment)
	var greedy, other error
	h.Do(func() {
		for i := 0; greedy == nil; i++ {
			_, greedy = h.Services.Locks.Acquire(api.LockArgs{Name: strconv.Itoa(i) + strings.Repeat("x", 240)}, mutex.Owner{PID: 1, Session: 1}, deaf{})
		}
		_, other = h.Services.Locks.Acquire(api.LockArgs{Name: strings.Repeat("x", 255)}, mutex.Owner{PID: 1, Session: 2}, deaf{})
	})
	require.ErrorContains(t, greedy, "n1 has no memory for more than")
	require.NoError(t, other)
}
