package mutex_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/mutex"
	"github.com/ntpd-lite/ntpd-lite/coord/settings"
	"github.com/ntpd-lite/ntpd-lite/coord/view"
)

func TestCentralQueuesTheSecondUntilTheFirstReleases(t *testing.T) {
	w := newWorld(t, view.Central, 1, 4)
	w.listen()
	first := w.hold(w.Hosts[1], "x")
	second := w.queue(w.Hosts[2], "x")
	first.release()
	w.eventually(moment, "2 enters", second.holds)
	require.Equal(t, []string{"n1>n3 request", "n3>n1 grant", "n2>n3 request", "n1>n3 release", "n3>n2 grant"}, w.heard)
}

func TestRicartAgrawalaLetsTheLowerStampEnterFirst(t *testing.T) {
	for _, order := range [][2]int{{0, 2}, {2, 0}} {
		w := newWorld(t, view.RicartAgrawala, 1, 3)
		low := w.Hosts[order[0]]
		high := w.Hosts[order[1]]
		for range 1000 {
			high.Node.Stamp()
		}
		w.listen()
		second := w.lock(high, "x")
		first := w.lock(low, "x")
		w.Run(moment)
		require.True(t, first.holds() && second.waits())
		require.Contains(t, w.heard, high.Name+">"+low.Name+" grant")
		require.Contains(t, w.heard, low.Name+">"+high.Name+" refuse")
		first.release()
		w.eventually(moment, "the higher stamp enters", second.holds)
	}
}

func TestRicartAgrawalaTellsSilenceFromRefusal(t *testing.T) {
	w := newWorld(t, view.RicartAgrawala, 1, 4)
	w.hold(w.Hosts[0], "x")
	w.Hosts[2].Pause()
	w.queue(w.Hosts[1], "x")
	require.Equal(t, []string{"n2"}, w.Hosts[1].Services.Locks.Claims()[0].Silent)
}

func TestMajoritySplitGoesToTheOlderStamp(t *testing.T) {
	w := newWorld(t, view.Majority, 1, 3)
	for range 1000 {
		w.Hosts[0].Node.Stamp()
	}
	w.Hosts[2].Pause()
	// Each votes for itself, and needs the other.
	younger := w.lock(w.Hosts[0], "x")
	older := w.lock(w.Hosts[1], "x")
	w.Run(3 * moment)
	require.True(t, older.holds() && younger.waits())
}

func TestMajorityAsksNoMoreVotersForALongQueue(t *testing.T) {
	w := newWorld(t, view.Majority, 1, 3)
	w.relay(3*time.Millisecond, slices.Concat(w.Hosts, w.Hosts, w.Hosts, w.Hosts)...)
	w.Run(500 * time.Millisecond)
	w.listen()
	before := w.grants
	w.Run(time.Second)
	require.InDelta(t, 3, float64(len(w.heard))/float64(w.grants-before), 0.2)
}

func TestMajorityGoesAroundAVoterThatFreezesDuringTheWait(t *testing.T) {
	w := newWorld(t, view.Majority, 1, 3)
	first := w.hold(w.Hosts[2], "x")
	next := w.queue(w.Hosts[0], "x")
	w.Hosts[1].Pause()
	first.release()
	w.eventually(4*moment, "the grant", next.holds)
}

func TestMessagesForEachGrant(t *testing.T) {
	for algorithm, messages := range map[view.Algorithm]int{view.Majority: 6, view.Central: 3, view.RicartAgrawala: 8, view.TokenRing: 6} {
		w := newWorld(t, algorithm, 1, 5)
		w.listen()
		syncs := w.disks[1].Syncs
		w.hold(w.Hosts[1], "x").release()
		w.Run(time.Minute)
		require.Len(t, w.heard, messages, "%s, and none while idle", algorithm)
		require.Equal(t, syncs, w.disks[1].Syncs)
	}
}

func TestNobodyStarves(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, algorithm view.Algorithm) {
		for _, nodes := range []int{1, 2, 3, 7} {
			w := newWorld(t, algorithm, 1, nodes)
			turns := w.relay(time.Millisecond, w.Hosts...)
			w.Run(300 * time.Millisecond)
			counts := slices.Sorted(maps.Values(turns))
			require.Len(t, counts, nodes)
			require.InDelta(t, counts[0], counts[nodes-1], 3)
		}
	})
}

func TestOneOfSeveralTriesWins(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, algorithm view.Algorithm) {
		w := newWorld(t, algorithm, 1, 5)
		for range 30 {
			var tries []*user
			for _, h := range w.Hosts {
				tries = append(tries, w.try(h, "x"))
			}
			w.Run(moment)
			i := slices.IndexFunc(tries, (*user).holds)
			require.GreaterOrEqual(t, i, 0)
			tries[i].release() // The next round begins before anyone has heard of this.
			for _, loser := range slices.Delete(tries, i, i+1) {
				require.ErrorIs(t, loser.err, api.Busy)
			}
		}
	})
}

func TestTryAndHolderNameADeadHost(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, algorithm view.Algorithm) {
		w := newWorld(t, algorithm, 1, 3)
		w.hold(w.Hosts[0], "x")
		w.Run(moment)
		w.Hosts[0].PowerOff()
		try := w.try(w.Hosts[1], "x")
		asker := w.Hosts[2]
		var holderErr error
		asker.Do(func() { asker.Services.Locks.Holder("x", func(_ *api.Claim, err error) { holderErr = err }) })
		w.Run(1100 * time.Millisecond)
		require.ErrorIs(t, try.err, api.Busy)
		require.ErrorContains(t, try.err, "no answer from n0")
		require.ErrorIs(t, holderErr, api.Unavailable)
	})
}

func TestTryHolderAndStatusNameARestartedDaemon(t *testing.T) {
	for _, asker := range []int{0, 1} {
		w := newWorld(t, view.Majority, 1, 3)
		w.hold(w.Hosts[0], "x")
		w.Hosts[0].Kill()
		w.Hosts[0].Start()
		w.Run(time.Second)
		h := w.Hosts[asker]
		try := w.try(h, "x")
		var holderErr error
		h.Do(func() { h.Services.Locks.Holder("x", func(_ *api.Claim, err error) { holderErr = err }) })
		w.Run(moment)
		require.ErrorContains(t, holderErr, "no answer from n0's previous daemon")
		require.Contains(t, fmt.Sprint(h.Services.Report().Warnings), "n0 takes no locks until the 5s lease")
		w.Run(1200 * time.Millisecond)
		require.ErrorIs(t, try.err, api.Busy)
		w.Run(lease)
		require.Empty(t, h.Services.Report().Warnings)
	}
}

func TestNodeThatHasJustStartedDoesNotSayThatNobodyHolds(t *testing.T) {
	w := newWorld(t, view.Majority, 1, 3)
	w.hold(w.Hosts[0], "x")
	h := w.Hosts[1]
	h.Kill()
	h.Start()
	var holderErr error
	h.Do(func() { h.Services.Locks.Holder("x", func(_ *api.Claim, err error) { holderErr = err }) })
	w.Run(moment)
	require.ErrorIs(t, holderErr, api.Unavailable)
}

func TestDeadHostsLockIsFreeWithinLeaseAndASecond(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, algorithm view.Algorithm) {
		for dead := range 3 {
			w := newWorld(t, algorithm, 1, 3)
			rest := w.others(w.Hosts[dead])
			w.hold(w.Hosts[dead], "x")
			kept := w.hold(rest[0], "y")
			next := w.queue(rest[1], "x")
			behind := w.queue(rest[1], "y")
			w.Hosts[dead].PowerOff()
			w.eventually(lease+time.Second, "the next grant", next.holds)
			w.Run(lease)
			require.True(t, kept.holds() && behind.waits())
			kept.release()
			w.eventually(moment, "a lock from the view before is passed on", behind.holds)
		}
	})
}

func TestMajorityGoesOnWhileTheCoordinatorsLeaseRunsOut(t *testing.T) {
	w := newWorld(t, view.Majority, 1, 3)
	dead := w.coordinator()
	dead.Kill()
	for range 70 {
		for _, h := range w.others(dead) {
			u := w.lock(h, "x")
			w.eventually(2*moment, "a grant", u.holds)
			u.release()
		}
		w.Run(100 * time.Millisecond)
	}
}

func TestLocksAndPlacesOutlastAChangeOfAlgorithm(t *testing.T) {
	w := newWorld(t, view.Majority, 1, 3)
	holder := w.hold(w.Hosts[0], "x")
	for _, next := range []view.Algorithm{view.Central, view.TokenRing, view.RicartAgrawala, view.Majority} {
		first := w.queue(w.Hosts[1], "x")
		second := w.queue(w.Hosts[2], "x")
		w.config.View.Algorithm = next
		for _, h := range w.Hosts {
			h.Do(func() { h.Services.Reload(w.config) })
		}
		w.Run(lease)
		require.Equal(t, next, w.Hosts[0].Services.Views.View().Algorithm)
		holder.release()
		w.eventually(moment, "the first waiter", first.holds)
		first.release()
		w.eventually(moment, "the second", second.holds)
		second.release()
		holder = w.hold(w.Hosts[0], "x")
	}
}

func TestStoppingDaemonWaitsForItsHoldersAndLeavesAtOnce(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, algorithm view.Algorithm) {
		w := newWorld(t, algorithm, 1, 3)
		h := w.Hosts[2]
		holder := w.hold(h, "x")
		local := w.queue(h, "x")
		remote := w.queue(w.Hosts[0], "x")
		h.Do(func() { h.Services.Stop(func() { w.After(0, h.Kill) }) })
		w.Run(3 * lease)
		require.True(t, holder.stopping && holder.holds() && remote.waits())
		require.ErrorIs(t, local.err, api.Unavailable)
		require.ErrorIs(t, w.lock(h, "y").err, api.Unavailable)
		holder.release()
		w.eventually(moment, "the next grant", remote.holds)
		w.eventually(moment, "the exit", func() bool { return !h.Running() })
		w.hold(w.Hosts[1], "y")
	})
}

func TestRestartedDaemonWaitsForItsPreviousHolders(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, algorithm view.Algorithm) {
		for _, nodes := range []int{1, 3} {
			w := newWorld(t, algorithm, 1, nodes)
			h := w.Hosts[nodes-1]
			w.hold(h, "x")
			h.Kill()
			h.Start()
			w.eventually(2*lease+time.Second, "the grant", w.lock(h, "x").holds)
		}
	})
}

func TestTokensGrowWhenAViewRunsOutOfThem(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, algorithm view.Algorithm) {
		for _, grants := range []uint64{mutex.RefreshGrants, mutex.MaxGrants} {
			w := newWorld(t, algorithm, 1, 3)
			views := w.Hosts[0].Services.Views
			epoch := views.View().Epoch
			w.Hosts[0].Services.Locks.SetGrants(grants - 3)
			w.relay(10*time.Millisecond, w.Hosts...)
			w.Run(2 * time.Second)
			require.Equal(t, epoch+1, views.View().Epoch)
			require.EqualValues(t, epoch+1, w.latest["x"].token>>32)
		}
	})
}

func TestReleasesDuringALongAnnouncement(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, algorithm view.Algorithm) {
		w := newWorld(t, algorithm, 1, 3)
		h := w.Hosts[1]
		views := w.Hosts[1].Services.Views
		announced := w.hold(h, "first")
		w.holdMany(h, 5000)
		unannounced := w.hold(h, "late")
		kept := w.hold(h, "last")
		first := w.queue(w.Hosts[0], "first")
		late := w.queue(w.Hosts[2], "late")
		last := w.queue(w.Hosts[2], "last")
		epoch := views.View().Epoch
		h.Do(views.Refresh)
		w.eventually(2*time.Second, "a new view", func() bool { return views.View().Epoch > epoch })
		announced.release()
		unannounced.release()
		w.Run(time.Second)
		require.True(t, first.holds() && late.holds() && kept.holds() && last.waits())
	})
}

func TestCountsFollowGrantsWaitsAndLosses(t *testing.T) {
	w := newWorld(t, view.Majority, 1, 3)
	h := w.Hosts[0]
	w.hold(h, "x").release()
	w.hold(h, "x")
	w.queue(h, "x")
	status, _ := h.Services.Status()
	require.Equal(t, api.LockCounts{Held: 1, Awaited: 1, Granted: 2}, status.Locks)
	w.Partition(0)
	w.Run(lease)
	require.Equal(t, api.LockCounts{Granted: 2, Lost: 1}, h.Services.Locks.Counts())
}

func TestBadAndOversizedNamesAreRefused(t *testing.T) {
	w := newWorld(t, view.Central, 1, 1)
	require.ErrorIs(t, w.lock(w.Hosts[0], "a\x1b[2J").err, api.Invalid)
	huge := api.LockArgs{Name: "x", Within: []api.Fence{{Name: strings.Repeat("x", mutex.MaxNameBytes/2)}}}
	first := w.ask(w.Hosts[0], huge)
	require.ErrorContains(t, w.ask(w.Hosts[0], huge).err, "16 MiB of names")
	first.release()
	require.True(t, w.ask(w.Hosts[0], huge).holds())
}

func FuzzDescribe(f *testing.F) {
	f.Add([]byte("\x07\x84\x01\x61x\x05\x00"))
	f.Add([]byte("\x07\x84\x08\x61\n\x05\x00"))
	f.Fuzz(func(t *testing.T, sent []byte) { require.NotContains(t, mutex.Describe(sent), "\n") })
}

// BenchmarkGrant shows that a grant costs the same however many locks are held, or clients wait.
func BenchmarkGrant(b *testing.B) {
	for _, algorithm := range settings.LockAlgorithms() {
		for _, size := range []struct{ held, waiting int }{{0, 6}, {100_000, 6}, {0, 1000}, {0, 10_000}} {
			b.Run(fmt.Sprintf("%s/held=%d/waiting=%d", algorithm, size.held, size.waiting), func(b *testing.B) {
				w := newWorld(b, algorithm, 1, 3)
				w.holdMany(w.Hosts[0], size.held)
				for range size.waiting / 6 {
					w.relay(0, w.Hosts...)
				}
				w.Run(moment)
				for b.Loop() {
					before := w.grants
					w.RunUntil(time.Second, func() bool { return w.grants > before })
				}
			})
		}
	}
}

type deaf struct{}

func (deaf) Granted(api.Grant) {}
func (deaf) Failed(error)      {}

// BenchmarkNewView is the work of all three nodes when one of them holds many locks.
func BenchmarkNewView(b *testing.B) {
	w := newWorld(b, view.Majority, 1, 3)
	h := w.Hosts[0]
	w.holdMany(h, 100_000)
	for b.Loop() {
		h.Do(h.Services.Views.Refresh)
		w.Run(2 * time.Second)
	}
}

func (w *world) holdMany(h *host, count int) {
	h.Do(func() {
		for i := range count {
			_, err := h.Services.Locks.Acquire(api.LockArgs{Name: strconv.Itoa(i)}, mutex.Owner{}, deaf{})
			require.NoError(w.t, err)
		}
	})
	w.Run(time.Second)
}
