package ntp

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/facebook/time/ntp/protocol"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/rtc"
)

// leadingClock is a fixed time ahead of the system clock.
type leadingClock struct {
	rtc.Clock
	lead time.Duration
}

func (c leadingClock) Lead(time.Time) time.Duration { return c.lead }

// fixture is a responder on a clock that the test moves.
type fixture struct {
	*Responder
	at   time.Time
	from netip.AddrPort
}

const (
	fixtureLead   = 4 * time.Second
	fixtureQueued = 30 * time.Microsecond
	fixtureNonce  = Timestamp(0x0123456789abcdef)
)

func everyone(rule AccessRule) []AccessRule {
	rule.Allow = true
	v4 := rule
	v6 := rule
	v4.Net = netip.MustParsePrefix("0.0.0.0/0")
	v6.Net = netip.MustParsePrefix("::/0")
	return []AccessRule{v4, v6}
}

func goodVariables(at time.Time) *atomic.Pointer[SystemVariables] {
	variables := new(atomic.Pointer[SystemVariables])
	variables.Store(&SystemVariables{
		Synchronized: true, Stratum: 2, RefID: 0x0a000001, Updated: at.Add(-time.Minute),
		RootDelay: time.Second / 4, RootDispersion: time.Second / 8, At: at,
	})
	return variables
}

func newFixture(t testing.TB, config ServerConfig) *fixture {
	d := &fixture{at: time.Date(2026, 12, 31, 12, 0, 0, 0, time.UTC), from: netip.MustParseAddrPort("10.0.0.2:40000")}
	d.Responder = NewResponder(leadingClock{lead: fixtureLead}, goodVariables(d.at.Add(fixtureLead)))
	d.started = d.at
	d.now = func() time.Time { return d.at }
	d.since = func(then time.Time) time.Duration { return d.now().Sub(then) }
	if config.Access == nil {
		config.Access = everyone(AccessRule{})
	}
	require.NoError(t, d.Configure(config))
	return d
}

func (d *fixture) ask(request []byte) ([]byte, Drop) {
	return d.Respond(&Inbound{Packet: request, From: d.from, Arrived: d.at.Add(-fixtureQueued)}, bytes.Repeat([]byte{0xff}, MaxPacketSize))
}

// header asks for the time, and decodes the answer with the packet library.
func (d *fixture) header(t *testing.T) (header protocol.Packet) {
	t.Helper()
	answer, _ := d.ask(requestWith(0x23))
	require.NoError(t, header.UnmarshalBinary(answer))
	return header
}

func requestWith(first byte, trailer ...[]byte) []byte {
	request := make([]byte, HeaderSize)
	request[0] = first
	request[pollAt] = 1
	binary.BigEndian.PutUint64(request[transmitAt:], uint64(fixtureNonce))
	return append(request, slices.Concat(trailer...)...)
}

func fieldOf(claimed, size int) []byte {
	field := make([]byte, size)
	binary.BigEndian.PutUint32(field, 0x7777<<16|uint32(claimed))
	return field
}

func timeIn(answer []byte, at int) time.Time {
	return Timestamp(binary.BigEndian.Uint64(answer[at:])).Time().UTC()
}

func TestAnswerCarriesTheSteeredTimeAndTheSystemVariables(t *testing.T) {
	d := newFixture(t, ServerConfig{})
	answer, drop := d.ask(requestWith(0x23))
	require.Equal(t, NotDropped, drop)
	require.Equal(t, []byte{0x24, 2, 1, byte(d.precision), 0, 0, 0x40, 0, 0, 0, 0x20, 0, 10, 0, 0, 1}, answer[:referenceAt])
	require.Equal(t, d.at.Add(fixtureLead-time.Minute), timeIn(answer, referenceAt))
	require.Equal(t, d.at.Add(fixtureLead-fixtureQueued), timeIn(answer, receiveAt))
	require.Equal(t, d.at.Add(fixtureLead), timeIn(answer, transmitAt))
}

func TestRootDispersionGrowsBetweenSamples(t *testing.T) {
	d := newFixture(t, ServerConfig{})
	d.variables.Load().Growth = 15e-6
	d.at = d.at.Add(1000 * time.Second)
	require.InDelta(t, 140*time.Millisecond, durationOfShort(d.header(t).RootDispersion), 16e3)
}

func TestUnsyncedServerSaysSo(t *testing.T) {
	for _, variables := range []*SystemVariables{nil, {}, {Stratum: 3, RefID: 7}, {Synchronized: true, Stratum: MaxStratum}} {
		d := newFixture(t, ServerConfig{})
		d.variables.Store(variables)
		answer, _ := d.ask(requestWith(0x23))
		require.Equal(t, []byte{0xe4, 0, 1, byte(d.precision), 0, 1, 0, 0, 0, 1, 0, 0}, answer[:refIDAt])
		require.Equal(t, make([]byte, 12), answer[refIDAt:originAt])
	}
}

func TestLeapIsAnnouncedUntilItHappens(t *testing.T) {
	d := newFixture(t, ServerConfig{})
	variables := d.variables.Load()
	variables.Leap = rtc.LeapInsert
	variables.LeapAt = d.at.Add(fixtureLead + time.Second)
	variables.Shift = func(steered time.Time) time.Duration {
		if steered.Before(variables.LeapAt) {
			return 0
		}
		return -time.Second
	}
	require.EqualValues(t, 0x64, d.header(t).Settings)

	d.at = d.at.Add(time.Second) // the request arrives before the leap, and is answered after it
	answer, _ := d.ask(requestWith(0x23))
	require.EqualValues(t, 0x24, answer[0])
	require.Equal(t, variables.LeapAt.Add(-time.Second), timeIn(answer, transmitAt))
	require.Equal(t, fixtureQueued, timeIn(answer, transmitAt).Sub(timeIn(answer, receiveAt)))
}

func TestReferenceTimeIsNeverZeroOrAhead(t *testing.T) {
	d := newFixture(t, ServerConfig{})
	for _, updated := range []time.Time{{}, d.at.Add(time.Hour)} {
		d.variables.Load().Updated = updated
		answer, _ := d.ask(requestWith(0x23))
		require.WithinRange(t, timeIn(answer, referenceAt), d.at, timeIn(answer, receiveAt))
	}
}

func TestEra2036IsServed(t *testing.T) {
	d := newFixture(t, ServerConfig{})
	rollover := time.Date(2036, 2, 7, 6, 28, 16, 0, time.UTC)
	d.at = rollover.Add(-fixtureLead)
	answer, _ := d.ask(requestWith(0x23))
	require.EqualValues(t, 2, binary.BigEndian.Uint64(answer[transmitAt:]), "zero would mean no time")
	require.Equal(t, rollover.Add(-fixtureQueued), timeIn(answer, receiveAt))
}

func TestRequestQueuedAcrossAStepIsDropped(t *testing.T) {
	d := newFixture(t, ServerConfig{})
	for _, step := range []time.Duration{time.Hour, -time.Millisecond} {
		answer, drop := d.Respond(&Inbound{Packet: requestWith(0x23), From: d.from, Arrived: d.at.Add(-step)}, nil)
		require.Nil(t, answer)
		require.Equal(t, DropStale, drop)
	}
}

func TestOldVersionsAndW32timesSymmetricActiveModeAreAnswered(t *testing.T) {
	d := newFixture(t, ServerConfig{})
	for first, want := range map[byte]byte{
		0x23: 0x24, 0xe3: 0x24, 0x1b: 0x1c, 0x13: 0x14, 0x0b: 0x0c, 0x08: 0x0c, 0x19: 0x1a, 0xd9: 0x1a,
	} {
		request := requestWith(first)
		for _, transmit := range []Timestamp{fixtureNonce, 0} {
			binary.BigEndian.PutUint64(request[transmitAt:], uint64(transmit))
			answer, _ := d.ask(request)
			require.Len(t, answer, HeaderSize, "%#x", first)
			require.Equal(t, want, answer[0])
			require.Equal(t, request[transmitAt:], answer[originAt:receiveAt])
			require.True(t, -30 <= int8(answer[precisionAt]) && int8(answer[precisionAt]) <= -3)
		}
	}
}

func TestRepliesAndUnknownVersionsGetNoAnswer(t *testing.T) {
	d := newFixture(t, ServerConfig{Access: everyone(AccessRule{Limited: true, Kiss: true})})
	d.from = netip.AddrPortFrom(d.from.Addr(), Port)
	d.ask(requestWith(0x23)) // from here on, a request would earn a kiss
	for first, want := range map[byte]Drop{
		0x03: DropVersion, 0x2b: DropVersion, 0x08: DropMode, 0x20: DropMode,
		0x22: DropMode, 0x24: DropMode, 0x25: DropMode, 0x26: DropMode, 0x27: DropMode,
	} {
		answer, drop := d.ask(requestWith(first))
		require.Nil(t, answer, "%#x", first)
		require.Equal(t, want, drop, "%#x", first)
	}
}

func TestMACsAndExtensionFieldsAreToldApartByLength(t *testing.T) {
	md5 := keyOf(t, 20, "MD5")
	sha1 := keyOf(t, 24, "SHA1") // ids that read as field lengths
	d := newFixture(t, ServerConfig{Keys: Keys{20: md5, 24: sha1}})
	forged := md5.Sign(requestWith(0x23))
	forged[transmitAt]++
	for name, c := range map[string]struct {
		request []byte
		drop    Drop
		size    int
	}{
		"empty":            {nil, DropMalformed, 0},
		"47 bytes":         {requestWith(0x23)[:47], DropMalformed, 0},
		"49 bytes":         {requestWith(0x23, []byte{0}), DropMalformed, 0},
		"crypto-NAK":       {requestWith(0x23, make([]byte, 4)), DropMalformed, 0},
		"lone short field": {requestWith(0x23, fieldOf(16, 16)), DropMalformed, 0},
		"16-byte digest":   {md5.Sign(requestWith(0x23)), NotDropped, 68},
		"20-byte digest":   {sha1.Sign(requestWith(0x23)), NotDropped, 72},
		"field and MAC":    {md5.Sign(requestWith(0x23, fieldOf(16, 16))), NotDropped, 68},
		"cut digest":       {sha1.Sign(requestWith(0x23))[:68], DropBadMAC, 0},
		"forged":           {forged, DropBadMAC, 0},
		"unknown key":      {keyOf(t, 5, "MD5").Sign(requestWith(0x23)), DropUnknownKey, 0},
		"unknown field":    {requestWith(0x23, fieldOf(28, 28)), NotDropped, 48},
		"overlong field":   {requestWith(0x23, fieldOf(64, 28)), DropMalformed, 0},
		"empty field":      {requestWith(0x23, fieldOf(0, 28)), DropMalformed, 0},
		"MS-SNTP":          {requestWith(0x1b, []byte{0x51, 4, 0, 0}, make([]byte, 16)), DropMSSNTP, 0},
		"extended MS-SNTP": {requestWith(0x1b, []byte{0x51, 4, 0, 0, 0, 0, 1, 0}, make([]byte, 64)), DropMSSNTP, 0},
	} {
		answer, drop := d.ask(c.request)
		require.Equal(t, c.drop, drop, name)
		require.Len(t, answer, c.size, name)
	}
}

func TestMSSNTPIsExplained(t *testing.T) {
	d := newFixture(t, ServerConfig{})
	d.Count(&Tally{NotDropped: 3, DropMSSNTP: 2})
	status, problems := d.report()
	require.EqualValues(t, 3, status.Answered)
	require.Equal(t, map[string]uint64{"ms_sntp": 2}, status.Dropped)
	require.Len(t, problems, 1)
	require.Contains(t, problems[0].What, "MS-SNTP")
}

func TestARuleThatAsksForAKeyDropsUnsignedRequests(t *testing.T) {
	key := keyOf(t, 1, "AES128")
	d := newFixture(t, ServerConfig{Access: everyone(AccessRule{AuthenticatedOnly: true}), Keys: Keys{1: key}})
	answer, drop := d.ask(requestWith(0x23))
	require.Nil(t, answer)
	require.Equal(t, DropUnsigned, drop)
	answer, _ = d.ask(key.Sign(requestWith(0x23)))
	require.NoError(t, key.Open(answer))
}

func TestKissIsSignedAndOurClientObeysIt(t *testing.T) {
	key := keyOf(t, 1, "SHA256")
	d := newFixture(t, ServerConfig{
		Access: everyone(AccessRule{Limited: true, Kiss: true}), RateLimit: RateLimit{Interval: 3, Burst: 1}, Keys: Keys{1: key},
	})
	request := Request{Nonce: fixtureNonce, Auth: key}
	packet, err := request.Bytes(0)
	require.NoError(t, err)
	for _, want := range []error{nil, KissRate} {
		answer, _ := d.ask(packet)
		_, err = request.ReadReply(answer, 0, rtc.Instant(time.Millisecond))
		require.Equal(t, want, err)
		require.EqualValues(t, 3, answer[pollAt])
	}
}

func TestBadConfigurationChangesNothing(t *testing.T) {
	d := newFixture(t, ServerConfig{})
	for _, config := range []ServerConfig{
		{Listen: []netip.AddrPort{{}}}, {Access: []AccessRule{{}}}, {ClientMemory: -1},
		{RateLimit: RateLimit{Interval: 100}}, {RateLimit: RateLimit{Burst: -1}}, {RateLimit: RateLimit{Leak: 40}},
	} {
		require.Error(t, d.Configure(config), "%+v", config)
		require.EqualValues(t, 2, d.header(t).Stratum)
	}
}

func BenchmarkRespond(b *testing.B) {
	for _, algorithm := range []string{"none", "AES128", "SHA1"} {
		b.Run(fmt.Sprint("key=", algorithm), func(b *testing.B) {
			r := NewResponder(rtc.NewSoftware(0, 0), goodVariables(time.Now()))
			in := Inbound{Packet: requestWith(0x23)}
			config := ServerConfig{Access: everyone(AccessRule{})}
			if algorithm != "none" {
				config.Keys = Keys{1: keyOf(b, 1, algorithm)}
				in.Packet = config.Keys[1].Sign(in.Packet)
			}
			require.NoError(b, r.Configure(config))
			buffer := make([]byte, MaxPacketSize)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if i%1024 == 0 {
					in.Arrived = time.Now().Round(0)
				}
				in.From = netip.AddrPortFrom(nthClient(i), 40000)
				r.Respond(&in, buffer)
			}
		})
	}
}

func FuzzRespond(f *testing.F) {
	key := keyOf(f, 1, "SHA512")
	for _, seed := range [][]byte{
		requestWith(0x23), requestWith(0x19), requestWith(0x23, fieldOf(28, 28)),
		key.Sign(requestWith(0x1b)), key.Sign(requestWith(0x23, fieldOf(16, 16))),
	} {
		f.Add(seed)
	}
	d := newFixture(f, ServerConfig{Keys: Keys{1: key}})
	f.Fuzz(func(t *testing.T, request []byte) {
		answer, drop := d.ask(request)
		require.Equal(t, drop == NotDropped, answer != nil)
		if answer == nil {
			return
		}
		require.LessOrEqual(t, len(answer), len(request))
		require.Equal(t, request[transmitAt:HeaderSize], answer[originAt:receiveAt])
		require.Equal(t, key.Open(request) == nil, key.Open(answer) == nil, "signed exactly if the request was")
		echo, _ := d.ask(answer)
		require.Nil(t, echo, "an answer must never be answered")
	})
}
