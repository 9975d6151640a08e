package ntp

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// slowSigner takes as many microseconds of the fixture's time as a request's last byte says.
type slowSigner struct {
	*fixture
	takes time.Duration
}

func (p slowSigner) Verify(request []byte) (Signer, Drop) {
	p.takes = time.Duration(request[len(request)-1]) * time.Microsecond
	return p, NotDropped
}

func (p slowSigner) Sign(header []byte) []byte {
	p.at = p.at.Add(p.takes)
	return header
}

// wire is a transport that takes fixtureSending for each answer.
type wire struct {
	*fixture
	group *Group
	// together chooses SendTogether over SendEach.
	together bool
	// stall is added to the sending of the next answer.
	stall time.Duration
	// early is by how much each answer's stamp came before its leaving.
	early []time.Duration
}

const wireTick = 10 * time.Nanosecond

func newWire(t *testing.T, together bool) *wire {
	w := &wire{fixture: newFixture(t, ServerConfig{}), together: together}
	w.SetVerifier(slowSigner{fixture: w.fixture})
	w.now = func() time.Time {
		w.at = w.at.Add(wireTick)
		return w.at
	}
	w.group = w.NewGroup()
	return w
}

func eachWayOfSending(t *testing.T, test func(t *testing.T, together bool)) {
	t.Run("each", func(t *testing.T) { test(t, false) })
	t.Run("together", func(t *testing.T) { test(t, true) })
}

func (w *wire) transmit(_ int, answer []byte) {
	w.early = append(w.early, w.at.Add(fixtureLead).Sub(timeIn(answer, transmitAt)))
	w.at = w.at.Add(fixtureSending + w.stall)
	w.stall = 0
}

func (w *wire) transmitAll(answers [][]byte) bool {
	for i, answer := range answers {
		w.transmit(i, answer)
	}
	return true
}

// send answers requests whose proofs take so many microseconds, or with 0 have none.
func (w *wire) send(proofs []byte) []time.Duration {
	for _, micros := range proofs {
		request := requestWith(0x23)
		if micros > 0 {
			request = append(requestWith(0x23, fieldOf(28, 27)), micros)
		}
		w.group.Add(&Inbound{Packet: request, From: w.from, Arrived: w.at}, nil, w.at)
	}
	w.early = nil
	if w.together {
		w.group.SendTogether(w.transmitAll)
	} else {
		w.group.SendEach(w.transmit)
	}
	return w.early
}

func (w *wire) settleOn(proofs []byte) {
	for range 1000 {
		w.send(proofs)
	}
}

func TestStampsAllowForSigningAndForTheAnswersAhead(t *testing.T) {
	eachWayOfSending(t, func(t *testing.T, together bool) {
		for _, micros := range []byte{0, 2} {
			w := newWire(t, together)
			proofs := bytes.Repeat([]byte{micros}, GroupSize)
			w.settleOn(proofs)
			w.send(bytes.Repeat([]byte{255}, GroupSize)) // a stall teaches next to nothing
			early := w.send(proofs)
			require.Len(t, early, GroupSize)
			require.Less(t, slices.Max(early), 100*time.Nanosecond)
		}
	})
}

func TestStallInSendingOneAnswerLeavesTheOtherStampsRight(t *testing.T) {
	w := newWire(t, false)
	w.stall = time.Millisecond
	early := w.send(make([]byte, GroupSize))
	require.Len(t, early, GroupSize)
	require.Less(t, slices.Max(early), 100*time.Nanosecond)
}

func TestNoAnswerLeavesBeforeItsStamp(t *testing.T) {
	eachWayOfSending(t, func(t *testing.T, together bool) {
		w := newWire(t, together)
		w.settleOn(bytes.Repeat([]byte{8}, GroupSize))
		learnt := *w.group
		rapid.Check(t, func(t *rapid.T) {
			*w.group = learnt
			early := w.send(rapid.SliceOfN(rapid.ByteMax(12), 1, GroupSize).Draw(t, "proofs"))
			require.GreaterOrEqual(t, slices.Min(early), -wireTick) // the one reading that counts as sending
		})
	})
}

func TestRefusedRequestTakesNoPlaceInAGroup(t *testing.T) {
	w := newWire(t, false)
	added, drop := w.group.Add(&Inbound{Packet: requestWith(0x24), From: w.from, Arrived: w.at}, nil, w.at)
	require.False(t, added)
	require.Equal(t, DropMode, drop)
	require.Len(t, w.send([]byte{0}), 1)
}
