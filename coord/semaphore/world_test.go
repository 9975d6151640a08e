package semaphore_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord"
	"github.com/ntpd-lite/ntpd-lite/coord/elect"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/coord/mutex"
	"github.com/ntpd-lite/ntpd-lite/coord/replica"
	"github.com/ntpd-lite/ntpd-lite/coord/settings"
	"github.com/ntpd-lite/ntpd-lite/coord/view"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/sim/cluster"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/sim/disk"
)

var seeds = flag.Uint64("seeds", 8, "how many seeded storms to run")

const lease = view.DefaultLease

type host = cluster.Host[*coord.Node]

// A world runs the daemon's own coord.Node on each host. At each grant of a place, it checks the
// number of holders and the fencing token.
type world struct {
	*cluster.Cluster[*coord.Node]
	t *testing.T
	// holders has the users that were granted a place, and may still believe that they hold it.
	holders []*user
	tokens  map[int]api.Token
	// grants and most are the number of grants, and the most holders that there were at once.
	grants, most int
	// overstay plants a fault: users count on their lease for so much longer.
	overstay  time.Duration
	violation error
}

func newWorld(t *testing.T, seed uint64, nodes int) *world {
	cryptotest.SetGlobalRandom(t, seed) // Raft draws its timeouts from there.
	w := &world{t: t, tokens: map[int]api.Token{}}
	algorithms := settings.LockAlgorithms()
	disks := map[int]*disk.Disk{}
	w.Cluster = cluster.New(cluster.Options{Seed: seed, Nodes: nodes}, func(h *host, bare *mesh.Node) *coord.Node {
		if disks[h.Index] == nil {
			disks[h.Index] = disk.New()
		}
		h.OnCrash = func() { disks[h.Index].Crash(w.Rand) }
		node, err := coord.New(bare, coord.Config{
			Election: elect.Bully, View: view.Config{Algorithm: algorithms[seed%uint64(len(algorithms))]},
			Storage: replica.Options{Dir: disks[h.Index], LogSize: 64 << 10},
		})
		require.NoError(t, err)
		return node
	})
	t.Cleanup(func() { require.NoError(t, w.violation) })
	w.Run(3 * time.Second)
	return w
}

func (w *world) eventually(what string, done func() bool) {
	w.t.Helper()
	require.True(w.t, w.RunUntil(2*time.Minute, done), what)
}

// A user models a client of a lock with a limit. It takes the worst case, and goes on working until
// the end of its lease even if its daemon has died.
type user struct {
	*world
	host    *host
	node    *coord.Node
	limit   int
	request interface{ Release() }
	// asked and deadline are on the host's clock.
	asked, deadline mesh.Time
	grant           api.PlaceGrant
	err             error
	left            bool
	onGrant         func()
}

func (w *world) ask(h *host, limit int, try bool) *user {
	u := &user{world: w, host: h, node: h.Services, limit: limit, asked: h.Now(), onGrant: func() {}}
	// The caller must be able to set onGrant first.
	w.After(0, func() { u.do(func() { u.acquire(try) }) })
	return u
}

func (u *user) acquire(try bool) {
	if u.left {
		return
	}
	var err error
	args := api.LockArgs{Name: "s", Try: try}
	if u.limit == 1 {
		u.request, err = u.node.Locks.Acquire(args, mutex.Owner{}, plainUser{u})
	} else {
		u.request, err = u.node.Semaphores.Acquire(api.PlaceArgs{LockArgs: args, Limit: u.limit}, mutex.Owner{}, u)
	}
	if err != nil {
		u.Failed(err)
	}
}

// A plainUser makes a plain request, as a client does for a limit of 1.
type plainUser struct{ *user }

func (u plainUser) Granted(grant api.Grant) { u.user.Granted(api.PlaceGrant{Grant: grant, Place: 1}) }

// do runs a step on the daemon that the user connected to, unless that has been restarted.
func (u *user) do(step func()) {
	if u.host.Services == u.node {
		u.host.Do(step)
	}
}

func (u *user) holds() bool {
	return !u.left && u.deadline != 0 && u.host.Now() < u.deadline.Add(u.overstay)
}

func (u *user) Granted(grant api.PlaceGrant) {
	w := u.world
	u.grant = grant
	u.deadline = u.asked.Add(grant.Valid.Std())
	w.grants++
	w.holders = slices.DeleteFunc(append(w.holders, u), func(other *user) bool { return !other.holds() })
	w.most = max(w.most, len(w.holders))
	limit := 0
	for _, other := range w.holders {
		limit = max(limit, other.limit)
	}
	if slices.ContainsFunc(w.holders, func(other *user) bool { return other.limit == 1 }) {
		limit = 1
	}
	if len(w.holders) > limit || grant.Place > u.limit {
		w.violation = fmt.Errorf("at %v there are %d holders, and the limit is %d", w.Now(), len(w.holders), limit)
	}
	if grant.Token <= w.tokens[grant.Place] {
		w.violation = fmt.Errorf("at %v the token of place %d has not grown", w.Now(), grant.Place)
	}
	w.tokens[grant.Place] = grant.Token
	u.node.Defer(u.renew)
	u.onGrant()
}

func (u *user) renew() {
	sent := u.node.Now()
	u.node.Locks.AwaitLease(u.deadline.Sub(sent), func(lease api.Lease, err error) {
		if err == nil && u.holds() {
			u.deadline = sent.Add(lease.Valid.Std())
			u.node.Defer(u.renew)
		}
	})
}

func (u *user) Failed(err error) {
	u.err = err
	u.left = u.left || u.deadline == 0 // A holder relies on its deadline alone.
}

func (u *user) release() {
	u.left = true
	u.do(func() {
		if u.request != nil && u.err == nil {
			u.request.Release()
		}
	})
}
