//go:build figures

package e2e

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/sim/bank"
)

var busyLength = flag.Duration("busy.for", 30*time.Second, "how long TestBusyMeshFigures keeps the mesh busy")

const busyClients = 32

// TestBusyMeshFigures counts false failovers. No daemon fails, but all are busy, and other programs want every core.
func TestBusyMeshFigures(t *testing.T) {
	m := rig.StartMesh(t, 3, eastStore)
	m.AwaitStores("east")
	m.AwaitLocks()
	var witnesses []*failoverWitness
	for _, node := range m.Nodes {
		witnesses = append(witnesses, newFailoverWitness(t, node))
	}
	load := &busyLoad{t: t}
	for i := range busyClients {
		load.clients = append(load.clients, m.Nodes[i%len(m.Nodes)].Client())
	}
	for range runtime.NumCPU() {
		rig.Start(t, exec.Command("sh", "-c", "while :; do :; done"))
	}

	busy, cancel := context.WithTimeout(t.Context(), *busyLength)
	defer cancel()
	var watching sync.WaitGroup
	for _, w := range witnesses {
		watching.Go(func() { w.pollStoreLeaders(busy) })
	}
	bursts := 0
	for busy.Err() == nil {
		load.burst(rand.N(2 * time.Second))
		bursts++
		// A leader that stops committing is probed at once. The longer pauses outlast all of its probes.
		time.Sleep(rand.N(800 * time.Millisecond))
	}
	watching.Wait()

	t.Logf("in %v, beside %d busy loops: %d bursts, %d transfers, %d puts of 1 MiB, %d calls that failed",
		*busyLength, runtime.NumCPU(), bursts, load.transfers.Load(), load.puts.Load(), load.failures.Load())
	assert.Positive(t, load.transfers.Load())
	assert.Positive(t, load.puts.Load())
	for _, w := range witnesses {
		w.report()
	}
}

// busyLoad is bank transfers over two stores, and now and then a value of the largest size.
type busyLoad struct {
	t                         *testing.T
	clients                   []*client.Client
	transfers, puts, failures atomic.Int64
}

// burst has every client make transfers for the given time. One of them begins with a large put.
func (l *busyLoad) burst(length time.Duration) {
	ctx, cancel := context.WithTimeout(l.t.Context(), rig.Patience)
	defer cancel()
	end := time.Now().Add(length)
	putter := l.clients[rand.IntN(len(l.clients))]
	var working sync.WaitGroup
	for _, c := range l.clients {
		working.Go(func() {
			if c == putter {
				store := soakStores[rand.IntN(len(soakStores))]
				l.count(&l.puts, c.Keys().In(store).Put(ctx, "large", make([]byte, 1<<20)))
			}
			for time.Now().Before(end) {
				l.count(&l.transfers, bankTransfer(ctx, c, new(bank.Transaction)))
			}
		})
	}
	working.Wait()
}

// count fails the test at the first error. The load goes on, so that later failovers are counted too.
func (l *busyLoad) count(successes *atomic.Int64, err error) {
	if err == nil {
		successes.Add(1)
		return
	}
	if l.failures.Add(1) == 1 {
		l.t.Errorf("the first call that failed: %v", err)
	}
	time.Sleep(100 * time.Millisecond)
}

// failoverWitness counts the failovers that one node sees. Most are in its log, where
// even a brief one shows. Only the status names the stores' leaders.
type failoverWitness struct {
	t      *testing.T
	node   *rig.Node
	client *client.Client
	// settled is the length of the log when the mesh had formed.
	settled       int
	storeLeaders  map[string]string
	leaderChanges int
}

func newFailoverWitness(t *testing.T, node *rig.Node) *failoverWitness {
	w := &failoverWitness{t: t, node: node, client: node.Client()}
	var err error
	w.storeLeaders, err = w.askStoreLeaders()
	require.NoError(t, err)
	for _, store := range soakStores {
		require.NotEmpty(t, w.storeLeaders[store], "%s knows no leader of %s", node.Name, store)
	}
	// These also show that the log has the words that report looks for.
	node.AwaitOutput("the master is ")
	node.AwaitOutput(" is the coordinator")
	w.settled = len(node.Output())
	return w
}

func (w *failoverWitness) askStoreLeaders() (map[string]string, error) {
	ctx, cancel := context.WithTimeout(w.t.Context(), rig.Patience)
	defer cancel()
	status, err := w.client.Status(ctx)
	if err != nil {
		return nil, err
	}
	if status.Mesh == nil {
		return nil, fmt.Errorf("the status of %s says nothing of the mesh", w.node.Name)
	}
	return status.Mesh.StoreLeaders, nil
}

func (w *failoverWitness) pollStoreLeaders(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		leaders, err := w.askStoreLeaders()
		if err != nil {
			// A change that lasts is seen at the next poll.
			w.t.Logf("%s: %v", time.Now().Format(time.StampMilli), err)
			continue
		}
		if !maps.Equal(leaders, w.storeLeaders) {
			w.t.Logf("%s: %s sees the leaders change from %v to %v", time.Now().Format(time.StampMilli), w.node.Name, w.storeLeaders, leaders)
			w.storeLeaders = leaders
			w.leaderChanges++
		}
	}
}

func (w *failoverWitness) report() {
	log := w.node.Output()[w.settled:]
	masters := strings.Count(log, "the master is ") + strings.Count(log, " is no longer the master")
	coordinators := strings.Count(log, " is the coordinator")
	deaths := strings.Count(log, " is down: ")
	w.t.Logf("%s saw %d changes of a store's leader, %d of the master and %d of the coordinator, and declared %d peers down",
		w.node.Name, w.leaderChanges, masters, coordinators, deaths)
	assert.Zero(w.t, w.leaderChanges+masters+coordinators+deaths, "false failovers at %s", w.node.Name)
}
