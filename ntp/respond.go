package ntp

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"
)

// maxWait is the longest that a request can have been queued. An older
// arrival stamp more likely predates a step of the clock.
const maxWait = time.Second

// Inbound is a request as a transport received it.
type Inbound struct {
	Packet []byte
	From   netip.AddrPort
	// Arrived is on the system clock, as the kernel stamps packets.
	Arrived time.Time
	// Departure is nil if the transport cannot learn when an answer leaves. If it is
	// filled in, the transport is to find that out, and call Departed.
	Departure *Departure
}

// Respond writes the answer to a request into buffer, and returns it, or nil
// for silence. A kiss-o'-death is an answer that comes with a Drop.
//
// An answer is never longer than its request, and given a buffer of that
// capacity, apart from the request's, Respond itself allocates nothing.
func (r *Responder) Respond(in *Inbound, buffer []byte) ([]byte, Drop) {
	var d draft
	answered, drop := r.draft(&d, in, buffer, r.now())
	if !answered {
		return nil, drop
	}
	return r.finish(&d), drop
}

// draft is an answer that lacks only its timestamps and its authentication.
type draft struct {
	in     Inbound
	header []byte
	signer Signer
	isKiss bool
	// arrived has a reading of the monotonic clock, which the kernel's stamp lacks.
	arrived time.Time
	// sent is the transmit timestamp, once the draft is stamped. It is zero in a kiss and
	// in the interleaved mode, where that field does not say when this answer leaves.
	sent time.Time
}

// draft checks a request, with the cheapest checks first, and begins its answer.
func (r *Responder) draft(d *draft, in *Inbound, buffer []byte, now time.Time) (answered bool, drop Drop) {
	policy := r.policy.Load()
	from := in.From.Addr().Unmap()
	rule := policy.access.ruleFor(from)
	if !rule.Allow {
		return false, DropDenied
	}
	answerMode, drop := classify(in)
	if drop != NotDropped {
		return false, drop
	}
	mac, wellFormed := findMAC(in.Packet)
	if isMSSNTP(in.Packet) {
		return false, DropMSSNTP
	} else if !wellFormed {
		return false, DropMalformed
	}
	admitted := policy.admit(from, rule, now.Sub(r.started))
	if admitted == giveNothing {
		return false, DropLimited
	}
	waited := now.Sub(in.Arrived)
	if waited < 0 || waited > maxWait {
		return false, DropStale
	}
	var signer Signer
	if len(in.Packet) > HeaderSize {
		signer, drop = r.authenticate(policy.keys, in.Packet, mac)
		if signer == nil && drop != NotDropped {
			return false, drop
		}
	}
	if signer == nil && rule.AuthenticatedOnly {
		return false, DropUnsigned
	}

	d.in = *in
	d.header = slices.Grow(buffer[:0], HeaderSize)[:HeaderSize]
	d.signer = signer
	d.arrived = now.Add(-waited)
	head := (*answerHeader)(d.header)
	head.begin(in.Packet, answerMode, r.precision)
	if rule.Limited {
		head.raisePoll(policy.limit.Interval)
	}
	switch {
	case drop != NotDropped:
		head.kiss(KissNTS)
	case r.ownRequests.holds(NonceOf(in.Packet)):
		// The loop is reported in the answer, which is authenticated if the request was.
		// Otherwise whoever has seen the request could replay it to us, and make a real
		// server look like a loop.
		head.kiss(kissSelf)
		drop = DropLoop
	case admitted == giveKiss:
		head.kiss(KissRate)
		drop = DropLimited
	}
	d.isKiss = drop != NotDropped
	return true, drop
}

// finish completes an answer that leaves at once.
func (r *Responder) finish(d *draft) []byte {
	now := r.now()
	r.stamp(d, now, r.clock.Lead(now))
	return d.sign(0)
}

// stamp gives a draft the timestamps for leaving at the given system time. lead is the served
// clock minus the system clock.
func (r *Responder) stamp(d *draft, leaves time.Time, lead time.Duration) {
	d.sent = time.Time{}
	if d.isKiss {
		return
	}
	head := (*answerHeader)(d.header)
	sent := leaves.Round(0).Add(lead)
	sent = head.stamp(r.variables.Load(), sent.Add(d.arrived.Sub(leaves)), sent)
	interleaved := d.in.Departure != nil && asksToInterleave(d.in.Packet) && r.interleave(&d.in, head)
	if !interleaved {
		d.sent = sent
	}
}

// sign completes a stamped answer, which will leave so much later than it was stamped for.
func (d *draft) sign(later time.Duration) []byte {
	if !d.sent.IsZero() {
		head := (*answerHeader)(d.header)
		head.putTime(transmitAt, d.sent.Add(later))
		head[transmitAt+7] &^= byte(receiveMark)
	}
	if d.signer == nil {
		return d.header
	}
	return d.signer.Sign(d.header)
}

// classify returns the mode in which to answer a packet. Nothing that is itself
// an answer gets one, or two servers could bounce a packet for ever.
func classify(in *Inbound) (mode, Drop) {
	if len(in.Packet) == 0 {
		return 0, DropMalformed
	}
	first := settings(in.Packet[0])
	switch version := first.version(); {
	case version < 1 || version > 4:
		return 0, DropVersion
	case first.mode() == modeClient:
		return modeServer, NotDropped
	case first.mode() == modeActive: // older Windows clients; we take no time from them
		return modePassive, NotDropped
	case first.mode() == modeUnspecified && version == 1 && in.From.Port() != Port:
		return modeServer, NotDropped // version 1 told clients from servers by their ports
	default:
		return 0, DropMode
	}
}

// Verifier checks the requests that are authenticated by extension fields, as those of NTS
// are. Any number of goroutines may use it at once.
type Verifier interface {
	// Verify returns a Signer for a good request, and a Drop for a bad one. It returns
	// both if the client is to be told of the failure, and neither if the request has no
	// such fields.
	Verify(request []byte) (Signer, Drop)
}

// Signer completes one answer. Until then, its request must stay as it is.
type Signer interface {
	// Sign appends the authentication to a header. The result is no longer than the
	// request.
	Sign(header []byte) []byte
}

// SetVerifier gives the responder a Verifier, or with nil takes it away.
func (r *Responder) SetVerifier(verifier Verifier) { r.verifier.Store(&verifier) }

// authenticate checks the MAC or the extension fields that follow a request's header.
func (r *Responder) authenticate(keys Keys, request, mac []byte) (Signer, Drop) {
	if len(mac) == 0 {
		if verifier := r.verifier.Load(); verifier != nil && *verifier != nil {
			return (*verifier).Verify(request)
		}
		return nil, NotDropped
	}
	key := keys[binary.BigEndian.Uint32(mac)]
	if key == nil {
		return nil, DropUnknownKey
	}
	if !key.verify(request[:len(request)-len(mac)], mac[keyIDSize:]) {
		return nil, DropBadMAC
	}
	return key, NotDropped
}

// answerHeader is an answer's header. It is written in place, because the packet library
// cannot encode into its caller's buffer.
type answerHeader [HeaderSize]byte

// Where the fields before the timestamps lie in a header.
const (
	stratumAt        = 1
	pollAt           = 2
	precisionAt      = 3
	rootDelayAt      = 4
	rootDispersionAt = 8
	refIDAt          = 12
)

// begin fills the header as for a clock that is not synchronised.
func (h *answerHeader) begin(request []byte, m mode, precision int8) {
	clear(h[:])
	h[0] = byte(settingsOf(leapAlarm, settings(request[0]).version(), m))
	h[pollAt] = request[pollAt]
	h[precisionAt] = byte(precision)
	h.putShort(rootDelayAt, time.Second)
	h.putShort(rootDispersionAt, time.Second)
	copy(h[originAt:receiveAt], request[transmitAt:])
}

// raisePoll tells the client not to poll faster than the rate limit.
func (h *answerHeader) raisePoll(least int8) { h[pollAt] = byte(max(int8(h[pollAt]), least)) }

// kiss turns the header into a kiss-o'-death. Its timestamps repeat the client's own, so a
// client that overlooks the code finds no offset to act on. Zeros would give it a huge
// one.
func (h *answerHeader) kiss(code Kiss) {
	copy(h[refIDAt:referenceAt], code)
	copy(h[receiveAt:], h[originAt:receiveAt])
	copy(h[transmitAt:], h[originAt:receiveAt])
}

// stamp fills in the system variables and the receive timestamp, and returns the time to
// serve for sent. received and sent are on the steered scale.
func (h *answerHeader) stamp(s *SystemVariables, received, sent time.Time) time.Time {
	if s != nil && s.Synchronized && s.Stratum < MaxStratum {
		h.putSystemVariables(s, sent)
	}
	if s != nil && s.Shift != nil {
		// Both get the same shift, so that a leap second between them cannot reverse their
		// order.
		shift := s.Shift(sent)
		received = received.Add(shift)
		sent = sent.Add(shift)
	}
	if h[stratumAt] != 0 {
		// Clients refuse a reference time of zero, or from the future.
		updated := s.Updated
		if updated.IsZero() || updated.After(received) {
			updated = received.Truncate(time.Second)
		}
		h.putTime(referenceAt, updated)
	}
	h.putTime(receiveAt, received)
	h[receiveAt+7] |= byte(receiveMark)
	return sent
}

// putSystemVariables writes where the time comes from, and how wrong it can be by now.
func (h *answerHeader) putSystemVariables(s *SystemVariables, now time.Time) {
	var leap uint8
	if s.Leap != 0 && now.Before(s.LeapAt) {
		leap = uint8(s.Leap)
	}
	first := settings(h[0])
	h[0] = byte(settingsOf(leap, first.version(), first.mode()))
	h[stratumAt] = s.Stratum
	h.putShort(rootDelayAt, s.RootDelay)
	h.putShort(rootDispersionAt, s.RootDispersion+time.Duration(s.Growth*float64(max(now.Sub(s.At), 0))))
	binary.BigEndian.PutUint32(h[refIDAt:], s.RefID)
}

func (h *answerHeader) putShort(at int, d time.Duration) {
	binary.BigEndian.PutUint32(h[at:], shortOf(d))
}

// putTime writes a timestamp. Zero means "no time", so it is avoided in the instant at
// which an era begins.
func (h *answerHeader) putTime(at int, t time.Time) {
	binary.BigEndian.PutUint64(h[at:], max(uint64(TimestampOf(t)), 2))
}
