package main

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
	"github.com/ntpd-lite/ntpd-lite/ntp"
	"github.com/ntpd-lite/ntpd-lite/ntp/nts"
)

// ntsClients is how many clients, each with keys of its own, make a load.
const ntsClients = 512

// sealedRequest is an NTS request that is sent repeatedly, because making new ones would be
// slower than the server. Neither server remembers cookies, so each costs as much as a new
// request.
type sealedRequest struct {
	packet []byte
	// auth checks the first answer; the others are known by their nonce and length.
	auth    ntp.Authenticator
	awaited int
}

// sealedRequests use their indexes, counted from 1, as nonces.
type sealedRequests []sealedRequest

// keyExchange is where a server gives keys.
type keyExchange struct {
	addr      netip.AddrPort
	authority *rig.Authority
}

// seal makes a request for each of so many new clients, and fails if the server gives no keys.
func (k keyExchange) seal(algorithm nts.Algorithm, clients int) (sealed sealedRequests, err error) {
	config := nts.ClientConfig{NoSystem: true, Certificates: map[uint32][]string{0: {k.authority.File}}, Algorithms: []nts.Algorithm{algorithm}}
	source := ntp.SourceConfig{Host: k.addr.Addr().String(), NTS: ntp.NTSOptions{On: true, Port: k.addr.Port()}}
	for i := range clients {
		client := nts.NewClient(config, func() (time.Time, int) { return time.Now(), 0 })
		ready, err := client.Endpoint(source, k.addr.Addr()).Ready(context.Background())
		if err != nil {
			return nil, err
		}
		packet, err := ntp.Request{Nonce: ntp.Timestamp(i + 1), Auth: ready.Auth}.Bytes(0)
		if err != nil {
			return nil, err
		}
		sealed = append(sealed, sealedRequest{packet: packet, auth: ready.Auth})
	}
	return sealed, nil
}

func (k keyExchange) mustSeal(t *trial, algorithm nts.Algorithm, clients int) sealedRequests {
	sealed, err := k.seal(algorithm, clients)
	t.must(err)
	return sealed
}

func (s sealedRequests) packets() (packets [][]byte) {
	for _, request := range s {
		packets = append(packets, request.packet)
	}
	return packets
}

func (s sealedRequests) ask(serial uint64) []byte {
	request := &s[serial%uint64(len(s))]
	request.awaited++
	return request.packet
}

func (s sealedRequests) claim(nonce uint64, answer []byte) bool {
	if nonce-1 >= uint64(len(s)) {
		return false
	}
	request := &s[nonce-1]
	if request.awaited == 0 || len(answer) != len(request.packet) || request.auth != nil && request.auth.Open(answer) != nil {
		return false
	}
	request.auth = nil
	request.awaited--
	return true
}

func compareNTS(t *trial) {
	authority := rig.NewAuthority(t)
	identity := authority.Issue("127.0.0.1")
	start := func(server func(*trial, string, ...string) timeServer) (timeServer, keyExchange) {
		addr := netip.MustParseAddrPort(rig.FreeAddr(t))
		return server(t, everyAddress, append(identity.Lines(), fmt.Sprint("ntsport ", addr.Port()), "ntsprocesses 0")...), keyExchange{addr, authority}
	}
	ours, ourKeys := start(startOurs)
	theirs, theirKeys := start(startTheirs)
	separateCores(t, ours.pid, theirs.pid)
	loadOf := func(sealed sealedRequests) load {
		return load{clients: 1 << 16, window: fullWindow, length: t.length, sealed: sealed}
	}

	var costs []figure
	// Neither server keeps anything of a client, so a few clients cost as much as a crowd.
	for _, c := range []struct {
		algorithm nts.Algorithm
		ratio     string
	}{
		{nts.AESSIVCMAC256, "nts_siv"},
		{nts.AES128GCMSIV, "nts_gcm_siv"},
	} {
		theirRequests, err := theirKeys.seal(c.algorithm, ntsClients)
		if err != nil && c.algorithm != nts.AESSIVCMAC256 { // the one that every server has
			t.Logf("no figures for %v: chronyd %v", c.algorithm, err)
			continue
		}
		t.must(err)
		ourRequests := ourKeys.mustSeal(t, c.algorithm, ntsClients)
		compare := compareWithChronyd(t,
			func() turn { return ours.under(t, loadOf(ourRequests)) },
			func() turn { return theirs.under(t, loadOf(theirRequests)) })
		what := fmt.Sprintf("%v: ", c.algorithm)
		costs = append(costs, compare(figure{What: what + "valid answers a CPU-second", Ratio: c.ratio}, perCPU))
		compare(figure{What: what + "valid answers a second"}, perSecond)
		compare(figure{What: what + "invalid answers", LowerIsBetter: true}, invalid)
		compare(figure{What: what + "µs from transmit stamp to arrival, median", LowerIsBetter: true}, latenessAt(0.5))
		compare(figure{What: what + "µs from transmit stamp to arrival, 99th percentile", LowerIsBetter: true}, latenessAt(0.99))
	}
	worse := slices.MinFunc(costs, func(a, b figure) int { return cmp.Compare(a.Ours/a.Theirs, b.Ours/b.Theirs) })
	worse.What = "valid answers a CPU-second, with the cipher that favours chronyd"
	worse.Ratio = "nts_crowd"
	t.record(worse)
}
