package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh/meshkey"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

func meshAddress(nodeLine string) string { return strings.Fields(nodeLine)[2] }

func TestMeshReplacesAKilledOrFrozenMaster(t *testing.T) {
	for _, election := range []string{"bully", "ring"} {
		t.Run(election, func(t *testing.T) {
			t.Parallel()
			m := rig.StartMesh(t, 4, "election "+election)
			m.Nodes[3].Kill()
			m.AwaitMaster("n2")
			require.Contains(t, m.Nodes[0].Timesync("peers").Stdout, "n3 is down")

			m.Nodes[2].Signal(syscall.SIGSTOP)
			m.Nodes[1].AwaitOutput("n2 is down: it fell silent")
			m.Nodes[0].AwaitOutput("n2 is no longer the master")
			m.Nodes[2].Signal(syscall.SIGCONT)
			m.Nodes[3].Restart()

			rig.Eventually(t, func() error {
				result := m.Nodes[0].Timesync("elect", "--json")
				var held api.Election
				if err := json.Unmarshal([]byte(result.Stdout), &held); err != nil {
					return err
				}
				if held.Master != "n3" || held.Algorithm != election || len(held.Messages) < 7 {
					return fmt.Errorf("the election went: %+v", held)
				}
				return nil
			})
			m.AwaitMaster("n3")
		})
	}
}

func TestMeshOrdersEventsWhateverTheClocksSay(t *testing.T) {
	t.Parallel()
	m := rig.NewMesh(t, 3)
	m.Start(0, "clock software offset 400000000")
	m.Start(1, "clock software offset -1700000000")
	m.AwaitMaster("n1")
	m.Start(2)
	m.AwaitMaster("n2")

	var history api.Events
	m.Nodes[0].JSON(&history, "events")
	place := func(node, text string) int {
		i := slices.IndexFunc(history.Events, func(e api.Event) bool { return e.Node == node && strings.HasPrefix(e.Text, text) })
		require.GreaterOrEqual(t, i, 0, "no %q at %s in %+v", text, node, history)
		return i
	}
	cause := place("n0", "started")
	effect := place("n1", "n0 is up")
	require.Less(t, cause, effect)
	require.True(t, history.Events[cause].Time.After(history.Events[effect].Time), "the clocks should disagree with the order")
	require.Less(t, place("n2", "the master is n2"), place("n0", "the master is n2"))
}

func TestMeshGrowsAndChangesItsKeyHostByHost(t *testing.T) {
	t.Parallel()
	m := rig.StartMesh(t, 2)
	m.Grow()
	m.Start(2)
	m.AwaitMaster("n2")
	m.Nodes[0].AwaitOutput("n2 has other node lines than n0")

	oldKey := strings.Fields(m.KeyLine)[1]
	newKey := rig.Dir(t) + "/new.key"
	require.NoError(t, m.Nodes[0].Timesync("keygen", newKey).Err())
	key, err := meshkey.Load(newKey)
	require.NoError(t, err)
	for _, keys := range [][]string{{newKey, oldKey}, {newKey}} {
		m.KeyLine = "meshkey " + strings.Join(keys, " ")
		for i, node := range m.Nodes {
			node.Reload(node.Lines()...)
			m.Await(func(view api.Peers) error {
				if got := view.Peers[i].Keys; len(got) != len(keys) || got[0] != key.String() {
					return fmt.Errorf("%s has the keys %v", node.Name, got)
				}
				return nil
			})
		}
	}
	for _, node := range m.Nodes {
		// A call that began before the old key was dropped may yet be refused, but no link ends for its key.
		require.NotRegexp(t, "is down: .*key", node.Output())
		require.NotContains(t, node.Timesync("peers").Stdout, "node lines differ")
	}
	m.Nodes[0].Kill()
	m.Nodes[0].Restart()
	m.AwaitMaster("n2")
}

func TestMeshRefusesAWrongKey(t *testing.T) {
	t.Parallel()
	m := rig.NewMesh(t, 2)
	m.Start(0)
	m.KeyLine = "meshkey " + rig.MeshKey(t)
	m.Start(1)
	for i, node := range m.Nodes {
		node.AwaitOutput(fmt.Sprintf("no link to n%d at %s: wrong mesh key", 1-i, meshAddress(m.NodeLines[1-i])))
	}
}

func TestMeshRefusesAClone(t *testing.T) {
	t.Parallel()
	m := rig.StartMesh(t, 2)
	elsewhere := rig.FreeAddr(t)
	clone := rig.StartDaemon(t, m.NodeLines[0], "node n1 "+elsewhere, "name n1", m.KeyLine)
	refusal := fmt.Sprintf("n0 knows n1 at %s, and another claims that name at %s", meshAddress(m.NodeLines[1]), elsewhere)
	clone.AwaitOutput(refusal)
	m.Nodes[0].AwaitOutput(refusal)
	m.AwaitMaster("n1")
}

func TestMeshFaultLeavesTimeServiceRunning(t *testing.T) {
	t.Parallel()
	m := rig.NewMesh(t, 1)
	squatter, err := net.ListenPacket("udp", meshAddress(m.NodeLines[0]))
	require.NoError(t, err)
	server := rig.FreeAddr(t)
	upstream := rig.FreeAddr(t)
	rig.StartDaemon(t, "local", "listen "+upstream)
	node := m.Start(0, "local", "listen "+server)
	node.AwaitOutput("the mesh has failed")
	require.Contains(t, node.Timesync("status").Stdout, "the mesh is not running, and there is no other source of time")
	node.Reload(node.Lines("server "+upstream, "listen "+server)...)
	node.AwaitSync()
	require.NoError(t, node.Timesync("query", server).Err())
	require.Contains(t, node.Timesync("status").Stdout, "address already in use")
	require.Equal(t, 69, node.Timesync("peers").Status)

	require.NoError(t, squatter.Close())
	m.AwaitMaster("n0")

	node.Reload("local")
	rig.Eventually(t, func() error {
		if result := node.Timesync("peers"); !strings.Contains(result.Stderr, "no node lines") {
			return errors.New("the mesh is still running")
		}
		return nil
	})
	require.Zero(t, node.Stop())
}

func TestMeshElectsWithoutAUsableDisk(t *testing.T) {
	t.Parallel()
	m := rig.StartMesh(t, 2)
	node := m.Nodes[0]
	node.Kill()
	folder := node.StateDir + "/mesh"
	require.NoError(t, os.Rename(folder, folder+".aside"))
	require.NoError(t, os.WriteFile(folder, nil, 0o600))
	node.Restart()
	m.AwaitMaster("n1")
	awaitReduced := func(want bool) {
		rig.Eventually(t, func() error {
			view, err := node.Peers()
			if err == nil && strings.Contains(fmt.Sprint(view.Warnings), "has no locks or data") != want {
				err = fmt.Errorf("the warnings are %v", view.Warnings)
			}
			return err
		})
	}
	awaitReduced(true)

	require.NoError(t, os.Remove(folder))
	require.NoError(t, os.Rename(folder+".aside", folder))
	node.Reload(node.Lines()...)
	awaitReduced(false)
}

func TestKeygenNeverOverwrites(t *testing.T) {
	t.Parallel()
	path := rig.MeshKey(t)
	before, err := os.ReadFile(path)
	require.NoError(t, err)
	result := rig.Run(t, exec.Command(rig.Program(t, "timesync"), "keygen", path))
	require.Equal(t, 1, result.Status)
	require.Contains(t, result.Stderr, "never overwritten")
	after, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, before, after)
}
