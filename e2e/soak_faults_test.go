package e2e

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// soakFault injects a fault into a node or the whole LAN, and returns the function that ends it.
type soakFault struct {
	name  string
	cause func(s *soak, victim *soakNode) (repair func())
	// fatal faults are not for the spared node.
	fatal bool
}

var (
	soakProcessFaults = []soakFault{
		{"kill", func(_ *soak, n *soakNode) func() { return n.crash(0) }, true},
		{"wrong clock at boot", func(s *soak, n *soakNode) func() { return n.crash(s.step(24 * time.Hour)) }, true},
		{"stop", (*soak).stop, true},
		{"kill all but one", (*soak).killMost, true},
		{"kill agent", (*soak).killAgent, false},
		{"pause", (*soak).pause, false},
		{"kill the mesh's process", (*soak).killMeshProcess, true},
		{"freeze the mesh's process", (*soak).freezeMeshProcess, true},
	}
	soakOtherFaults = []soakFault{
		{"isolate", (*soak).isolate, false},
		{"split", (*soak).split, false},
		{"mute", (*soak).mute, false},
		{"deafen", (*soak).deafen, false},
		{"one-way link", (*soak).cutOneLink, false},
		{"full disk", (*soak).fillDisk, false},
		{"all disks full", (*soak).fillDisks, false},
		{"upstream jumps", (*soak).jumpUpstream, false},
		{"settime", (*soak).setTime, false},
	}
)

// soakFaults deals the faults from a shuffled deck, so that each comes as often as any other.
type soakFaults struct {
	*soak
	deck   []soakFault
	caused map[string]int
}

// round causes a fault, often with a second on top, and repairs them after up to two and a half leases.
func (f *soakFaults) round() {
	if len(f.deck) == 0 {
		f.deck = slices.Concat(soakProcessFaults, soakOtherFaults)
		if *soakOperatorOnly {
			f.deck = nil
		}
		f.deck = append(f.deck, soakOperatorFaults...)
		// A soak of one round has a fixed deck, so that go test always deals the same fault.
		if *soakLength > 0 {
			f.deck = append(f.deck, soakMaintenance...)
		}
		if *soakOnly != "" {
			f.deck = slices.DeleteFunc(f.deck, func(fault soakFault) bool { return fault.name != *soakOnly })
			require.NotEmpty(f.t, f.deck, "-soak.only names no fault that this soak deals")
		}
		f.random.Shuffle(len(f.deck), func(i, j int) { f.deck[i], f.deck[j] = f.deck[j], f.deck[i] })
	}
	faults := []soakFault{f.deck[0]}
	f.deck = f.deck[1:]
	onProcess := slices.ContainsFunc(soakProcessFaults, func(p soakFault) bool { return p.name == faults[0].name })
	if !onProcess && f.random.IntN(2) == 0 {
		faults = append(faults, soakProcessFaults[f.random.IntN(len(soakProcessFaults))])
	}
	for _, fault := range faults {
		victim := f.random.IntN(soakNodes)
		for fault.fatal && victim == soakSpared {
			victim = f.random.IntN(soakNodes)
		}
		f.t.Logf("%v: %s (n%d)", f.age(), fault.name, victim)
		f.caused[fault.name]++
		defer fault.cause(f.soak, f.nodes[victim])()
		time.Sleep(time.Duration(f.random.Int64N(int64(12*time.Second))) / time.Duration(len(faults)))
	}
}

// step returns an error of a clock, either way, of between half the limit and all of it.
func (s *soak) step(limit time.Duration) time.Duration {
	size := limit/2 + time.Duration(s.random.Int64N(int64(limit/2)))
	return size * time.Duration(1-2*s.random.IntN(2))
}

func (s *soak) others(nodes ...*soakNode) []*soakNode {
	return slices.DeleteFunc(slices.Clone(s.nodes), func(n *soakNode) bool { return slices.Contains(nodes, n) })
}

func (s *soak) anyOther(node *soakNode) *soakNode {
	return s.others(node)[s.random.IntN(soakNodes-1)]
}

func together(repairs ...func()) func() {
	return func() {
		for _, repair := range repairs {
			repair()
		}
	}
}

func (n *soakNode) crash(aheadAtBoot time.Duration) func() {
	n.away.set(true)
	n.Kill()
	return func() { n.boot(aheadAtBoot) }
}

func (s *soak) stop(n *soakNode) func() {
	n.away.set(true)
	if status := n.Stop(); status != 0 {
		s.t.Errorf("%s stopped with status %d", n.Name, status)
	}
	return func() { n.boot(0) }
}

func (s *soak) killMost(*soakNode) func() {
	var repairs []func()
	for _, n := range s.others(s.nodes[soakSpared]) {
		repairs = append(repairs, n.crash(0))
	}
	return together(repairs...)
}

func (s *soak) killAgent(n *soakNode) func() {
	n.agent.Kill()
	return func() { n.launchAgent(s.t) }
}

func (*soak) pause(n *soakNode) func() {
	n.away.set(true)
	n.Signal(syscall.SIGSTOP)
	return func() {
		n.Signal(syscall.SIGCONT)
		n.away.set(false)
	}
}

// killMeshProcess does not make the node away, since it must go on serving the right time.
func (s *soak) killMeshProcess(n *soakNode) func() {
	repair, _ := killMesh(s.t, n.Node, n.MeshPid())
	return repair
}

func (s *soak) freezeMeshProcess(n *soakNode) func() {
	repair, _ := freezeMesh(s.t, n.Node, n.MeshPid())
	return repair
}

// cut loses what the senders send to the receivers, with no error, by giving it a hardware address that nobody has.
func cut(senders, receivers []*soakNode) func() {
	var repairs []func()
	for _, from := range senders {
		var harm, repair string
		for _, to := range receivers {
			harm += fmt.Sprintf("ip neighbour replace %s dev eth0 lladdr 02:00:00:00:00:00\n", to.address)
			repair += fmt.Sprintf("ip neighbour delete %s dev eth0\n", to.address)
		}
		from.host.Shell(harm)
		repairs = append(repairs, func() { from.host.Shell(repair) })
	}
	return together(repairs...)
}

func (s *soak) partition(side ...*soakNode) func() {
	return together(cut(side, s.others(side...)), cut(s.others(side...), side))
}

func (s *soak) isolate(n *soakNode) func() { return s.partition(n) }
func (s *soak) split(n *soakNode) func()   { return s.partition(n, s.anyOther(n)) }
func (s *soak) mute(n *soakNode) func()    { return cut([]*soakNode{n}, s.others(n)) }
func (s *soak) deafen(n *soakNode) func()  { return cut(s.others(n), []*soakNode{n}) }

func (s *soak) cutOneLink(n *soakNode) func() {
	return cut([]*soakNode{n}, []*soakNode{s.anyOther(n)})
}

func (*soak) fillDisk(n *soakNode) func() {
	filler := n.StateDir + "/filler"
	n.host.Shell("LC_ALL=C cat /dev/zero 2>&1 >" + filler + " | grep -q 'No space left'")
	return func() { n.host.Shell("rm " + filler) }
}

func (s *soak) fillDisks(*soakNode) func() {
	var repairs []func()
	for _, n := range s.nodes {
		repairs = append(repairs, s.fillDisk(n))
	}
	return together(repairs...)
}

// soakStep bounds a step of the whole LAN's time. It is well below soakKeep, or a run could be forgotten unread.
const soakStep = 30 * time.Second

func (s *soak) restartUpstream(ahead time.Duration) {
	s.upstream.Kill()
	s.upstream.Configure(append(slices.Clip(soakUpstreamLines), fmt.Sprintf("clock software offset %f", ahead.Seconds()))...)
	s.upstream.Restart()
}

func (s *soak) jumpUpstream(*soakNode) func() {
	s.clocksWrong.set(true)
	s.restartUpstream(s.step(soakStep))
	return func() { s.restartUpstream(0) }
}

// setTime is refused until the LAN has given up its upstream.
func (s *soak) setTime(n *soakNode) func() {
	s.clocksWrong.set(true)
	s.upstream.Kill()
	shift := fmt.Sprintf("%+.0fs", s.step(soakStep).Seconds())
	rig.Eventually(s.t, func() error {
		time.Sleep(time.Second)
		return n.Timesync("settime", shift, "--step").Err()
	})
	return func() { s.restartUpstream(0) }
}
