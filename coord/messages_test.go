package coord_test

import (
	"slices"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/flow"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/coord/snapshot"
)

// fuzzedServices leaves out those that carry Raft's messages and proposals. Raft trusts its members, and stops at what none would send.
var fuzzedServices = []mesh.ServiceID{mesh.Events, mesh.Election, mesh.Mutex, mesh.Snapshot, mesh.Flow, mesh.Holders, mesh.Pacing}

// startPair starts a mesh of two hosts, and shows see every message that either receives.
func startPair(see func(mesh.Message)) *site {
	s := newSite(1)
	s.lines = []mesh.Member{s.newLine(), s.newLine()}
	for _, line := range s.lines {
		h := s.install(line.Name, s.lines)
		s.hosts = append(s.hosts, h)
		s.boot(h)
		h.Node.Tap(see)
	}
	s.commitOnAll()
	return s
}

func (s *site) commitOnAll() {
	for _, h := range s.hosts {
		s.retryCommand("puts a key", func() error {
			return s.call(h, func(done func(error)) {
				transact(h, api.Step{Op: api.Put, Key: "k", Value: api.Value("v")}, func(_ api.TxnResult, err error) { done(err) })
			})
		})
	}
}

// useEveryService starts a call of each service on every host, and waits for none.
func (s *site) useEveryService() {
	for _, h := range s.hosts {
		h.Do(func() {
			(&clients{site: s}).lock(h)
			h.Services.Events(func(api.Events) {})
			h.Services.Elect(func(api.Election) {})
			h.Services.Locks.Holder("job", func(*api.Claim, error) {})
			h.Services.Cuts.Take(func(*snapshot.Cut) {})
			put := api.Action{Txn: []api.TxnStep{{Op: api.Put, Key: "k", Value: "v"}}}
			run := api.FlowArgs{ID: h.Name, Flow: api.Flow{Name: "f", Tasks: []api.Task{{Name: "t", Action: put}}}}
			h.Services.Flows.Start(flow.Caller{}, run, func(error) {})
		})
	}
}

// FuzzMessageOfAMember has one member send any message while calls are under way. Its peer must not crash, and the stores must go on.
func FuzzMessageOfAMember(f *testing.F) {
	// The seeds are real messages, one of each length.
	seen := map[[2]int]bool{}
	s := startPair(func(m mesh.Message) {
		service := slices.Index(fuzzedServices, m.Service)
		if kind := [2]int{service, len(m.Payload)}; service >= 0 && !seen[kind] {
			seen[kind] = true
			f.Add(uint(service), m.Payload, len(seen)%2 == 0)
		}
	})
	s.useEveryService()
	s.Run(time.Second)
	require.Greater(f, len(seen), len(fuzzedServices))

	f.Fuzz(func(t *testing.T, service uint, payload []byte, fromFirst bool) {
		cryptotest.SetGlobalRandom(t, 1) // Raft draws its timeouts from there.
		s := startPair(func(mesh.Message) {})
		from, to := s.hosts[0], s.hosts[1]
		if !fromFirst {
			from, to = to, from
		}
		s.useEveryService()
		from.Forge(to, fuzzedServices[service%uint(len(fuzzedServices))], payload)
		s.Run(time.Second)
		s.commitOnAll()
	})
}
