package main

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ntpd-lite/ntpd-lite/ntp"
)

const (
	// burst is how many packets one system call moves.
	burst = 64
	// lossTimeout is the silence after which requests in flight count as lost.
	lossTimeout = 50 * time.Millisecond
	// nonces is how many of the latest requests an answer may belong to.
	nonces = 1 << 16
	// maxPacketSize holds an NTS packet, and shows an answer that is too long.
	maxPacketSize = 256
)

// load is a crowd of NTP clients on loopback, each with an address of its own.
type load struct {
	server netip.AddrPort
	// clients is how many addresses ask in turn, a power of two up to 2²³.
	clients uint32
	// window is how many requests are kept in flight.
	window int
	// gap is the least time from an answer to the next request.
	gap time.Duration
	// The load ends after length, or once enough answers, unless 0, have come.
	length time.Duration
	enough int
	// sealed, unless nil, makes it a load of NTS.
	sealed sealedRequests
}

// served is what a load got.
type served struct {
	valid, invalid int
	elapsed        time.Duration
	// lateness holds, for a sample of answers, the microseconds from the transmit
	// stamp to the kernel's stamp on arrival. Half of it is the client's error.
	lateness []float64
}

// messages is the argument of sendmmsg or recvmmsg, with all that it points to.
type messages struct {
	headers [burst]struct {
		unix.Msghdr
		length uint32
	}
	vectors  [burst]unix.Iovec
	packets  [burst][maxPacketSize]byte
	controls [burst]struct {
		unix.Cmsghdr
		data [16]byte // an Inet4Pktinfo to send, a timespec on receipt
	}
}

func newMessages(packetSize int) *messages {
	m := new(messages)
	for i := range m.headers {
		m.vectors[i].Base = &m.packets[i][0]
		m.vectors[i].SetLen(packetSize)
		header := &m.headers[i]
		header.Iov = &m.vectors[i]
		header.Iovlen = 1
		header.Control = (*byte)(unsafe.Pointer(&m.controls[i]))
		header.SetControllen(int(unsafe.Sizeof(m.controls[i])))
	}
	return m
}

// transfer returns how many of the first n messages it moved.
func (m *messages) transfer(call uintptr, fd, n int) int {
	moved, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&m.headers)), uintptr(n), unix.MSG_DONTWAIT, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(moved)
}

// crowd is a load while it runs.
type crowd struct {
	load
	served
	fd                int
	requests, answers *messages
	firstNonce, sent  uint64
	awaited           [nonces]bool
}

func (l load) run(t *trial) served {
	if !l.server.Addr().Is4() || !l.server.Addr().IsLoopback() {
		t.Fatalf("load goes only to IPv4 loopback, not to %v", l.server)
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	t.must(err)
	defer unix.Close(fd)
	t.must(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS_NEW, 1))
	t.must(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20))
	t.must(unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE))
	c := &crowd{load: l, fd: fd, requests: l.newRequests(), answers: newMessages(maxPacketSize), firstNonce: rand.Uint64()}

	start := time.Now()
	inFlight := 0
	for now, heard := start, start; now.Sub(start) < l.length && (l.enough == 0 || c.valid < l.enough); now = time.Now() {
		if n := min(burst, l.window); inFlight+n <= l.window && now.Sub(heard) >= l.gap {
			inFlight += c.ask(n)
		}
		if n := c.listen(); n > 0 {
			inFlight = max(inFlight-n, 0)
			heard = now
		} else if now.Sub(heard) > lossTimeout {
			inFlight = 0
			heard = now
		}
	}
	c.elapsed = time.Since(start)
	return c.served
}

func (l load) newRequests() *messages {
	to := &unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: l.server.Addr().As4()}
	binary.BigEndian.PutUint16((*[2]byte)(unsafe.Pointer(&to.Port))[:], l.server.Port())
	m := newMessages(ntp.HeaderSize)
	for i := range m.headers {
		m.packets[i][0] = 4<<3 | 3 // version 4, client
		m.controls[i].Level = unix.IPPROTO_IP
		m.controls[i].Type = unix.IP_PKTINFO
		m.controls[i].SetLen(unix.CmsgLen(unix.SizeofInet4Pktinfo))
		m.headers[i].Name = (*byte)(unsafe.Pointer(to))
		m.headers[i].Namelen = unix.SizeofSockaddrInet4
	}
	return m
}

// ask sends n requests, from the next addresses.
func (c *crowd) ask(n int) int {
	const firstClient, scatter = 127<<24 | 1<<16, 2654435761 // odd, so every address has its turn
	for i := range n {
		serial := c.sent + uint64(i)
		if c.sealed != nil {
			c.requests.vectors[i].SetLen(copy(c.requests.packets[i][:], c.sealed.ask(serial)))
		} else {
			c.awaited[serial%nonces] = true
			binary.BigEndian.PutUint64(c.requests.packets[i][40:], c.firstNonce+serial)
		}
		source := (*unix.Inet4Pktinfo)(unsafe.Pointer(&c.requests.controls[i].data))
		binary.BigEndian.PutUint32(source.Spec_dst[:], firstClient+uint32(serial)*scatter%c.clients)
	}
	n = c.requests.transfer(unix.SYS_SENDMMSG, c.fd, n)
	c.sent += uint64(n)
	return n
}

// listen judges the answers that have come.
func (c *crowd) listen() int {
	const sampleEvery = 13 // shares no factor with a server's batches
	n := c.answers.transfer(unix.SYS_RECVMMSG, c.fd, burst)
	for i := range n {
		stamp := c.answers.controls[i].data[:]
		arrived := time.Unix(int64(binary.NativeEndian.Uint64(stamp)), int64(binary.NativeEndian.Uint64(stamp[8:])))
		late, ok := c.judge(c.answers.packets[i][:c.answers.headers[i].length], arrived)
		if !ok {
			c.invalid++
		} else if c.valid++; c.valid%sampleEvery == 0 {
			c.lateness = append(c.lateness, float64(late)/float64(time.Microsecond))
		}
	}
	return n
}

// claim reports whether an answer is awaited, and marks it as received.
func (c *crowd) claim(nonce uint64, answer []byte) bool {
	if c.sealed != nil {
		return c.sealed.claim(nonce, answer)
	}
	serial := nonce - c.firstNonce
	if len(answer) != ntp.HeaderSize || serial >= c.sent || c.sent-serial > nonces || !c.awaited[serial%nonces] {
		return false
	}
	c.awaited[serial%nonces] = false
	return true
}

// judge accepts the first answer to a request, if it is synchronised and its time is right.
func (c *crowd) judge(answer []byte, arrived time.Time) (late time.Duration, ok bool) {
	if len(answer) < ntp.HeaderSize || answer[0] != 4<<3|4 || answer[1] == 0 || answer[1] >= ntp.MaxStratum {
		return 0, false
	}
	if !c.claim(binary.BigEndian.Uint64(answer[24:]), answer) {
		return 0, false
	}
	received := ntp.Timestamp(binary.BigEndian.Uint64(answer[32:])).Time()
	sent := ntp.Timestamp(binary.BigEndian.Uint64(answer[40:])).Time()
	late = arrived.Sub(sent)
	return late, !sent.Before(received) && late > -time.Millisecond && arrived.Sub(received) < time.Second
}
