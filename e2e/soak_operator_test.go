package e2e

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// soakOperatorFaults are what people do to a mesh. The operator tells the truth and follows
// the advice in the status, so none of them may cost a commit, and the soak's checks stay exact.
// Each leaves all daemons running, so that a fault of a process can come on top.
var soakOperatorFaults = []soakFault{
	{"replace with an empty host", (*soak).replaceHost, true},
	{"roll back", (*soak).rollBack, true},
	{"damage", (*soak).damage, true},
	{"clone", (*soak).clone, true},
	{"take a vote away", (*soak).takeVote, false},
	{"remove and add a node", (*soak).removeNode, false},
	{"boot in any order", (*soak).bootInAnyOrder, false},
	{"new hosts boot first", (*soak).newHostsBootFirst, false},
	{"recover", (*soak).recoverFromSurvivor, false},
}

// soakOutsiders are the nodes that the store east does not live on.
var soakOutsiders = []int{0, 4}

func (n *soakNode) meshDir() string { return meshState(n.Node) }

// whileOff stops a daemon by kill -9, runs a script on its host, and starts it again.
func (n *soakNode) whileOff(script string) {
	boot := n.crash(0)
	n.host.Shell(script)
	boot()
}

func (n *soakNode) wipe() { n.whileOff("rm -r " + n.meshDir()) }

func (s *soak) dawdle(limit time.Duration) { time.Sleep(time.Duration(s.random.Int64N(int64(limit)))) }

// command repeats a command on the spared node until it succeeds.
func (s *soak) command(args ...string) {
	rig.Eventually(s.t, func() error { return s.nodes[soakSpared].Timesync(args...).Err() })
}

// awaitSound waits until there is one mesh, in which every node votes and has its copies, and none sees a risk.
func (s *soak) awaitSound() {
	rig.Eventually(s.t, func() error {
		coordinators := map[string]bool{}
		for i, node := range s.nodes {
			view, err := node.Peers()
			if err != nil {
				return err
			}
			if len(view.Warnings) > 0 || slices.ContainsFunc(view.Peers, func(p api.Peer) bool { return !p.Voter }) {
				return fmt.Errorf("%s sees %+v", node.Name, view)
			}
			coordinators[view.Coordinator] = true
			stores := soakStores
			if slices.Contains(soakOutsiders, i) {
				stores = stores[:1]
			}
			for _, store := range stores {
				if err := node.Timesync("get", "--stale", "--store", store, "--prefix", "none").Err(); err != nil {
					return err
				}
			}
		}
		if len(coordinators) != 1 {
			return fmt.Errorf("the coordinators are %v", coordinators)
		}
		return nil
	})
}

// giveVotes returns the repair that makes these nodes voters again.
func (s *soak) giveVotes(nodes ...*soakNode) func() {
	return func() {
		for _, node := range nodes {
			s.command("voters", "add", node.nodeName)
		}
		s.awaitSound()
	}
}

// rejoin returns the repair for nodes that cannot use their state. Each must say so first.
func (s *soak) rejoin(risk api.Risk, nodes ...*soakNode) func() {
	return func() {
		for _, node := range nodes {
			awaitRisk(s.t, node.Node, risk)
			node.wipe()
		}
	}
}

func (s *soak) replaceHost(n *soakNode) func() {
	n.wipe()
	return s.awaitSound
}

// rollBack restores an image of the disk that is some seconds old.
func (s *soak) rollBack(n *soakNode) func() {
	image := n.Dir + "/image"
	n.whileOff(fmt.Sprintf("cp -a %s %s", n.meshDir(), image))
	s.dawdle(10 * time.Second)
	n.whileOff(fmt.Sprintf("rm -r %s; mv %s %[1]s", n.meshDir(), image))
	return s.awaitSound
}

func (s *soak) damage(n *soakNode) func() {
	harms := []string{
		`truncate -s 512 "$(ls log-* | tail -1)"`,
		`rm "$(ls log-* | tail -1)"`,
		`printf 'spoilt' | dd of="$(ls log-* | head -1)" bs=1 seek=600 conv=notrunc`,
		`rm snapshot-mesh-*`,
		`truncate -s -1 snapshot-store%20main-*`,
	}
	harm := harms[s.random.IntN(len(harms))]
	s.t.Logf("%v: %s", s.age(), harm)
	boot := s.stop(n)
	n.host.Shell(fmt.Sprintf("cd %s; %s; sha256sum * >%s/sums", n.meshDir(), harm, n.Dir))
	boot()
	untouched := func() { n.host.Shell(fmt.Sprintf("cd %s; sha256sum * | cmp - %s/sums", n.meshDir(), n.Dir)) }
	return together(untouched, s.rejoin(api.RiskDamagedState, n), s.awaitSound)
}

// clone gives a node the disk of another.
func (s *soak) clone(n *soakNode) func() {
	originals := s.others(n, s.nodes[soakSpared])
	original := originals[s.random.IntN(len(originals))]
	image := n.Dir + "/image"
	original.whileOff(fmt.Sprintf("cp -a %s %s", original.meshDir(), image))
	n.whileOff(fmt.Sprintf("rm -r %s; mv %s %[1]s", n.meshDir(), image))
	return together(s.rejoin(api.RiskMissingVoter, n), s.awaitSound)
}

func (s *soak) takeVote(n *soakNode) func() {
	s.command("voters", "remove", n.nodeName)
	return s.giveVotes(n)
}

// reloadInTurn gives the nodes new lines, host by host, in any order.
func (s *soak) reloadInTurn(nodes []*soakNode, keep func(line string) bool) {
	for _, i := range s.random.Perm(len(nodes)) {
		lines := slices.DeleteFunc(slices.Clone(nodes[i].lines), func(line string) bool { return !keep(line) })
		nodes[i].Reload(lines...)
		s.dawdle(time.Second)
	}
}

// removeNode takes a node out of the mesh as the docs say, and adds a new host under its name.
func (s *soak) removeNode(*soakNode) func() {
	n := s.nodes[soakOutsiders[s.random.IntN(len(soakOutsiders))]]
	s.command("voters", "remove", n.nodeName)
	n.unlisted.set(true)
	boot := s.stop(n)
	s.reloadInTurn(s.others(n), func(line string) bool { return !strings.HasPrefix(line, "node "+n.nodeName+" ") })
	n.host.Shell("rm -r " + n.meshDir())
	boot()
	s.reloadInTurn(s.others(n), func(string) bool { return true })
	return s.giveVotes(n)
}

func (s *soak) bootInAnyOrder(*soakNode) func() {
	nodes := s.others(s.nodes[soakSpared])
	for _, node := range nodes {
		node.crash(0)
	}
	for _, i := range s.random.Perm(len(nodes)) {
		s.dawdle(4 * time.Second)
		nodes[i].boot(0)
	}
	return s.awaitSound
}

// newHostsBootFirst has two empty hosts start while no voter is in their reach. They must found nothing.
func (s *soak) newHostsBootFirst(*soakNode) func() {
	spared := s.nodes[soakSpared]
	hosts := []*soakNode{s.nodes[soakOutsiders[0]], s.nodes[soakOutsiders[1]]}
	for _, node := range hosts {
		s.command("voters", "remove", node.nodeName)
	}
	for _, node := range s.others(spared) {
		node.crash(0)
	}
	heal := s.isolate(spared)
	for _, node := range hosts {
		node.wipe()
	}
	time.Sleep(5 * time.Second)
	assert.Equal(s.t, 69, hosts[0].Timesync("put", "k", "1").Status)
	heal()
	for _, node := range s.others(spared, hosts[0], hosts[1]) {
		node.boot(0)
	}
	return s.giveVotes(hosts...)
}

// recoverFromSurvivor loses all hosts but one. The first two go early, so that every later
// commit needs the survivor. It thus has them all, and its recovery may lose none.
func (s *soak) recoverFromSurvivor(*soakNode) func() {
	lost := s.others(s.nodes[soakSpared])
	lost[0].crash(0)
	lost[1].crash(0)
	s.command("put", "survivor", "1")
	s.command("put", "--store", "east", "survivor", "1")
	s.dawdle(2 * time.Second)
	lost[2].crash(0)
	lost[3].crash(0)
	s.command("recover", "--yes")
	s.changeLogsEmptied = true
	// They come back after all, and must not displace the new mesh.
	for _, i := range s.random.Perm(len(lost)) {
		lost[i].boot(0)
		awaitRisk(s.t, lost[i].Node, api.RiskOtherMesh)
	}
	return together(s.rejoin(api.RiskOtherMesh, lost...), s.giveVotes(lost...))
}
