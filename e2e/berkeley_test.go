package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

var lanSpan = flag.Duration("lan.span", 0, "measure real meshes for this long")

// lanClocks reads the software clocks of a mesh against this machine's, which
// they all run off, so it need not take the master's word for their spread.
type lanClocks struct {
	t      *testing.T
	mesh   *rig.Mesh
	clocks map[*rig.Process]*client.Clock
}

func watchLAN(t *testing.T, m *rig.Mesh) *lanClocks {
	return &lanClocks{t, m, map[*rig.Process]*client.Clock{}}
}

// leads returns how far ahead each running node's clock is, in order, if all keep the given reference.
func (l *lanClocks) leads(reference api.Reference) (leads []time.Duration, err error) {
	var fixes []api.Fix
	for _, node := range l.mesh.Nodes {
		if !node.Running() {
			continue
		}
		if l.clocks[node.Process] == nil {
			l.clocks[node.Process] = client.OpenClock(l.t.Context(), node.Socket)
			l.t.Cleanup(l.clocks[node.Process].Close)
		}
		fix, err := l.clocks[node.Process].Fix()
		if err != nil || !fix.Synchronized || fix.Reference != reference {
			return nil, fmt.Errorf("%s keeps %q, not %q: %v %v", node.Name, fix.Reference, reference, fix.Why, err) //nolint:errorlint // It may be nil.
		}
		fixes = append(fixes, fix)
	}
	now := time.Now()
	for _, fix := range fixes {
		leads = append(leads, fix.LeadAt(now))
	}
	slices.Sort(leads)
	return leads, nil
}

// await waits until all clocks keep the LAN's time within spread of each other, and returns their lead.
func (l *lanClocks) await(spread time.Duration) (lead time.Duration) {
	l.t.Helper()
	rig.Eventually(l.t, func() error {
		leads, err := l.leads(api.ReferenceLAN)
		if err != nil {
			return err
		}
		lead = leads[0]
		if leads[len(leads)-1]-lead > spread {
			return fmt.Errorf("the clocks lead by %v", leads)
		}
		return nil
	})
	return lead
}

// awaitLead waits until all clocks are within some distance of a lead.
func (l *lanClocks) awaitLead(reference api.Reference, lead, within time.Duration) {
	l.t.Helper()
	rig.Eventually(l.t, func() error {
		leads, err := l.leads(reference)
		if err == nil && (leads[0] < lead-within || leads[len(leads)-1] > lead+within) {
			return fmt.Errorf("the clocks lead by %v, not %v", leads, lead)
		}
		return err
	})
}

// worst watches for a while, and returns the largest spread.
func (l *lanClocks) worst(span time.Duration) (worst time.Duration) {
	l.t.Helper()
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		leads, err := l.leads(api.ReferenceLAN)
		require.NoError(l.t, err)
		worst = max(worst, leads[len(leads)-1]-leads[0])
	}
	return worst
}

func clockSteps(m *rig.Mesh) (steps []int) {
	for _, node := range m.Nodes {
		steps = append(steps, strings.Count(node.Output(), "stepped the clock"))
	}
	return steps
}

func awaitWarning(t *testing.T, node *rig.Node, text string) {
	t.Helper()
	rig.Eventually(t, func() error {
		if warnings := node.Status().Warnings; !strings.Contains(fmt.Sprint(warnings), text) {
			return fmt.Errorf("the warnings are %v", warnings)
		}
		return nil
	})
}

// fiveClocks are up to 100 ppm off, and the master's is a day wrong. The others' mean is +0.1 s.
var fiveClocks = []string{"offset 0.5 ppm 100", "offset -0.3 ppm -100", "offset 0.2 ppm 40", "offset 0 ppm -60", "offset 86400 ppm 80"}

func startClocks(t *testing.T, clocks []string, lines ...string) *rig.Mesh {
	m := rig.NewMesh(t, len(clocks))
	for i, clock := range clocks {
		m.Start(i, append([]string{"clock software " + clock}, lines...)...)
	}
	return m
}

func TestBerkeleyAveragesFiveClocksAndNoneStepsAtAFailover(t *testing.T) {
	t.Parallel()
	m := startClocks(t, fiveClocks)
	serves := rig.FreeAddr(t)
	m.Nodes[0].Reload(m.Nodes[0].Lines("clock software "+fiveClocks[0], "listen "+serves)...)
	lan := watchLAN(t, m)
	lead := lan.await(100 * time.Microsecond)
	require.InDelta(t, 0.1, lead.Seconds(), 0.1, "the clock that is a day wrong has no say")

	m.AwaitMaster("n4")
	status := m.Nodes[0].Status()
	require.NotNil(t, status.Spread)
	require.Nil(t, status.Bound)
	require.Contains(t, m.Nodes[0].Timesync("status").Stdout, "LAN's common time")
	var asked struct{ Offset api.Duration }
	m.Nodes[1].JSON(&asked, "query", serves)
	require.InDelta(t, lead.Seconds(), asked.Offset.Std().Seconds(), 0.02, "an NTP client gets the common time")

	steps := clockSteps(m)
	m.Nodes[4].Kill()
	m.AwaitMaster("n3")
	rig.Eventually(t, func() error {
		if source := m.Nodes[0].Status().Source; source != "n3" {
			return fmt.Errorf("n0 follows %s", source)
		}
		return nil
	})
	require.InDelta(t, lead.Seconds(), lan.await(100*time.Microsecond).Seconds(), 0.005)
	require.Equal(t, steps, clockSteps(m))

	var offsets api.Offsets
	m.Nodes[0].JSON(&offsets, "offsets")
	require.Equal(t, "n3", offsets.Master)
	require.Equal(t, "out of reach", offsets.Peers[4].Note)
	require.Contains(t, m.Nodes[0].Timesync("offsets").Stdout, "as n3 measures")
}

func TestBerkeleyHandsOutNoDateFrom1970UntilItIsSet(t *testing.T) {
	t.Parallel()
	epoch := fmt.Sprintf("offset %d", -time.Now().Unix()-5) // so NTP's timestamps wrap, too
	m := startClocks(t, []string{epoch, epoch, epoch})
	for _, node := range m.Nodes {
		rig.Eventually(t, func() error {
			if status := node.Status(); status.Synchronized || !strings.Contains(status.Why.String(), "timesync settime") {
				return fmt.Errorf("%s says %+v", node.Name, status)
			}
			return nil
		})
	}
	// A request that meets the first election is told only that the master has changed.
	m.AwaitMaster("n2")
	require.Contains(t, m.Nodes[0].Timesync("settime", "+3m").Stderr, "give a date")
	require.Equal(t, 2, m.Nodes[0].Timesync("settime", "noon").Status)

	lan := watchLAN(t, m)
	require.NoError(t, m.Nodes[0].Timesync("settime", time.Now().Add(time.Hour).Format(time.RFC3339Nano)).Err())
	lead := lan.await(time.Millisecond)
	require.InDelta(t, 3600, lead.Seconds(), 10)

	steps := clockSteps(m)
	var set api.TimeSet
	m.Nodes[1].JSON(&set, "settime", "-100ms")
	require.InDelta(t, 1.2, set.Takes.Std().Seconds(), 0.1)
	lan.awaitLead(api.ReferenceLAN, lead-100*time.Millisecond, 5*time.Millisecond)
	require.Equal(t, steps, clockSteps(m))

	require.NoError(t, m.Nodes[2].Timesync("settime", "-3m", "--step").Err())
	lan.awaitLead(api.ReferenceLAN, lead-3*time.Minute, 200*time.Millisecond)
}

func TestBerkeleyFollowsTheMembersWhoseUTCAgrees(t *testing.T) {
	t.Parallel()
	server := func(ahead time.Duration) string { return "server " + rig.StartMock(t, ahead, nil).Addr }
	m := rig.NewMesh(t, 5)
	liar := server(30 * time.Second)
	m.Start(0, "clock software offset 100", server(0))
	m.Start(1, "clock software offset -100", server(0))
	m.Nodes[1].AwaitSync()
	// Two relay the liar, which would tie the vote if each of them counted.
	m.Start(2, "makestep 1 -1", liar)
	m.Start(3, "makestep 1 -1", liar)
	m.Start(4, "makestep 1 -1", "clock software offset 5000")
	watchLAN(t, m).awaitLead(api.ReferenceUTC, 0, 20*time.Millisecond)

	rig.Eventually(t, func() error {
		var listed api.Sources
		m.Nodes[4].JSON(&listed, "sources")
		states := map[api.SourceState][]string{}
		for _, source := range listed.Sources {
			states[source.State] = append(states[source.State], source.Name)
		}
		if len(listed.Sources) != 4 || len(states[api.SourceFalseticker]) != 1 || len(states[api.SourceWatched]) != 1 {
			return fmt.Errorf("the sources are %v", states)
		}
		return nil
	})
	status := m.Nodes[4].Status()
	require.EqualValues(t, 4, status.Stratum, "one below the members that have servers")
	require.NotNil(t, status.Bound)
	refused := m.Nodes[4].Timesync("settime", "+3m")
	require.Equal(t, 1, refused.Status)
	require.Contains(t, refused.Stderr, "has UTC")
}

func TestBerkeleyHoldsTogetherWhenUpstreamIsLostAndKeysAreRotated(t *testing.T) {
	t.Parallel()
	upstream := rig.FreeAddr(t)
	rig.StartDaemon(t, "local stratum 3", "listen "+upstream, "clock software offset 7")
	m := rig.NewMesh(t, 3)
	lines := [][]string{{"server " + upstream + " trust"}, {"clock software ppm 50"}, {"clock software ppm -50"}}
	for i := range lines {
		m.Start(i, lines[i]...)
	}
	lan := watchLAN(t, m)
	lan.awaitLead(api.ReferenceUTC, 7*time.Second, 5*time.Millisecond)

	old := strings.TrimPrefix(m.KeyLine, "meshkey ")
	fresh := rig.MeshKey(t)
	for round, keys := range []string{old + " " + fresh, fresh + " " + old, fresh} {
		m.KeyLine = "meshkey " + keys
		for i, node := range m.Nodes {
			node.Reload(node.Lines(lines[i]...)...)
			rig.Eventually(t, func() error {
				if strings.Count(node.Output(), "reloaded") <= round {
					return fmt.Errorf("%s has not reloaded", node.Name)
				}
				return nil
			})
		}
	}
	samples := func() uint64 {
		var listed api.Sources
		m.Nodes[1].JSON(&listed, "sources")
		return listed.Sources[0].Samples
	}
	before := samples()
	rig.Eventually(t, func() error {
		if samples() < before+2 {
			return fmt.Errorf("n0 gives n1 no samples under the new key")
		}
		return m.Nodes[1].Timesync("offsets", "--rbs").Err()
	})

	steps := clockSteps(m)
	m.Nodes[0].Reload(m.Nodes[0].Lines()...)
	require.InDelta(t, 7, lan.await(time.Millisecond).Seconds(), 0.01)
	require.Equal(t, steps, clockSteps(m))
}

func TestBerkeleyNamesABlockedPortAndAWildOscillator(t *testing.T) {
	t.Parallel()
	m := rig.NewMesh(t, 4)
	own, err := net.ResolveUDPAddr("udp", meshAddress(m.NodeLines[0]))
	require.NoError(t, err)
	squatter, err := net.ListenUDP("udp", &net.UDPAddr{IP: own.IP, Port: own.Port + 1})
	require.NoError(t, err)
	defer squatter.Close()
	for i, line := range []string{"", "clock software ppm 900", "", ""} {
		m.Start(i, line, "berkeley interval 0.25")
	}
	awaitWarning(t, m.Nodes[0], "the other nodes cannot read this clock")
	awaitWarning(t, m.Nodes[2], "n0 does not answer the master's clock probes")
	awaitWarning(t, m.Nodes[2], "the clock of n1 drifts by +")
	require.False(t, m.Nodes[0].Status().Synchronized)

	require.NoError(t, squatter.Close())
	watchLAN(t, m).await(time.Millisecond)
}

func TestLocalIsServedWhileTheMeshPortIsTaken(t *testing.T) {
	t.Parallel()
	m := rig.NewMesh(t, 1)
	squatter, err := net.ListenPacket("udp", meshAddress(m.NodeLines[0]))
	require.NoError(t, err)
	defer squatter.Close()
	undated := rig.StartDaemon(t, slices.Concat(m.NodeLines, []string{"name n0", m.KeyLine, "local", "clock software offset -1000000000"})...)
	node := m.Start(0, "local stratum 7")
	status := node.AwaitSync()
	require.Equal(t, api.ReferenceLocal, status.Reference)
	require.EqualValues(t, 7, status.Stratum)
	awaitWarning(t, node, "the mesh is not running")
	require.False(t, undated.Status().Synchronized, "a clock that does not know the date is not served")
	undated.Kill()

	require.NoError(t, squatter.Close())
	node.Reload(node.Lines("local stratum 7")...) // which tries again at once
	watchLAN(t, m).await(time.Millisecond)
}

// bridged starts a daemon in a network namespace of its own, with a veth to the bridge.
func bridged(t *testing.T, m *rig.Mesh, i int, addr string, lines ...string) {
	host := rig.PlugHost(t, fmt.Sprintf("v%d", i), addr)
	name := fmt.Sprintf("n%d", i)
	daemon := rig.StartDaemonUnder(t, host.Enter(), slices.Concat(m.NodeLines, []string{"name " + name, m.KeyLine}, lines)...)
	m.Nodes = append(m.Nodes, &rig.Node{Daemon: daemon, Name: name})
}

func TestBerkeleySteersByReferenceBroadcastsOnABridge(t *testing.T) {
	for family, form := range map[string][2]string{"IPv4": {"10.77.0.%d", "/24"}, "IPv6": {"fd77::%d", "/64 nodad"}} {
		t.Run(family, func(t *testing.T) {
			t.Parallel()
			rig.OwnNetwork(t)
			rig.IP(t, "link add br0 type bridge", "link set br0 up")
			m := rig.NewMesh(t, 0)
			for i := range 4 {
				m.NodeLines = append(m.NodeLines, fmt.Sprintf("node n%d %s", i, net.JoinHostPort(fmt.Sprintf(form[0], i+1), "12300")))
			}
			for i := range 4 {
				bridged(t, m, i, fmt.Sprintf(form[0], i+1)+form[1], "clock software "+fiveClocks[i], "berkeley rbs interval 0.5")
			}
			lan := watchLAN(t, m)
			awaitMethods := func(want string) {
				rig.Eventually(t, func() error {
					var offsets api.Offsets
					err := json.Unmarshal([]byte(m.Nodes[0].Timesync("offsets", "--json").Stdout), &offsets)
					var methods []string
					for _, peer := range offsets.Peers {
						methods = append(methods, peer.Method)
					}
					if err == nil && strings.Join(methods, " ") != want {
						return fmt.Errorf("the methods are %v", methods)
					}
					return err
				})
				lan.await(100 * time.Microsecond)
			}
			awaitMethods("rbs rbs rbs self")
			require.Contains(t, m.Nodes[1].Timesync("offsets", "--rbs").Stdout, "rbs")
			if *lanSpan > 0 {
				time.Sleep(5 * time.Second)
				t.Logf("worst spread by beacons: %v", lan.worst(*lanSpan))
			}

			// A switch port that passes no multicast.
			rig.IP(t, "link set br0 type bridge mcast_snooping 0", "link set v1 type bridge_slave mcast_flood off")
			awaitMethods("rbs probes rbs self")
			awaitWarning(t, m.Nodes[0], "n1 shares no beacons")
		})
	}
}
