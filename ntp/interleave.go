package ntp

import (
	"encoding/binary"
	"errors"
	"hash/maphash"
	"sync"
	"time"

	"github.com/ntpd-lite/ntpd-lite/cristian"
)

// In the interleaved mode of RFC 9769, an answer says exactly when the one before
// it left. Waiting a whole poll for that would steer by old samples, so a client
// follows each request with a second, whose only use is to complete the first.

// errBasic means that the server keeps no stamps, or has lost ours.
var errBasic = errors.New("answers in basic mode")

// Refine reads the reply to a follow-up, and returns first with the exact time at
// which its answer left. Previous must be that answer's receive stamp.
func (r Request) Refine(reply []byte, first cristian.Sample) (cristian.Sample, error) {
	header, interleaved, err := r.open(reply)
	if err != nil {
		return first, err
	}
	if err := kissOf(&header); err != nil {
		return first, err
	}
	if !interleaved {
		return first, errBasic
	}
	header.RxTimeSec = uint32(r.Previous >> 32)
	header.RxTimeFrac = uint32(r.Previous)
	refined, err := sampleOf(&header, first.Sent, first.Received)
	if err == nil {
		first.Answered = refined.Answered
	}
	return first, err
}

// FollowUp is how the interleaved part of an exchange went.
type FollowUp struct {
	// Last is the receive stamp of the server's last good answer.
	Last Timestamp
	// Sent says that there was a follow-up, and Err why it refined nothing.
	Sent bool
	Err  error
}

// interleaving is a source's state in the interleaved mode. It backs off from follow-ups
// that the server does not answer.
type interleaving struct {
	last Timestamp
	// failures counts the follow-ups in a row that failed. rest is how many polls are
	// still to pass without a follow-up.
	failures, rest int
	// refined says that a follow-up refined the latest sample.
	refined bool
}

// previous returns the origin of the next request: 0 for basic mode.
func (i *interleaving) previous() Timestamp {
	if i.rest > 0 {
		i.rest--
		return 0
	}
	return i.last
}

func (i *interleaving) record(f FollowUp) {
	const (
		tolerated   = 2 // failures in a row
		longestRest = 8 // the base-2 logarithm of a number of polls
	)
	i.last = f.Last
	i.refined = f.Sent && f.Err == nil
	switch _, kissed := errors.AsType[Kiss](f.Err); {
	case !f.Sent:
	case i.refined:
		i.failures = 0
	case kissed:
		i.failures = longestRest
		i.rest = 1 << longestRest
	default:
		i.failures++
		if i.failures > tolerated {
			i.rest = 1 << min(i.failures, longestRest)
		}
	}
}

// receiveMark is a bit that is set in every receive timestamp that we serve, and in no
// transmit timestamp. A request's origin timestamp therefore shows whether it asks for the
// interleaved mode, since ntpd's basic requests repeat our transmit timestamp there.
const receiveMark Timestamp = 1

// Departure identifies an answer whose client will ask for its exact transmit timestamp.
type Departure struct {
	key     departureKey
	arrived time.Time
}

// departureKey has no port, as clients change theirs for each request.
type departureKey struct {
	client   [16]byte
	received Timestamp
}

// Wanted reports whether the responder has filled it in.
func (d *Departure) Wanted() bool { return d.key.received != 0 }

// departureTable keeps transmit stamps in fixed memory, each until it is fetched or
// its place is needed. A client that loses its stamp gets one basic answer.
type departureTable struct {
	seed    maphash.Seed
	buckets [2048]departureBucket
}

type departureBucket struct {
	mu      sync.Mutex
	next    int // the place to reuse, if none is vacant
	records [4]departureRecord
}

type departureRecord struct {
	key  departureKey
	left Timestamp
}

func (t *departureTable) bucketOf(key departureKey) *departureBucket {
	return &t.buckets[maphash.Comparable(t.seed, key)%uint64(len(t.buckets))]
}

// put keeps the first timestamp under a key, unless told to replace it. Two requests may
// arrive within one clock tick and so share a key. The earlier departure is safe to report
// for both.
func (t *departureTable) put(key departureKey, left Timestamp, replace bool) {
	b := t.bucketOf(key)
	b.mu.Lock()
	defer b.mu.Unlock()
	place := b.next
	for i := range b.records {
		switch record := &b.records[i]; {
		case record.key == key && replace:
			record.left = left
			return
		case record.key == key:
			return
		case record.key.received == 0:
			place = i
		}
	}
	b.records[place] = departureRecord{key, left}
	b.next = (place + 1) % len(b.records)
}

func (t *departureTable) take(key departureKey) (left Timestamp, found bool) {
	b := t.bucketOf(key)
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, record := range b.records {
		if record.key == key {
			b.records[i] = departureRecord{}
			return record.left, true
		}
	}
	return 0, false
}

func stampAt(packet []byte, at int) Timestamp { return Timestamp(binary.BigEndian.Uint64(packet[at:])) }

// asksToInterleave tells a request of RFC 9769, section 2, from a basic one.
func asksToInterleave(request []byte) bool {
	repeatsOurReceive := stampAt(request, originAt)&receiveMark != 0
	distinctNonces := stampAt(request, receiveAt) != stampAt(request, transmitAt)
	return repeatsOurReceive && distinctNonces && settings(request[0]).mode() == modeClient
}

// interleave makes a stamped answer say when the client's previous one left, if that is
// known, and reports whether it did.
func (r *Responder) interleave(in *Inbound, h *answerHeader) bool {
	client := in.From.Addr().As16()
	*in.Departure = Departure{departureKey{client, stampAt(h[:], receiveAt)}, in.Arrived}
	left, found := r.departures.take(departureKey{client, stampAt(in.Packet, originAt)})
	if found {
		copy(h[originAt:receiveAt], in.Packet[receiveAt:])
		binary.BigEndian.PutUint64(h[transmitAt:], uint64(left))
	}
	return found
}

// Departed notes the system time at which an answer left. A card's stamp replaces
// the kernel's.
func (r *Responder) Departed(d *Departure, left time.Time, byCard bool) {
	if held := left.Sub(d.arrived); held >= 0 && held <= maxWait {
		r.departures.put(d.key, TimestampOf(d.key.received.Time().Add(held))&^receiveMark, byCard)
	}
}
