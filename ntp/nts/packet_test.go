package nts

import (
	"bytes"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/ntp"
)

// damaged yields a packet with each bit changed in turn, and cut to each length.
func damaged(packet []byte) func(func([]byte) bool) {
	return func(yield func([]byte) bool) {
		for bit := range 8 * len(packet) {
			changed := bytes.Clone(packet)
			changed[bit/8] ^= 1 << (bit % 8)
			if !yield(changed) || bit%8 == 0 && !yield(packet[:bit/8:bit/8]) {
				return
			}
		}
	}
}

func TestChangedCutOrReplayedReplyGivesNoSample(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, w *world) {
		sent := w.request()
		reply, _ := w.answer(sent.packet)
		for bad := range damaged(reply) {
			require.Error(t, sent.read(bad), "%x", bad)
		}
		require.NoError(t, sent.read(reply), "the real reply still counts")
		require.ErrorIs(t, sent.read(reply), ntp.ErrUnauthenticated, "but only once")

		later := w.request()
		require.ErrorIs(t, later.read(reply), ntp.ErrNotOurs)
		later.Nonce = sent.Nonce
		require.ErrorIs(t, later.read(reply), ntp.ErrUnauthenticated)
	})
}

func TestChangedOrCutRequestGetsNoAuthenticatedAnswer(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, w *world) {
		for bad := range damaged(w.request().packet) {
			if reply, _ := w.answer(bad); reply != nil {
				f, _ := readFields(reply)
				require.Nil(t, f.covered, "%x", bad)
				require.LessOrEqual(t, len(reply), len(bad))
			}
		}
	})
}

func TestOwnRequestIsNotTakenForAReply(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, w *world) {
		sent := w.request()
		require.ErrorIs(t, sent.Auth.Open(sent.packet), errForged)
	})
}

func TestServerWithoutNTSIsNotBelieved(t *testing.T) {
	w := newWorld(t)
	sent := w.request()
	w.serverConfig = ServerConfig{}
	w.reload()
	reply, drop := w.answer(sent.packet)
	require.Equal(t, ntp.NotDropped, drop)
	require.ErrorIs(t, sent.read(reply), errUnauthenticated)
}

func TestLostCookiesAreReplacedAndNoneIsSentTwice(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, w *world) {
		seen := map[string]bool{}
		for lost := range maxCookies {
			var sent trip
			for range lost + 1 {
				sent = w.request()
				f, _ := readFields(sent.packet)
				require.False(t, seen[string(f.cookie)])
				seen[string(f.cookie)] = true
			}
			reply, _ := w.answer(sent.packet)
			require.Len(t, reply, len(sent.packet))
			require.NoError(t, sent.read(reply))
			require.Len(t, w.session().agreement.cookies, maxCookies)
		}
		w.server.Close()
		assert.EqualValues(t, 1, w.server.served.Load())
	})
}

func TestEachAnswerOfAGroupHasItsOwnAuthenticator(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, w *world) {
		var sent []trip
		var replies [][]byte
		group := w.responder.NewGroup()
		for i := range ntp.GroupSize {
			w.source.Port = uint16(i + 1) // which makes it another session, with other keys
			sent = append(sent, w.request())
			now := time.Now()
			group.Add(&ntp.Inbound{Packet: sent[i].packet, From: netip.AddrPortFrom(loopback, 40000), Arrived: now}, nil, now)
		}
		group.SendEach(func(_ int, answer []byte) { replies = append(replies, answer) })
		require.Len(t, replies, len(sent))
		for i, reply := range replies {
			require.NoError(t, sent[i].read(reply))
		}
	})
}

// handmade seals a request that our client would not send.
func (w *world) handmade(nonceSize int, plain, secret []byte) []byte {
	r := w.request().Auth.(*request)
	header, _ := ntp.Request{Nonce: 1}.Bytes(0)
	packet := append(appendField(appendField(header, fieldUniqueID, r.uniqueID), fieldCookie, r.cookie), plain...)
	return appendAuthenticator(packet, oddNonce{AESSIVCMAC256.keyed(r.keys.request()).(siv), nonceSize}, secret)
}

// oddNonce is AES-SIV with a nonce of any size.
type oddNonce struct {
	siv
	size int
}

func (o oddNonce) nonceSize() int { return o.size }

func (o oddNonce) seal(dst, plaintext, associated []byte) []byte {
	nonce := random(o.size)
	return must(o.cipher.Seal(append(dst, nonce...), plaintext, associated, nonce))
}

func TestAnswerIsNeverLongerThanItsRequest(t *testing.T) {
	w := newWorld(t, AESSIVCMAC256)
	placeholder := appendField(nil, fieldPlaceholder, make([]byte, cookieOverhead+2*sivKeySize))
	plain, _ := w.answer(w.handmade(16, nil, nil))

	reply, _ := w.answer(w.handmade(16, appendField(nil, fieldPlaceholder, make([]byte, 12)), nil))
	assert.Len(t, reply, len(plain), "a short placeholder earns no cookie")
	reply, _ = w.answer(w.handmade(16, nil, placeholder))
	assert.Len(t, reply, len(plain)+len(placeholder), "an encrypted one does")
	reply, _ = w.answer(w.handmade(16, bytes.Repeat(placeholder, 10), nil))
	assert.Len(t, reply, len(plain)+(maxCookies-1)*len(placeholder))
	reply, _ = w.answer(append(w.handmade(16, nil, nil), placeholder...))
	assert.Len(t, reply, len(plain), "what follows the authenticator counts for nothing")
	_, drop := w.answer(w.handmade(4, nil, nil))
	assert.Equal(t, ntp.DropMalformed, drop, "a short nonce leaves no room for ours")
}

func TestRulesOfTheNTPServerHoldForNTS(t *testing.T) {
	w := newWorld(t)
	rule := &w.beside.Access[0]
	rule.AuthenticatedOnly = true
	rule.Limited = true
	rule.Kiss = true
	w.beside.RateLimit = ntp.RateLimit{Interval: 10, Burst: 2}
	w.reload()
	header, _ := ntp.Request{Nonce: 1}.Bytes(0)
	_, drop := w.answer(header)
	require.Equal(t, ntp.DropUnsigned, drop)
	require.NoError(t, w.exchange())
	require.ErrorIs(t, w.exchange(), ntp.KissRate, "the kiss is proved")
	require.Len(t, w.session().agreement.cookies, maxCookies, "and costs no cookie")
}

func FuzzVerify(f *testing.F) {
	w := newWorld(f, AESSIVCMAC256)
	f.Add(w.request().packet, []byte{})
	f.Add(w.request().packet, appendField(nil, fieldPlaceholder, make([]byte, 96)))
	r := w.request().Auth.(*request)
	f.Fuzz(func(t *testing.T, packet, secret []byte) {
		// As it is, and then as a client with good keys could send it.
		cipher := r.keys.algorithm.keyed(r.keys.request())
		proved := appendField(appendField(bytes.Clone(packet), fieldUniqueID, r.uniqueID), fieldCookie, r.cookie)
		for _, request := range [][]byte{packet, appendAuthenticator(proved, cipher, secret)} {
			reply, _ := w.answer(request)
			require.LessOrEqual(t, len(reply), len(request))
		}
	})
}

func FuzzOpen(f *testing.F) {
	w := newWorld(f)
	sent := w.request()
	good, _ := w.answer(sent.packet)
	f.Add(good[:len(good)-4], appendField(nil, fieldCookie, make([]byte, 64)))
	f.Fuzz(func(t *testing.T, packet, secret []byte) {
		r := *sent.Auth.(*request)
		r.agreement = &agreement{}
		if !bytes.HasPrefix(packet, good) {
			require.Error(t, r.Open(packet))
		}
		// As a server with good keys could send it.
		cipher := r.keys.algorithm.keyed(r.keys.answer())
		_ = r.Open(appendAuthenticator(appendField(bytes.Clone(good[:ntp.HeaderSize]), fieldUniqueID, r.uniqueID), cipher, secret))
		require.LessOrEqual(t, len(r.agreement.cookies), maxCookies)
		for _, r.cookie = range r.agreement.cookies {
			r.lacking = maxCookies - 1
			next, _ := r.Seal(make([]byte, ntp.HeaderSize))
			require.LessOrEqual(t, len(next), ntp.MaxPacketSize)
		}
	})
}
