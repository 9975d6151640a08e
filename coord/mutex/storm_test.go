package mutex_test

import (
	"flag"
	"slices"
	"strconv"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/settings"
	"github.com/ntpd-lite/ntpd-lite/coord/view"
)

var (
	seeds     = flag.Uint64("seeds", 14, "how many seeded runs to make for each algorithm")
	firstSeed = flag.Uint64("first", 0, "the first seed")
)

// addRandomUsers has users come at random, wait or try for one of two locks, and leave, perhaps before their turn.
func (w *world) addRandomUsers(length time.Duration) (users *[]*user) {
	users = new([]*user)
	w.Arrivals(length, func(h *host) {
		u := w.ask(h, api.LockArgs{Name: strconv.Itoa(w.Rand.IntN(2)), Try: w.Rand.IntN(5) == 0})
		*users = append(*users, u)
		stay := w.Between(0, 3*time.Millisecond)
		if dice := w.Rand.IntN(40); dice == 0 {
			stay = w.Between(0, 2*lease)
		} else if dice < 10 {
			stay = w.Between(0, 100*time.Millisecond)
		}
		u.then = func() { w.After(stay, u.release) }
		if w.Rand.IntN(4) == 0 {
			w.After(w.Between(0, stay), u.release)
		}
	})
	return users
}

func TestStorms(t *testing.T) {
	const length = 40 * time.Second
	eachAlgorithm(t, func(t *testing.T, algorithm view.Algorithm) {
		grants := 0
		for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
			t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
				cryptotest.SetGlobalRandom(t, seed) // Raft draws its timeouts from there.
				w := newWorld(t, algorithm, seed, []int{3, 5, 2, 3, 4, 7, 1}[seed%7])
				users := w.addRandomUsers(length)
				w.Storm(length, w.Between(500*time.Millisecond, 4*time.Second))
				w.Calm()
				w.Run(3 * lease)
				*users = slices.DeleteFunc(*users, func(u *user) bool { return u.host.Services != u.node })
				for range 100 {
					*users = slices.DeleteFunc(*users, func(u *user) bool { return u.left })
					if len(*users) > 0 {
						w.Run(time.Second)
					}
				}
				require.Empty(t, *users, "every user whose daemon lives gets an answer")
				w.Run(time.Second)
				for _, h := range w.Hosts {
					require.Zero(t, h.Services.Locks.Footprint(), "nothing is left on %s", h.Name)
				}
				for _, h := range w.Hosts {
					last := w.lock(h, "0")
					w.eventually(lease, "a grant on "+h.Name, last.holds)
					last.release()
				}
				grants += w.grants
			})
		}
		t.Logf("%d grants", grants)
	})
}

func TestCheckCatchesPlantedFaults(t *testing.T) {
	everywhere := func(w *world, plant func(*host)) {
		for _, h := range w.Hosts {
			plant(h)
		}
	}
	for name, fault := range map[string]struct {
		algorithms []view.Algorithm
		plant      func(*world)
	}{
		"a client outstays its lease": {settings.LockAlgorithms(), func(w *world) {
			w.overstay = lease
			holder := w.lock(w.Hosts[0], "0")
			w.eventually(10*lease, "a grant", holder.holds)
			w.Partition(0)
		}},
		"votes are forgotten within a view": {[]view.Algorithm{view.Majority, view.Central, view.TokenRing}, func(w *world) {
			w.Run(10 * time.Second)
			everywhere(w, func(h *host) { h.Services.Locks.Forget() })
		}},
		"votes count twice": {[]view.Algorithm{view.Majority, view.RicartAgrawala, view.TokenRing}, func(w *world) {
			everywhere(w, func(h *host) { h.Services.Locks.Duplicate() })
		}},
	} {
		for _, algorithm := range fault.algorithms {
			t.Run(name+"/"+string(algorithm), func(t *testing.T) {
				var caught error
				for seed := uint64(0); caught == nil && seed < 50; seed++ {
					cryptotest.SetGlobalRandom(t, seed)
					w := newWorld(t, algorithm, seed, 3)
					w.addRandomUsers(30 * time.Second)
					fault.plant(w)
					w.Run(30 * time.Second)
					caught = w.violation
					w.violation = nil
				}
				require.Error(t, caught)
			})
		}
	}
}
