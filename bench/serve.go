package main

import (
	"fmt"
	"net/netip"
	"os/exec"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// fullWindow keeps a server busy, yet fits in a default receive buffer.
const fullWindow = 3 * burst

// timeServer is a running NTP server of the system's time.
type timeServer struct {
	addr netip.AddrPort
	pid  int
}

// Servers listen on every address unless told otherwise, and so do these in the headline
// figures. Listening on one is cheaper, as an answer then need not name its source.
const everyAddress, oneAddress = "0.0.0.0", "127.0.0.1"

// startTimeServers starts both servers with their default settings, which include a table of
// clients.
func startTimeServers(t *trial, listen string) (ours, theirs timeServer) {
	return startOurs(t, listen), startTheirs(t, listen)
}

func startTheirs(t *trial, listen string, lines ...string) timeServer {
	chronyd := rig.StartChronyd(t, append(lines, "bindaddress "+listen, "local stratum 3")...)
	return timeServer{netip.MustParseAddrPort(chronyd.Addr), chronyd.Pid()}
}

func startOurs(t *trial, listen string, lines ...string) timeServer {
	addr := netip.MustParseAddrPort(rig.FreeAddr(t))
	daemon := rig.StartDaemon(t, append(lines, fmt.Sprintf("listen %s:%d", listen, addr.Port()), "allow 127.0.0.0/8", "local stratum 3")...)
	daemon.AwaitSync()
	return timeServer{addr, daemon.Pid()}
}

// The load gets one core, and the server another.
const loadCore, serverCore = 0, 1

// separateCores moves the servers to one core, and the calling goroutine to the other. Real
// clients do not share the server's core, and one that does changes the cost of waking the
// server up to fourfold.
func separateCores(t *trial, servers ...int) {
	if runtime.NumCPU() < 2 {
		t.Skipf("needs two cores")
	}
	for _, pid := range servers {
		t.must(rig.Run(t, exec.Command("taskset", "-a", "-p", "-c", strconv.Itoa(serverCore), strconv.Itoa(pid))).Err())
	}
	runtime.LockOSThread() // for good, so that the pinned thread ends with the goroutine
	pin(t, 0, loadCore)
}

func pin(t *trial, thread, core int) {
	var set unix.CPUSet
	set.Set(core)
	t.must(unix.SchedSetaffinity(thread, &set))
}

func recordChronydVersion(t *trial) { t.recordVersion("chronyd", rig.Peer(t, "chronyd", "--version")) }

// turn is one server's result under one load.
type turn struct {
	served
	cpu time.Duration
}

func perCPU(r turn) float64 { return float64(r.valid) / r.cpu.Seconds() }

func perSecond(r turn) float64 { return float64(r.valid) / r.elapsed.Seconds() }

func invalid(r turn) float64 { return float64(r.invalid) }

func latenessAt(q float64) func(turn) float64 {
	return func(r turn) float64 { return quantile(r.lateness, q) }
}

// compareWithChronyd runs both sides in turns. It returns a function that records the medians
// of a quantity.
func compareWithChronyd[R any](t *trial, ours, theirs func() R) func(figure, func(R) float64) figure {
	recordChronydVersion(t)
	ourResults, theirResults := inTurns(t, ours, theirs)
	return func(f figure, quantity func(R) float64) figure {
		f.Peer = "chronyd"
		f.Ours = medianOf(ourResults, quantity)
		f.Theirs = medianOf(theirResults, quantity)
		t.record(f)
		return f
	}
}

func (s timeServer) under(t *trial, l load) turn {
	l.server = s.addr
	before := rig.CPUTime(t, s.pid)
	return turn{l.run(t), rig.CPUTime(t, s.pid) - before}
}

// compareUnder runs both servers under one load.
func compareUnder(t *trial, ours, theirs timeServer, l load) func(figure, func(turn) float64) figure {
	return compareWithChronyd(t, func() turn { return ours.under(t, l) }, func() turn { return theirs.under(t, l) })
}

func compareSockets(t *trial) {
	ours, theirs := startTimeServers(t, everyAddress)
	oursOnOne, theirsOnOne := startTimeServers(t, oneAddress)
	separateCores(t, ours.pid, theirs.pid, oursOnOne.pid, theirsOnOne.pid)
	const lateness = "µs from transmit stamp to arrival, "
	l := load{clients: 1 << 16, window: fullWindow, length: t.length}

	compare := compareUnder(t, ours, theirs, l)
	compare(figure{What: "valid answers a CPU-second", Ratio: "sockets"}, perCPU)
	compare(figure{What: "valid answers a second"}, perSecond)
	compare(figure{What: "invalid answers", LowerIsBetter: true}, invalid)
	compare(figure{What: lateness + "full load, 1st percentile", LowerIsBetter: true}, latenessAt(0.01))
	compare(figure{What: lateness + "full load, median", LowerIsBetter: true}, latenessAt(0.5))
	compare(figure{What: lateness + "full load, 99th percentile", LowerIsBetter: true}, latenessAt(0.99))

	compare = compareUnder(t, oursOnOne, theirsOnOne, l)
	compare(figure{What: "valid answers a CPU-second, listening on one address"}, perCPU)

	l.window = 1
	l.length = t.length / 2
	compare = compareUnder(t, ours, theirs, l)
	compare(figure{What: "valid answers a CPU-second, one at a time", Ratio: "one_at_a_time"}, perCPU)
	compare(figure{What: lateness + "one at a time, median", LowerIsBetter: true}, latenessAt(0.5))

	l.gap = time.Millisecond
	compare = compareUnder(t, ours, theirs, l)
	compare(figure{What: "valid answers a CPU-second, one a millisecond"}, perCPU)
}

// compareMemory shows whether memory grows with the number of clients.
func compareMemory(t *trial) {
	ours, theirs := startTimeServers(t, everyAddress)
	for _, stage := range []struct {
		what    string
		clients uint32
	}{{"65,536", 1 << 16}, {"1,048,576", 1 << 20}} {
		resident := func(s timeServer) float64 {
			got := s.under(t, load{clients: stage.clients, window: fullWindow, length: time.Minute, enough: int(stage.clients)})
			if got.valid < int(stage.clients) {
				t.Fatalf("%v answered only %d of %s addresses", s.addr, got.valid, stage.what)
			}
			return rig.ResidentMB(t, s.pid)
		}
		t.record(figure{
			What: "MB resident after " + stage.what + " addresses", LowerIsBetter: true,
			Ours: resident(ours), Peer: "chronyd", Theirs: resident(theirs),
		})
	}
}
