package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

var (
	soakLength       = flag.Duration("soak.for", 0, "how long the soak begins new rounds of faults; it always has one")
	soakSeed         = flag.Uint64("soak.seed", 1, "chooses the soak's faults")
	soakOperatorOnly = flag.Bool("soak.operator", false, "begin every round of the soak with something that an operator does")
	soakOnly         = flag.String("soak.only", "", "begin every round of the soak with the fault of this name")
	soakUpgrade      = flag.Bool("soak.upgrade", false, "begin the soak on the last release, and upgrade it node by node")
)

const (
	soakNodes = 5
	// soakSpared is the node that is never killed, so that a leak can show.
	soakSpared   = 2
	soakUpstream = "10.79.0.254"
)

// soak is a LAN of five hosts and their upstream. Only the test's own goroutine
// is in its network, so that one opens every socket and causes every fault.
type soak struct {
	t        *testing.T
	began    time.Time
	random   *rand.Rand
	mesh     *rig.Mesh
	nodes    []*soakNode
	upstream *rig.Daemon
	// observer is a connection to the spared node. It would end with either process of that daemon.
	observer *client.Client
	// clocksWrong lasts from a step of the LAN's time until every node is right again.
	clocksWrong condition

	// changeLogsEmptied says that this round has had a restore or a recovery.
	changeLogsEmptied bool

	closing context.Context
	clients sync.WaitGroup
	// progress counts the successes of each client, by its name.
	progress map[string]*atomic.Int64
	locks    soakLocks
	accounts *soakBank
	// What depends on a node's name passes flowGate: each run of a workflow, and each turn in a slot.
	// Any other write that a restore would undo passes dataGate.
	flowGate, dataGate gate
}

type soakNode struct {
	*rig.Node
	t       *testing.T
	host    rig.Host
	address string
	lines   []string
	agent   *rig.Process
	// nodeName is its name in the mesh, which changes only while flowGate is shut. Name stays the host's.
	nodeName string
	// away lasts while the daemon is dead or frozen, and unsettled until it has the time again.
	away, unsettled condition
	// unlisted lasts while some host has no line for the node.
	unlisted condition
	// rightAnswers counts NTP replies that were synchronised and true.
	rightAnswers atomic.Int64
}

// condition is a flag that remembers when it was set. One goroutine sets it.
type condition struct{ changes atomic.Int64 }

func (s *condition) set(on bool) {
	if on != (s.changes.Load()%2 == 1) {
		s.changes.Add(1)
	}
}

// watch returns a function that says whether the condition has been on at any time since.
func (s *condition) watch() func() bool {
	before := s.changes.Load()
	return func() bool { return before%2 == 1 || s.changes.Load() != before }
}

// gate lets the operator hold clients still.
type gate struct{ mu sync.RWMutex }

// pass waits while the gate is shut, and keeps it from shutting until the client leaves.
func (g *gate) pass() (leave func()) {
	g.mu.RLock()
	return g.mu.RUnlock
}

// shut waits until every client that has passed has left.
func (g *gate) shut() (open func()) {
	g.mu.Lock()
	return g.mu.Unlock
}

func TestSoak(t *testing.T) {
	t.Parallel()
	t.Logf("seed %d", *soakSeed)
	s := startSoak(t)
	var closeClients context.CancelFunc
	s.closing, closeClients = context.WithCancel(t.Context())
	t.Cleanup(s.clients.Wait)
	clocks := s.askTime()
	s.takeLocks()
	s.accounts = s.runBank()
	ledgers := s.writeLedgers()
	flows := s.runFlows()
	s.awaitRecovery()
	if *soakUpgrade {
		s.upgradeInTurn()
	}
	// The last release has none of these.
	counters := []*soakCounter{s.swapAndWatch("main"), s.swapAndWatch("east")}
	lifetimes := s.putVanishingKeys()
	s.takePlaces()
	s.publishLeaders()
	slotTurns := s.takeSlots()
	s.awaitRecovery()
	if *soakLength > soakWarmUp {
		s.fillHistories(flows)
	}

	var usage soakUsage
	faults := soakFaults{soak: s, caused: map[string]int{}}
	var slowest time.Duration
	began := time.Now()
	for {
		flows.duringMovableTasks(func() {
			faults.round()
			slowest = max(slowest, s.awaitRecovery())
		})
		s.accounts.settle()
		if s.changeLogsEmptied && *soakLength > soakWarmUp {
			s.refillChangeLogs()
		}
		s.changeLogsEmptied = false
		usage.sample(s, time.Since(began))
		if t.Failed() || time.Since(began) > *soakLength {
			break
		}
	}

	closeClients()
	s.clients.Wait()
	t.Logf("%v of faults: %v; the slowest recovery took %v", time.Since(began).Round(time.Second), faults.caused, slowest.Round(time.Millisecond))
	clocks.report(t)
	s.locks.report(t)
	s.accounts.check()
	t.Logf("ledgers: %d commits", ledgers[0].Load()+ledgers[1].Load())
	t.Logf("slots: %d turns", slotTurns.Load())
	for _, counter := range counters {
		counter.report(t)
	}
	lifetimes.check()
	flows.check()
	usage.check(t)
	for _, node := range s.nodes {
		require.Zero(t, node.Stop(), node.Name)
		node.checkOutput()
	}
}

func startSoak(t *testing.T) *soak {
	rig.OwnNetwork(t)
	rig.IP(t, "link add br0 type bridge", "address add "+soakUpstream+"/24 dev br0", "link set br0 up")
	s := &soak{
		t: t, random: rand.New(rand.NewPCG(*soakSeed, 0)),
		mesh: rig.NewMesh(t, 0), progress: map[string]*atomic.Int64{},
		upstream: rig.StartDaemon(t, soakUpstreamLines...),
	}
	for i := range soakNodes {
		address := fmt.Sprint("10.79.0.", i+1)
		s.nodes = append(s.nodes, &soakNode{t: t, address: address})
		s.mesh.NodeLines = append(s.mesh.NodeLines, fmt.Sprintf("node n%d %s rank %[1]d", i, address))
	}
	for i, node := range s.nodes {
		node.host = rig.PlugHost(t, fmt.Sprint("v", i), node.address+"/24")
		node.Node = &rig.Node{Name: fmt.Sprint("n", i), Daemon: rig.StartDaemonUnder(t, node.host.Enter())}
		node.nodeName = node.Name
		node.Kill()
		if *soakUpgrade {
			node.Programs = rig.Released(t)
		}
		node.host.Shell("mkdir -p " + node.StateDir + "; mount -t tmpfs -o size=128m,mode=700 tmpfs " + node.StateDir)
		node.lines = slices.Concat(s.mesh.NodeLines, []string{
			"name " + node.Name, s.mesh.KeyLine, "store east n1 n2 n3",
			"allow 10.79.0.0/24", "metrics " + node.address, "makestep 0.1 -1",
		})
		if i%2 == 1 {
			node.lines = append(node.lines, "server "+soakUpstream+" trust minpoll -1 maxpoll -1")
		}
		node.boot(0)
		s.mesh.Nodes = append(s.mesh.Nodes, node.Node)
	}
	s.mesh.AwaitStores("east")
	s.observer = s.nodes[soakSpared].Client()
	s.began = time.Now()
	return s
}

var soakStores = []string{"main", "east"}

var soakUpstreamLines = []string{"local stratum 2", "allow 10.79.0.0/24"}

// boot starts the daemon with a clock that is so far ahead.
func (n *soakNode) boot(ahead time.Duration) {
	n.checkOutput()
	n.unsettled.set(true)
	n.Configure(append(slices.Clip(n.lines), fmt.Sprintf("clock software offset %f", ahead.Seconds()))...)
	n.Restart()
	n.away.set(false)
}

// checkOutput looks for a panic of the mesh's process, which its restart would otherwise hide.
func (n *soakNode) checkOutput() {
	assert.NotRegexp(n.t, "panic:|fatal error:", n.Output(), n.Name)
}

func (s *soak) age() time.Duration { return time.Since(s.began).Round(100 * time.Millisecond) }

// repeat calls operation until the soak closes, with pauses of about the given length.
func (s *soak) repeat(name string, pause time.Duration, operation func() (succeeded bool)) {
	successes := new(atomic.Int64)
	s.progress[name] = successes
	s.clients.Go(func() {
		for s.closing.Err() == nil {
			if operation() {
				successes.Add(1)
			}
			time.Sleep(rand.N(2 * pause))
		}
	})
}

// awaitRecovery waits until every client has succeeded anew, and every node has kept the true time for a while.
func (s *soak) awaitRecovery() time.Duration {
	began := time.Now()
	wanted := map[string]int64{}
	for name, successes := range s.progress {
		wanted[name] = successes.Load() + 1
	}
	for _, node := range s.nodes {
		node.rightAnswers.Store(0)
	}
	rig.Eventually(s.t, func() error {
		var behind []string
		for name, successes := range s.progress {
			if successes.Load() < wanted[name] {
				behind = append(behind, name)
			}
		}
		for _, node := range s.nodes {
			require.True(s.t, node.Running() && node.agent.Running(), "the daemon or agent of %s has ended by itself", node.Name)
			if node.rightAnswers.Load() < 2*soakAsksASecond {
				behind = append(behind, "the clock of "+node.Name)
			}
		}
		if behind != nil {
			return fmt.Errorf("not recovered: %q", behind)
		}
		return nil
	})
	s.clocksWrong.set(false)
	for _, node := range s.nodes {
		node.unlisted.set(false)
		node.unsettled.set(false)
	}
	return time.Since(began)
}
