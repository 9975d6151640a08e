package ntp

import (
	"bytes"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
	"github.com/ntpd-lite/ntpd-lite/rtc"
)

func newTestServer(t *testing.T) *Server {
	s := NewServer(rtc.NewSoftware(0, 0), goodVariables(time.Now()), slog.New(slog.DiscardHandler))
	t.Cleanup(s.Close)
	return s
}

// serveOn serves loopback on these addresses, and returns those that are bound.
func serveOn(t *testing.T, s *Server, addrs ...string) (bound []netip.AddrPort) {
	config := ServerConfig{Access: []AccessRule{
		{Net: netip.MustParsePrefix("127.0.0.0/8"), Allow: true}, {Net: netip.MustParsePrefix("::1/128"), Allow: true},
	}}
	for _, addr := range addrs {
		config.Listen = append(config.Listen, netip.MustParseAddrPort(addr))
	}
	require.NoError(t, s.Configure(config))
	status, _ := s.Status()
	for _, addr := range status.Listening {
		bound = append(bound, netip.MustParseAddrPort(addr))
	}
	return bound
}

// dialServer returns a connected socket, which takes answers from that very address only.
func dialServer(t *testing.T, addr netip.AddrPort) *net.UDPConn {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(addr))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	return conn
}

func sendTo(t *testing.T, conn net.Conn, packets ...[]byte) {
	for _, packet := range packets {
		_, err := conn.Write(packet)
		require.NoError(t, err)
	}
}

func answerFrom(t *testing.T, conn net.Conn) []byte {
	answer := make([]byte, MaxPacketSize)
	n, err := conn.Read(answer)
	require.NoError(t, err)
	return answer[:n]
}

func requireServes(t *testing.T, addr netip.AddrPort) {
	conn := dialServer(t, addr)
	sendTo(t, conn, requestWith(0x23))
	require.WithinDuration(t, time.Now(), timeIn(answerFrom(t, conn), transmitAt), rig.Patience)
}

// idleSocket is a socket whose batches the test runs itself.
func idleSocket(t *testing.T, addr string) (s *socket, b *batch) {
	s, err := openSocket(site{addr: netip.MustParseAddrPort(addr)}, true)
	require.NoError(t, err)
	t.Cleanup(s.close)
	b = newBatch(s.fd, &s.late, NewResponder(rtc.NewSoftware(0, 0), goodVariables(time.Now())))
	require.NoError(t, b.responder.Configure(ServerConfig{Access: everyone(AccessRule{}), Keys: Keys{1: keyOf(t, 1, "AES128"), 2: keyOf(t, 2, "SHA1")}}))
	return s, b
}

func TestAnswerLeavesFromTheAddressThatWasAsked(t *testing.T) {
	port := serveOn(t, newTestServer(t), "0.0.0.0:0")[0].Port()
	for _, addr := range []string{"127.0.0.1", "127.9.8.7"} {
		requireServes(t, netip.AddrPortFrom(netip.MustParseAddr(addr), port))
	}
}

func TestBadPacketsAreCountedAndNeverLogged(t *testing.T) {
	s := newTestServer(t)
	log := new(bytes.Buffer)
	conn := dialServer(t, serveOn(t, s, "127.0.0.1:0")[0])
	s.log = slog.New(slog.NewTextHandler(log, nil))
	tooLong := requestWith(0x23, fieldOf(MaxPacketSize-HeaderSize, MaxPacketSize))
	const rounds = batchSize
	for range rounds {
		sendTo(t, conn, nil, tooLong, requestWith(0x24), requestWith(0x23))
	}
	for range rounds {
		require.Len(t, answerFrom(t, conn), HeaderSize)
	}
	s.Close()
	status, problems := s.Status()
	require.EqualValues(t, rounds, status.Answered)
	require.Equal(t, map[string]uint64{"malformed": 2 * rounds, "mode": rounds}, status.Dropped)
	require.Empty(t, problems)
	require.Empty(t, log.String())
}

func TestReceiveStampIsTheKernels(t *testing.T) {
	s, b := idleSocket(t, "127.0.0.1:0")
	conn := dialServer(t, s.addr)
	// The kernel begins to stamp a moment after the first socket asks it to.
	require.Eventually(t, func() bool {
		sendTo(t, conn, requestWith(0x23))
		time.Sleep(10 * time.Millisecond)
		b.serve()
		answer := answerFrom(t, conn)
		return timeIn(answer, transmitAt).Sub(timeIn(answer, receiveAt)) >= 9*time.Millisecond
	}, rig.Patience, time.Millisecond)
}

func TestServingAllocatesNothing(t *testing.T) {
	s, b := idleSocket(t, "0.0.0.0:0")
	conn := dialServer(t, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), s.addr.Port()))
	requests := [][]byte{requestWith(0x23), requestWith(0x23, fieldOf(28, 28)), requestWith(0x24)}
	// Under the race detector, sync.Pool loses items on purpose. An AES key is left out, since its library allocates each digest.
	if build, _ := debug.ReadBuildInfo(); !slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		requests = append(requests, keyOf(t, 2, "SHA1").Sign(requestWith(0x23)))
	}
	require.Zero(t, testing.AllocsPerRun(100, func() {
		for _, request := range requests {
			_, _ = conn.Write(request)
		}
		b.serve()
	}))
	require.Greater(t, b.responder.counts[NotDropped].Load(), uint64(100))
}

func TestFullQueueIsCounted(t *testing.T) {
	s, _ := idleSocket(t, "127.0.0.1:0")
	require.NoError(t, s.set(socketOption{unix.SOL_SOCKET, unix.SO_RCVBUF, 1}))
	sendTo(t, dialServer(t, s.addr), slices.Repeat([][]byte{requestWith(0x23)}, 100)...)
	require.InDelta(t, 90, s.newOverflow(), 10)
	require.Zero(t, s.newOverflow())
}

func TestAnswerThatCannotBeSentHoldsUpNoOther(t *testing.T) {
	s, b := idleSocket(t, "0.0.0.0:0")
	conn := dialServer(t, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), s.addr.Port()))
	sendTo(t, conn, requestWith(0x23), requestWith(0x23), requestWith(0x23))
	b.answers[1].message.Iovlen = 1 << 20 // which the kernel refuses
	b.serve()
	answerFrom(t, conn)
	answerFrom(t, conn)
	status, _ := b.responder.report()
	require.EqualValues(t, 2, status.Answered)
	require.Equal(t, map[string]uint64{"unsent": 1}, status.Dropped)
}

func TestReloadKeepsTheSocketsThatStay(t *testing.T) {
	s := newTestServer(t)
	before := serveOn(t, s, "127.0.0.1:0", rig.FreeAddr(t))
	after := serveOn(t, s, "127.0.0.3:0", "127.0.0.1:0", "127.0.0.1:0")
	require.Len(t, after, 2)
	require.Equal(t, before[0], after[1], "a new socket would have another port")
	requireServes(t, after[0])
	requireServes(t, after[1])

	freed, err := net.ListenPacket("udp", before[1].String())
	require.NoError(t, err)
	freed.Close()
}

func TestReloadWidensAnAddressOnTheSamePort(t *testing.T) {
	s := newTestServer(t)
	narrow := serveOn(t, s, rig.FreeAddr(t))[0]
	wide := netip.AddrPortFrom(netip.IPv4Unspecified(), narrow.Port())
	require.Equal(t, []netip.AddrPort{wide}, serveOn(t, s, narrow.String(), wide.String()))
	requireServes(t, narrow)
}

func TestAPortInUseIsReportedAndTakenOnceFree(t *testing.T) {
	for name, options := range map[string][]socketOption{
		"exclusively": nil, "shared": {sharePort, {unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
				return raw.Control(func(fd uintptr) { assert.NoError(t, (&socket{fd: int(fd)}).set(options...)) })
			}}
			other, err := config.ListenPacket(t.Context(), "udp", rig.FreeAddr(t))
			require.NoError(t, err)
			s := newTestServer(t)
			addr := other.LocalAddr().String()
			require.Empty(t, serveOn(t, s, addr))
			_, problems := s.Status()
			require.Len(t, problems, 1)
			require.Contains(t, problems[0].What, "not serving: address in use")

			other.Close()
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				_, problems := s.Status()
				assert.Empty(t, problems)
			}, rig.Patience, 20*time.Millisecond)
			requireServes(t, netip.MustParseAddrPort(addr))
		})
	}
}

func TestIPv6DisabledIsOneLineAndNoProblem(t *testing.T) {
	s := newTestServer(t)
	log := new(bytes.Buffer)
	s.log = slog.New(slog.NewTextHandler(log, nil))
	s.listen = func(at site, r *Responder) (*listener, error) {
		if at.addr.Addr().Is6() {
			return nil, os.NewSyscallError("socket", unix.EAFNOSUPPORT)
		}
		return listen(at, r)
	}
	serveOn(t, s, "[::]:0", "127.0.0.1:0")
	requireServes(t, serveOn(t, s, "[::]:0", "127.0.0.1:0")[0])
	_, problems := s.Status()
	require.Empty(t, problems)
	require.Equal(t, 1, strings.Count(log.String(), "IPv6"))
	require.NotContains(t, log.String(), "WARN")

	serveOn(t, s, "[::]:0")
	_, problems = s.Status()
	require.Len(t, problems, 1, "with nothing else to serve on, it is one")
}

func FuzzKernelStamp(f *testing.F) {
	f.Add(unix.UnixRights(1, 2, 3, 4))
	f.Fuzz(func(t *testing.T, control []byte) {
		control = slices.Clone(control) // aligned, as the kernel's are
		if _, ok := kernelStamp(control); ok {
			require.GreaterOrEqual(t, len(control), unix.CmsgLen(timespecSize))
		}
		var source sourceControl
		size, _ := source.mirror(control, netip.IPv6Loopback())
		require.LessOrEqual(t, size, unix.CmsgLen(len(source.info)))
	})
}

func TestNoRequestIsForgottenBetweenBusyAndIdle(t *testing.T) {
	conn := dialServer(t, serveOn(t, newTestServer(t), "127.0.0.1:0")[0])
	for round := range 200 {
		n := []int{1, busyThreshold, 1, batchSize, 1, 1, 2*batchSize + 1}[round%7]
		sendTo(t, conn, slices.Repeat([][]byte{requestWith(0x23)}, n)...)
		for range n {
			answerFrom(t, conn)
		}
	}
}
