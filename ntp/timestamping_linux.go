package ntp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
	"net"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The socket options that give stamps with 64-bit seconds. A 32-bit system
// needs the new ones, of Linux 5.1, to pass 2038; on a 64-bit one the old ones
// are the same, and every kernel has them.
const (
	is32Bit        = 64/bits.UintSize - 1
	soTimestampNS  = is32Bit*unix.SO_TIMESTAMPNS_NEW + (1-is32Bit)*unix.SO_TIMESTAMPNS_OLD
	soTimestamping = is32Bit*unix.SO_TIMESTAMPING_NEW + (1-is32Bit)*unix.SO_TIMESTAMPING_OLD

	timespecSize = 16
)

// findControl returns the data of the first control message of a kind, or nil.
func findControl(control []byte, level, kind int32) []byte {
	for len(control) >= unix.SizeofCmsghdr {
		header, data, rest, err := unix.ParseOneSocketControlMessage(control)
		if err != nil {
			break
		}
		if header.Level == level && header.Type == kind {
			return data
		}
		control = rest
	}
	return nil
}

// kernelStamp returns the system time at which the kernel handled a packet,
// from the control messages of a socket with soTimestampNS or soTimestamping.
func kernelStamp(control []byte) (stamp time.Time, ok bool) {
	data := findControl(control, unix.SOL_SOCKET, soTimestampNS)
	if data == nil {
		// The software stamp is the first of three, and zero if there is none.
		data = findControl(control, unix.SOL_SOCKET, soTimestamping)
	}
	if len(data) < timespecSize {
		return time.Time{}, false
	}
	return timeOf(data)
}

// timeOf reads a timespec, which is zero for a stamp that was not taken.
func timeOf(data []byte) (stamp time.Time, ok bool) {
	seconds := int64(binary.NativeEndian.Uint64(data))
	nanoseconds := int64(binary.NativeEndian.Uint64(data[8:]))
	return time.Unix(seconds, nanoseconds), seconds != 0 || nanoseconds != 0
}

// StampedConn is a UDP socket whose packets come with the kernel's stamp. It
// suits light traffic, and one reader.
type StampedConn struct {
	*net.UDPConn
	packet  [MaxPacketSize]byte
	control [64]byte
}

// NewStampedConn asks the kernel for stamps. It closes conn if it fails.
func NewStampedConn(conn *net.UDPConn) (*StampedConn, error) {
	raw, err := conn.SyscallConn()
	if err == nil {
		var refusal error
		err = raw.Control(func(fd uintptr) { refusal = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, soTimestampNS, 1) })
		err = errors.Join(err, refusal)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &StampedConn{UDPConn: conn}, nil
}

// ReadStamped returns the next packet, valid until the next call, and the
// system time at which it arrived.
func (c *StampedConn) ReadStamped() (packet []byte, from netip.AddrPort, arrived time.Time, err error) {
	for {
		size, controlSize, _, from, err := c.ReadMsgUDPAddrPort(c.packet[:], c.control[:])
		if err != nil {
			return nil, from, time.Time{}, err
		}
		if arrived, stamped := kernelStamp(c.control[:controlSize]); stamped {
			return c.packet[:size], from, arrived, nil
		}
	}
}

// errorQueuePolls is for how many batches the error queue is read after asking for a
// timestamp. A queue or a card may deliver it well after the send has returned.
const errorQueuePolls = 16

// stampControl is the control message that asks for one packet's transmit stamp.
type stampControl struct {
	header unix.Cmsghdr
	flags  uint32
}

// awaited holds the latest answers of a socket whose stamps were asked for.
type awaited struct {
	ring      [2 * batchSize]awaitedAnswer
	count     uint
	pollsLeft int
}

type awaitedAnswer struct {
	Departure
	// card is the one that stamped its request, if any.
	card *card
}

// askForStamp puts a request for a transmit stamp before an answer's other control message.
func (b *batch) askForStamp(out *answerSlot) {
	out.stamp = stampControl{unix.Cmsghdr{Level: unix.SOL_SOCKET, Type: unix.SO_TIMESTAMPING_OLD}, unix.SOF_TIMESTAMPING_TX_SOFTWARE}
	out.stamp.header.SetLen(unix.CmsgLen(4))
	if out.awaited.card != nil {
		out.stamp.flags |= unix.SOF_TIMESTAMPING_TX_HARDWARE
	}
	out.message.Control = (*byte)(unsafe.Pointer(&out.stamp))
	out.message.SetControllen(unix.CmsgSpace(4) + int(out.message.Controllen))
	a := &b.awaited
	a.ring[a.count%uint(len(a.ring))] = out.awaited
	a.count++
	a.pollsLeft = errorQueuePolls
}

// collectStamps reads the error queue, where each transmit timestamp comes with its
// packet. It reuses the requests' memory, so they must all have been answered.
func (b *batch) collectStamps(idle bool) {
	if a := &b.awaited; a.pollsLeft > 0 {
		a.pollsLeft--
	} else if !idle || a.count == 0 {
		return
	}
	for n := batchSize; n == batchSize; {
		var errno unix.Errno
		n, errno = b.receive(unix.MSG_ERRQUEUE)
		if errno != 0 {
			return
		}
		for i := range n {
			message := &b.requests[i]
			s := &b.requestSlots[i]
			if answer := b.awaited.find(s.packet[:message.length]); answer != nil {
				b.departed(answer, s.control[:message.Controllen])
			}
			message.resetLengths()
		}
	}
}

func (b *batch) departed(answer *awaitedAnswer, control []byte) {
	shown, byCard := cardStamp(control)
	if !byCard {
		if left, ok := kernelStamp(control); ok {
			b.responder.Departed(&answer.Departure, left, false)
		}
		return
	}
	// The kernel's timestamp beside a card's is only the time of reading it, so it is not used.
	arrived := b.responder.clock.Unsteered(answer.arrived)
	if left, ok := answer.card.left(shown, arrived); ok {
		b.responder.Departed(&answer.Departure, answer.arrived.Add(left.Sub(arrived)), true)
	}
}

// find identifies the answer in a frame by searching for its receive timestamp, since the
// length of the frame's headers is unknown.
func (a *awaited) find(frame []byte) *awaitedAnswer {
	const longestHeaders = 256
	frame = frame[:min(len(frame), longestHeaders)]
	for back := range min(a.count, uint(len(a.ring))) {
		answer := &a.ring[(a.count-1-back)%uint(len(a.ring))]
		var stamp [8]byte
		binary.BigEndian.PutUint64(stamp[:], uint64(answer.key.received))
		if bytes.Contains(frame, stamp[:]) {
			return answer
		}
	}
	return nil
}
