package ntp

import (
	"encoding/binary"
	"net/netip"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ntpd-lite/ntpd-lite/rtc"
)

const (
	// batchSize is how many requests one system call reads.
	batchSize = 32
	// controlSize has room for the stamps of kernel and card, and a destination address.
	controlSize = 256
)

// mmsghdr is the kernel's struct of that name.
type mmsghdr struct {
	unix.Msghdr
	length uint32
}

// slot is the memory of one request.
type slot struct {
	vector  unix.Iovec
	control [controlSize]byte
	peer    unix.RawSockaddrInet6 // or the shorter Inet4
	packet  [MaxPacketSize]byte
}

// answerSlot is the memory of one answer.
type answerSlot struct {
	message unix.Msghdr
	vector  unix.Iovec
	// stamp and source must be adjacent, because the kernel reads them as one list of
	// control messages.
	stamp  stampControl
	source sourceControl
	// outcome is how the request is counted.
	outcome Drop
	// awaited is filled in if the client will ask when this answer left.
	awaited awaitedAnswer
	packet  [MaxPacketSize]byte
}

// sourceControl is the control message that picks an answer's source address.
type sourceControl struct {
	header unix.Cmsghdr
	info   [unix.SizeofInet6Pktinfo]byte // or the shorter Inet4Pktinfo
}

// batch moves one socket's packets to and from a Responder, in memory that is
// allocated once. Its system calls never block, so they bypass the scheduler.
//
// Requests are read together, but each answer is timestamped and sent by itself. Nearly
// all the cost of sending is for the packet, not the call, so sendmmsg would save little,
// and any delay to one answer would falsify the timestamps of those behind it.
type batch struct {
	fd        int
	late      *lateSender
	responder *Responder
	tally     Tally

	requests     [batchSize]mmsghdr
	requestSlots [batchSize]slot
	answers      [GroupSize]answerSlot
	group        *Group

	awaited awaited
	cards   cardSet
}

func newBatch(fd int, late *lateSender, responder *Responder) *batch {
	b := &batch{fd: fd, late: late, responder: responder}
	b.group = responder.NewGroup()
	for i := range b.requests {
		message := &b.requests[i]
		s := &b.requestSlots[i]
		s.vector.Base = &s.packet[0]
		s.vector.SetLen(len(s.packet))
		message.Iov = &s.vector
		message.Iovlen = 1
		message.Name = (*byte)(unsafe.Pointer(&s.peer))
		message.Control = &s.control[0]
		message.resetLengths()
	}
	for i := range b.answers {
		out := &b.answers[i]
		out.message.Iov = &out.vector
		out.message.Iovlen = 1
	}
	return b
}

// resetLengths restores the lengths that the kernel overwrites when it receives.
func (m *mmsghdr) resetLengths() {
	m.Namelen = unix.SizeofSockaddrInet6
	m.SetControllen(controlSize)
}

// receive fills the requests' memory from the socket, and returns how many packets it read.
func (b *batch) receive(flags uintptr) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVMMSG, uintptr(b.fd), uintptr(unsafe.Pointer(&b.requests)), batchSize, unix.MSG_DONTWAIT|flags, 0, 0)
	return int(n), errno
}

// send sends a packet as message directs, and reports whether the kernel took it.
func send(fd int, message *unix.Msghdr, packet []byte) bool {
	if message.Controllen == 0 {
		// This is the cheaper call, as the kernel has no header to copy.
		_, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&packet[0])), uintptr(len(packet)),
			unix.MSG_DONTWAIT, uintptr(unsafe.Pointer(message.Name)), uintptr(message.Namelen))
		return errno == 0
	}
	message.Iov.Base = &packet[0]
	message.Iov.SetLen(len(packet))
	_, _, errno := syscall.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(message)), unix.MSG_DONTWAIT)
	return errno == 0
}

// serve answers one batch, and returns how many requests it held.
func (b *batch) serve() int {
	n, errno := b.receive(0)
	if errno != 0 {
		b.collectStamps(true)
		return 0
	}
	b.useCards()
	now := time.Now()
	for i := range n {
		if drop := b.answer(&b.requests[i], &b.requestSlots[i], now); drop != NotDropped {
			b.tally[drop]++
		}
		b.requests[i].resetLengths()
		if b.group.Len() == GroupSize {
			b.group.SendEach(b.transmit)
		}
	}
	b.group.SendEach(b.transmit)
	b.collectStamps(false)
	b.responder.Count(&b.tally)
	return n
}

// useCards makes the socket report hardware timestamps while any card is in use.
func (b *batch) useCards() {
	cards := b.responder.cards.Load().current()
	if (cards == nil) != (b.cards == nil) {
		flags := reportCardStamps
		if cards == nil {
			flags = 0
		}
		// If this fails, the kernel's timestamps are used.
		_ = unix.SetsockoptInt(b.fd, unix.SOL_SOCKET, soTimestamping, flags)
	}
	b.cards = cards
}

// answer queues the answer to a request, or returns why there is none.
func (b *batch) answer(request *mmsghdr, s *slot, now time.Time) Drop {
	if request.Flags&unix.MSG_TRUNC != 0 {
		return DropMalformed
	}
	if b.answerControl(request, s) {
		return NotDropped
	}
	control := s.control[:request.Controllen]
	out := &b.answers[b.group.Len()]
	out.awaited = awaitedAnswer{}
	in := Inbound{Packet: s.packet[:request.length], From: peerOf(&s.peer), Departure: &out.awaited.Departure}
	var stamped bool
	in.Arrived, stamped = kernelStamp(control)
	if !stamped {
		in.Arrived = now
	}
	if b.cards != nil {
		byKernel := b.responder.clock.Unsteered(in.Arrived)
		var at rtc.Instant
		at, out.awaited.card = b.cards.arrival(control, byKernel)
		in.Arrived = in.Arrived.Add(at.Sub(byKernel))
	}
	if !out.address(request, control, in.From.Addr()) {
		return DropBroadcast
	}
	var added bool
	added, out.outcome = b.group.Add(&in, out.packet[:], now)
	switch {
	case added:
		return NotDropped
	case out.outcome == DropMSSNTP:
		return b.responder.handToSamba(&in, now, b.late.returnPath(s.peer, out.source, out.message))
	}
	return out.outcome
}

// lateSender sends answers on a socket from other goroutines, until the socket is closed.
type lateSender struct {
	mu sync.Mutex
	// fd is -1 once it is closed, since its number may then be reused.
	fd int
}

// returnPath returns a function that sends an answer as message would. Its arguments are
// copies, because the batch reuses its memory.
func (l *lateSender) returnPath(peer unix.RawSockaddrInet6, source sourceControl, message unix.Msghdr) func([]byte) bool {
	return func(answer []byte) bool {
		message.Iov = new(unix.Iovec)
		message.Name = (*byte)(unsafe.Pointer(&peer))
		message.Control = (*byte)(unsafe.Pointer(&source))
		l.mu.Lock()
		defer l.mu.Unlock()
		return send(l.fd, &message, answer)
	}
}

func (l *lateSender) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fd = -1
}

// address directs the answer back the way that a request came. It reports false if the
// request was a broadcast or multicast, which must not be answered.
func (s *answerSlot) address(request *mmsghdr, control []byte, peer netip.Addr) (unicast bool) {
	size, unicast := s.source.mirror(control, peer)
	// The peer's address goes back as it came, with a link-local one's zone.
	s.message.Name = request.Name
	s.message.Namelen = request.Namelen
	s.message.Control = (*byte)(unsafe.Pointer(&s.source))
	s.message.SetControllen(size)
	return unicast
}

// transmit sends and counts one of the group's answers.
func (b *batch) transmit(index int, answer []byte) {
	out := &b.answers[index]
	if out.awaited.Wanted() {
		b.askForStamp(out)
	}
	if !send(b.fd, &out.message, answer) {
		out.outcome = DropUnsent
	}
	b.tally[out.outcome]++
}

func peerOf(raw *unix.RawSockaddrInet6) netip.AddrPort {
	port := binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&raw.Port))[:])
	if raw.Family == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(raw)).Addr), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16(raw.Addr), port)
}

// mirror makes the answer leave from the address that the request was sent to. It returns
// the control message's size, which is 0 for a socket that is bound to one address.
// Routing picks the interface, unless one of the addresses is link-local.
func (c *sourceControl) mirror(control []byte, peer netip.Addr) (size int, unicast bool) {
	c.header.Level = unix.IPPROTO_IPV6
	c.header.Type = unix.IPV6_PKTINFO
	if peer.Is4() {
		c.header.Level = unix.IPPROTO_IP
		c.header.Type = unix.IP_PKTINFO
	}
	size = copy(c.info[:], findControl(control, c.header.Level, c.header.Type))
	if size == 0 {
		return 0, true
	}
	c.header.SetLen(unix.CmsgLen(size))
	if peer.Is4() {
		info := (*unix.Inet4Pktinfo)(unsafe.Pointer(&c.info))
		if !peer.IsLinkLocalUnicast() {
			info.Ifindex = 0
		}
		return unix.CmsgLen(size), info.Addr == info.Spec_dst
	}
	info := (*unix.Inet6Pktinfo)(unsafe.Pointer(&c.info))
	local := netip.AddrFrom16(info.Addr)
	if !peer.IsLinkLocalUnicast() && !local.IsLinkLocalUnicast() {
		info.Ifindex = 0
	}
	return unix.CmsgLen(size), !local.IsMulticast()
}

// answerControl answers a monitoring request, and reports whether it did. Such
// requests are rare and slow, so the queued answers leave first.
func (b *batch) answerControl(request *mmsghdr, s *slot) bool {
	handler := b.responder.controlHandler.Load()
	if handler == nil || !isControlRequest(s.packet[:request.length]) {
		return false
	}
	b.group.SendEach(b.transmit)
	out := &b.answers[0]
	from := peerOf(&s.peer).Addr()
	if !out.address(request, s.control[:request.Controllen], from) {
		return false
	}
	packets := (*handler)(from, s.packet[:request.length])
	for _, packet := range packets {
		// If a packet is lost, ntpq asks again.
		send(b.fd, &out.message, packet)
	}
	return len(packets) > 0
}
