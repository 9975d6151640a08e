package semaphore_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

// crowd has users come at random, wait or try for a place, and leave, perhaps before their turn.
func (w *world) crowd(length time.Duration, limits ...int) *[]*user {
	users := new([]*user)
	w.Arrivals(length, func(h *host) {
		u := w.ask(h, limits[w.Rand.IntN(len(limits))], w.Rand.IntN(5) == 0)
		*users = append(*users, u)
		stay := w.Between(0, 300*time.Millisecond)
		if w.Rand.IntN(30) == 0 {
			stay = w.Between(0, 2*lease)
		}
		u.onGrant = func() { w.After(stay, u.release) }
		if w.Rand.IntN(4) == 0 {
			w.After(w.Between(0, stay), u.release)
		}
	})
	return users
}

func TestStormsNeverGiveALockTooManyHolders(t *testing.T) {
	const length = 40 * time.Second
	for seed := range *seeds {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			w := newWorld(t, seed, []int{3, 5, 4}[seed%3])
			limits := [][]int{{1, 2}, {3, 3, 1}, {1, 2, 4}, {2}, {1, 2, 3}}[seed%5]
			users := w.crowd(length, limits...)
			w.Storm(length, w.Between(time.Second, 6*time.Second))
			w.Calm()
			w.eventually("every user whose daemon lives gets an answer", func() bool {
				*users = slices.DeleteFunc(*users, func(u *user) bool { return u.left || u.host.Services != u.node })
				return len(*users) == 0
			})
			w.Run(3 * lease)
			for _, h := range w.Hosts {
				assert.Empty(t, h.Services.Locks.Claims(), "nothing is left on %s", h.Name)
			}
			for range slices.Max(limits) {
				w.eventually("every place is free", w.ask(w.Hosts[0], slices.Max(limits), false).holds)
			}
			t.Logf("%d grants", w.grants)
		})
	}
}

func TestCheckCatchesAHolderThatOutstaysItsLease(t *testing.T) {
	w := newWorld(t, 0, 3)
	w.overstay = lease
	w.eventually("a place", w.ask(w.Hosts[0], 2, false).holds)
	w.eventually("a place", w.ask(w.Hosts[0], 2, false).holds)
	w.Partition(0)
	w.crowd(4*lease, 2)
	w.Run(4 * lease)
	require.Error(t, w.violation)
	w.violation = nil
}

func TestWaitersGetPlacesInOrderHoweverLongTheyWait(t *testing.T) {
	for seed := range uint64(4) {
		w := newWorld(t, seed, 3)
		var users, order []*user
		for i := range 9 {
			u := w.ask(w.Hosts[i%3], 2, false)
			u.onGrant = func() {
				assert.True(t, u.holds(), "the grant has a lease that is of use")
				order = append(order, u)
				w.After(3*lease, u.release)
			}
			users = append(users, u)
			w.Run(time.Second)
		}
		w.eventually("all grants", func() bool { return len(order) == len(users) })
		assert.True(t, slices.Equal(users, order))
		assert.True(t, slices.IsSortedFunc(order, func(a, b *user) int { return int(a.grant.Token - b.grant.Token) }))
		assert.Equal(t, 2, w.most)
	}
}

func TestPlainLockAndPlacesExcludeEachOther(t *testing.T) {
	for seed := range uint64(4) {
		w := newWorld(t, seed, 3)
		first := w.ask(w.Hosts[0], 3, true)
		w.eventually("the first place", first.holds)
		second := w.ask(w.Hosts[1], 3, true)
		w.eventually("the second place", second.holds)
		first.release()
		refused := w.ask(w.Hosts[2], 1, true)
		w.Run(time.Second)
		require.ErrorIs(t, refused.err, api.Busy)

		// A restarted node must learn of the holder, and the plain request must not be overtaken.
		w.Hosts[2].Kill()
		w.Hosts[2].Start()
		w.Run(3 * lease)
		plain := w.ask(w.Hosts[2], 1, false)
		w.Run(time.Second)
		later := w.ask(w.Hosts[0], 3, false)
		w.Run(time.Second)
		require.True(t, second.holds())
		require.False(t, plain.holds() || later.holds())
		assert.Zero(t, w.Hosts[2].Services.Locks.Claims()[0].Token, "it is listed as a waiter")

		second.release()
		w.eventually("the plain lock", plain.holds)
		refused = w.ask(w.Hosts[1], 4, true)
		w.Run(500 * time.Millisecond)
		require.ErrorIs(t, refused.err, api.Busy)
		plain.release()
		w.eventually("a place after the plain lock", later.holds)
	}
}

func TestOfThoseWhoTryTogetherAsManySucceedAsThereArePlaces(t *testing.T) {
	for seed := range uint64(4) {
		w := newWorld(t, seed, 3)
		var users []*user
		for i := range 6 {
			users = append(users, w.ask(w.Hosts[i%3], 4, true))
		}
		w.Run(3 * time.Second)
		refused := slices.DeleteFunc(users, (*user).holds)
		require.Len(t, refused, 2)
		assert.ErrorIs(t, refused[0].err, api.Busy)
	}
}
