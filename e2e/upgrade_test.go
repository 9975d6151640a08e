package e2e

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/sim/bank"
)

// upgradeSpread is how near each other the LAN's clocks must come, on a busy machine.
const upgradeSpread = 5 * time.Millisecond

// upgrade is a mesh that began on the last release, with a bank and a contended lock at every node.
type upgrade struct {
	*rig.Mesh
	t        *testing.T
	released string
	clocks   *lanClocks
	// reference is the time that all nodes must keep.
	reference api.Reference
	bank      *bankRecords
	locks     soakLocks
	// fencedWrites counts, for each node, the commits that it has acknowledged to a holder of the lock.
	fencedWrites [3]atomic.Int64
	stopLoad     func()
}

// startUpgrade starts the mesh. For UTC, n1 alone has a source.
func startUpgrade(t *testing.T, reference api.Reference) *upgrade {
	u := &upgrade{Mesh: rig.NewMesh(t, 3), t: t, released: rig.Released(t), reference: reference}
	u.Programs = u.released
	for i := range u.fencedWrites {
		// Each node has a clock of its own, which starts wrong again at each restart.
		lines := []string{eastStore, fmt.Sprintf("clock software offset %d ppm %d", 2*i, 20*i)}
		if i == 1 && reference == api.ReferenceUTC {
			host, port, _ := strings.Cut(rig.StartMock(t, 0, nil).Addr, ":")
			lines = append(lines, fmt.Sprintf("server %s port %s minpoll -2 maxpoll -2", host, port))
		}
		u.Start(i, lines...)
	}
	u.AwaitStores("east")
	u.clocks = watchLAN(t, u.Mesh)
	u.bank = &bankRecords{t: t, began: time.Now(), unsure: map[api.Receipt]bank.Transaction{}}

	closing, closeClients := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	u.stopLoad = func() {
		closeClients()
		clients.Wait()
	}
	t.Cleanup(u.stopLoad)
	for i, node := range u.Nodes {
		clients.Go(func() { u.bank.serve(closing, node.Socket, 20*time.Millisecond) })
		clients.Go(func() { u.contend(closing, i) })
	}
	return u
}

// contend takes turns at the lock, and counts each in a fenced write.
func (u *upgrade) contend(closing context.Context, i int) {
	for closing.Err() == nil {
		err := client.Lead(closing, u.Nodes[i].Socket, "turn", func(_ context.Context, lock *client.Lock) error {
			assert.NoError(u.t, u.locks.enter(lock))
			defer u.locks.leave(lock)
			time.Sleep(20 * time.Millisecond)
			err := lock.Transact(u.t.Context(), func(tx *client.Tx) error { return tx.Add(u.t.Context(), "turns", 1) })
			if err == nil {
				u.fencedWrites[i].Add(1)
			}
			return err
		})
		if err != nil && closing.Err() == nil && !isOutage(err) {
			u.t.Errorf("at n%d: %v", i, err)
			return
		}
	}
}

// awaitService waits until every node has served its clients anew, and all keep one time.
func (u *upgrade) awaitService() (lead time.Duration) {
	transactions := u.bank.count() + 20
	var turns []int64
	for i := range u.fencedWrites {
		turns = append(turns, u.fencedWrites[i].Load()+2)
	}
	rig.Eventually(u.t, func() error {
		for i, wanted := range turns {
			if u.fencedWrites[i].Load() < wanted {
				return fmt.Errorf("n%d has no turns at the lock", i)
			}
		}
		if u.bank.count() < transactions {
			return errors.New("the bank stands still")
		}
		return nil
	})
	rig.Eventually(u.t, func() error {
		leads, err := u.clocks.leads(u.reference)
		if err != nil {
			return err
		}
		lead = leads[0]
		if slices.Max(leads)-lead > upgradeSpread {
			return fmt.Errorf("the clocks lead by %v", leads)
		}
		return nil
	})
	return lead
}

// replace stops a daemon, and starts the one from another folder on the same state.
func (u *upgrade) replace(node *rig.Node, programs string) {
	require.Zero(u.t, node.Stop())
	node.Programs = programs
	node.Restart()
}

func TestRollingUpgradeUnderLoad(t *testing.T) {
	t.Parallel()
	// n2 is the master of the LAN's time, so each release gets to lead the other.
	for name, c := range map[string]struct {
		order     [3]int
		reference api.Reference
	}{
		"master first": {[3]int{2, 1, 0}, api.ReferenceLAN},
		"master last":  {[3]int{0, 1, 2}, api.ReferenceLAN},
		"with UTC":     {[3]int{0, 1, 2}, api.ReferenceUTC},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := startUpgrade(t, c.reference)
			first := u.Nodes[c.order[0]]
			second := u.Nodes[c.order[1]]
			last := u.Nodes[c.order[2]]
			lead := u.awaitService()
			step := func(node *rig.Node, programs string) {
				u.replace(node, programs)
				assert.InDelta(t, lead, u.awaitService(), float64(10*upgradeSpread), "the LAN's time keeps its course")
			}
			scriptOutput(t, last, `TIMESYNC_HELD="$1 barred" timesync put barred 0`, fmt.Sprint(uint64(math.MaxUint64)))

			step(first, "")
			u.requireMixedClients(first, last)
			step(second, "")
			// Until the last one is upgraded, a node can go back.
			step(second, u.released)
			second.Kill()
			second.Programs = ""
			second.Restart()
			u.awaitService()
			step(last, "")

			u.Await(func(view api.Peers) error {
				if slices.ContainsFunc(view.Peers, func(p api.Peer) bool { return p.Protocol != mesh.Protocol2 }) {
					return fmt.Errorf("the peers are %v", view.Peers)
				}
				return nil
			})
			awaitScript(t, last, `timesync lock barred -- timesync put barred 1`)
			u.stopLoad()
			u.requireNothingLost()
			u.requireSameRevisions()
			u.requireReleaseRefused(first, last)
		})
	}
}

// requireMixedClients runs each release's timesync against the other's daemon.
func (u *upgrade) requireMixedClients(upgraded, old *rig.Node) {
	const script = `timesync --socket "$1" txn --retries 100 -- sh -ec 'timesync put mixed 1; timesync add --store east mixed 1'
		timesync --socket "$1" lock mixed -- timesync get mixed
		timesync --socket "$1" backup - | tail -1 | grep -c sha256`
	assert.Equal(u.t, "1\n1\n", awaitScript(u.t, upgraded, script, old.Socket))
	assert.Equal(u.t, "1\n1\n", awaitScript(u.t, old, script, upgraded.Socket))

	// The old daemon must not ignore what it does not know.
	assert.Equal(u.t, "2\n2\n2\n2\n2\n2\n1\n", scriptOutput(u.t, upgraded, `export TIMESYNC_SOCKET=$1
		timesync put --if-absent mixed 2 || echo $?
		timesync put --ttl 1h mixed 2 || echo $?
		timesync del --prefix mixed || echo $?
		timesync get --stale mixed || echo $?
		timesync backup --store east - >/dev/null || echo $?
		timesync txn --retries 100 -- sh -c 'timesync put mixed 2; timesync putt; true' || echo $?
		timesync get mixed`, old.Socket))
}

// requireSameRevisions compares the nodes' own copies, which have counted since the last upgrade.
func (u *upgrade) requireSameRevisions() {
	awaitScript(u.t, u.Nodes[0], `timesync put --if-revision 1 mixed 3`)
	rig.Eventually(u.t, func() error {
		var copies []string
		for _, node := range u.Nodes {
			copies = append(copies, node.Timesync("get", "--stale", "--prefix", "--json").Stdout)
		}
		if len(slices.Compact(copies)) > 1 || !strings.Contains(copies[0], `"create_revision": 1,`) {
			return fmt.Errorf("the copies are %v", copies)
		}
		return nil
	})
}

func (u *upgrade) requireNothingLost() {
	c := u.Nodes[0].Client()
	u.bank.audit(c)
	var acknowledged int64
	for i := range u.fencedWrites {
		acknowledged += u.fencedWrites[i].Load()
	}
	turns, err := getNumber(u.t.Context(), c.Keys(), "turns")
	require.NoError(u.t, err)
	assert.GreaterOrEqual(u.t, int64(turns), acknowledged)
	u.locks.report(u.t)
}

// requireReleaseRefused starts the old daemon on upgraded state, and then on none.
func (u *upgrade) requireReleaseRefused(node, witness *rig.Node) {
	u.replace(node, u.released)
	node.AwaitOutput("in a format that this release of ntpd-lite does not know")
	require.Zero(u.t, node.Stop())
	require.NoError(u.t, os.Rename(meshState(node), node.Dir+"/upgraded"))
	node.Restart()
	rig.Eventually(u.t, func() error {
		view, err := witness.Peers()
		if err == nil && !slices.ContainsFunc(view.Peers, func(p api.Peer) bool {
			return p.Name == node.Name && !p.Up && strings.Contains(p.Reason, "upgrade")
		}) {
			err = fmt.Errorf("the peers are %v", view.Peers)
		}
		return err
	})
	assert.Equal(u.t, 69, node.Timesync("put", "k", "1").Status)
	awaitScript(u.t, witness, `timesync put k 2`)
}
