package main

import (
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// cabled is a server at the far end of a veth pair.
type cabled struct {
	t     *trial
	pid   int
	cable rig.Cable
	mac   net.HardwareAddr
}

// farServer starts a server with some more lines. Once the cable is laid, ready waits for it.
type farServer func(t *trial, lines ...string) (pid int, ready func())

// overCable runs measure against a server of its own.
func overCable[R any](t *trial, start farServer, measure func(*cabled) R, lines ...string) (result R) {
	round := &trial{options: t.options, name: t.name}
	done := false
	round.run(func(t *trial) {
		c := &cabled{t: t}
		ready := func() {}
		c.cable = rig.LayCable(t, 1, func() { c.pid, ready = start(t, append(lines, "local stratum 3", "allow 10.0.0.0/8")...) })
		c.cable.FarIP("route add " + clientNet + " via " + rig.NearIPv4)
		// Without XDP, a veth uses NAPI only if it has GRO and its peer lacks TSO.
		t.must(rig.Run(t, rig.Peer(t, "ethtool", "-K", "near", "tso", "off")).Err())
		t.must(rig.Run(t, c.cable.Far(rig.Peer(t, "ethtool", "-K", "far", "gro", "on"))).Err())
		ready()
		_, shown, _ := strings.Cut(c.cable.FarIP("link show far"), "link/ether ")
		var err error
		c.mac, err = net.ParseMAC(strings.Fields(shown)[0])
		t.must(err)
		result = measure(c)
		done = true
	})
	if round.Failed() {
		t.Fatalf("a round failed")
	} else if !done {
		runtime.Goexit()
	}
	return result
}

// warmUp gives each end its core, and floods the server until it has answered each request several times.
func (c *cabled) warmUp(requests [][]byte) *flood {
	f := newFlood(c.t, c.mac, requests)
	separateCores(c.t, c.pid)
	answered := 0
	rig.Eventually(c.t, func() error {
		answered += f.run(c.t.length/4, math.Inf(1), func() {})
		if answered < 4*len(requests) {
			return fmt.Errorf("only %d valid answers", answered)
		}
		return nil
	})
	return f
}

// threadNAPI moves an interface's receiving into a kernel thread, and returns its pid.
func threadNAPI(t *trial, device string, there func(*exec.Cmd) *exec.Cmd) (pid int) {
	script := "mount -t sysfs sysfs /sys && echo 1 >/sys/class/net/" + device + "/threaded"
	t.must(rig.Run(t, there(exec.Command("unshare", "--mount", "sh", "-c", script))).Err())
	names, _ := filepath.Glob("/proc/[0-9]*/comm")
	for _, path := range names {
		if name, _ := os.ReadFile(path); strings.HasPrefix(string(name), "napi/"+device+"-") {
			found, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pid = max(pid, found) // an earlier round's may not have ended yet
		}
	}
	if pid == 0 {
		t.Skipf("needs to see the kernel's threads, which a container hides")
	}
	return pid
}

func startOursOnCable(t *trial, lines ...string) (int, func()) {
	d := rig.StartDaemon(t, append(lines, "xdp far")...)
	return d.Pid(), func() {
		rig.Eventually(t, func() error {
			if status := d.Status(); len(status.Server.XDP) == 0 {
				return fmt.Errorf("not on AF_XDP: %v", status.Warnings)
			}
			return nil
		})
	}
}

func startChronydOnCable(t *trial, lines ...string) (int, func()) {
	return rig.StartChronyd(t, append(lines, "bindaddress 0.0.0.0", "port 123")...).Pid(), func() {}
}

// saturate gives each end a NAPI thread, for the work that a card's interrupts
// would do, and counts the far one as the server's.
func (c *cabled) saturate(f *flood) turn {
	napi := threadNAPI(c.t, "far", c.cable.Far)
	pin(c.t, napi, serverCore)
	pin(c.t, threadNAPI(c.t, "near", func(cmd *exec.Cmd) *exec.Cmd { return cmd }), loadCore)
	used := func() time.Duration { return rig.CPUTime(c.t, c.pid) + rig.CPUTime(c.t, napi) }
	before := used()
	valid := f.run(c.t.length, math.Inf(1), func() {})
	return turn{served{valid: valid, elapsed: c.t.length}, used() - before}
}

// onCables runs measure against both servers, in turns.
func onCables[R any](t *trial, measure func(*cabled) R, lines ...string) func(figure, func(R) float64) figure {
	return compareWithChronyd(t,
		func() R { return overCable(t, startOursOnCable, measure, lines...) },
		func() R { return overCable(t, startChronydOnCable, measure, lines...) })
}
