package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// soakMaintenance is the operator's planned work, for which some of the clients may be held still.
var soakMaintenance = []soakFault{
	{"rename", (*soak).rename, true},
	{"restore", (*soak).backUpAndRestore, false},
	{"switch off", (*soak).switchOff, true},
}

// switchOff leaves a host off until the key that it has registered is gone.
func (s *soak) switchOff(n *soakNode) func() {
	boot := n.crash(0)
	s.observeKey(n.registration(), false)
	boot()
	return s.awaitSound
}

// rename gives a voter a name that no node has had. The runs in hand end
// first, since one that has a task for the old name would wait for ever.
func (s *soak) rename(n *soakNode) func() {
	defer s.flowGate.shut()()
	oldName := n.nodeName
	n.nodeName = fmt.Sprintf("%s-%d", n.Name, s.age().Milliseconds())
	boot := s.stop(n)
	// Only whole words change, since the path of the mesh key may contain anything.
	word := regexp.MustCompile(" " + oldName + "( |$)")
	for _, node := range s.nodes {
		for i, line := range node.lines {
			node.lines[i] = word.ReplaceAllString(line, " "+n.nodeName+"$1")
		}
	}
	s.reloadInTurn(s.others(n), func(string) bool { return true })
	boot()
	awaitStatus(s.t, n.Node, "holds the state of node "+oldName)
	n.wipe()
	s.command("voters", "replace", oldName, n.nodeName)
	return s.awaitSound
}

// backUpAndRestore takes both stores back to a backup. Only the operator writes in between, so
// the restore must undo those writes and nothing else. The locks stay in use throughout.
func (s *soak) backUpAndRestore(n *soakNode) func() {
	defer s.flowGate.shut()()
	defer s.dataGate.shut()()
	s.accounts.settle()
	mark := func(value string) {
		for _, store := range soakStores {
			s.command("put", "--store", store, "restored", value)
		}
	}
	saved := s.age().String()
	file := filepath.Join(rig.Dir(s.t), "mesh.backup")
	mark(saved)
	eventuallyRun(s.t, n.Node, "backup", file)
	mark("after the backup")
	s.dawdle(2 * time.Second)
	eventuallyRun(s.t, s.anyOther(n).Node, "restore", file)
	s.changeLogsEmptied = true
	for _, store := range soakStores {
		require.Equal(s.t, saved+"\n", eventuallyRun(s.t, n.Node, "get", "--store", store, "restored"), store)
	}
	return s.awaitSound
}

// upgradeInTurn replaces the last release's daemon and agent on each host, in any order.
// Every client must succeed anew with each mixture of the releases.
func (s *soak) upgradeInTurn() {
	for _, i := range s.random.Perm(soakNodes) {
		node := s.nodes[i]
		s.t.Logf("%v: upgrade (%s)", s.age(), node.Name)
		boot := s.stop(node)
		node.Programs = ""
		boot()
		node.agent.Stop()
		node.launchAgent(s.t)
		s.awaitRecovery()
	}
	// The observer's connection ended with the old daemon.
	s.observer = s.nodes[soakSpared].Client()
	s.mesh.Await(func(view api.Peers) error {
		if slices.ContainsFunc(view.Peers, func(p api.Peer) bool { return p.Protocol != mesh.Protocol2 }) {
			return fmt.Errorf("the peers are %v", view.Peers)
		}
		return nil
	})
	s.awaitSound()
}
