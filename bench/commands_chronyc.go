package main

import (
	"fmt"
	"net/netip"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// chronycOperations sets up a fixture. A large one has 64 servers, 65,536 NTP clients, 5,000 access
// rules in its file, and 1,000 more from earlier orders. The orders for the hardware clock are left
// out, and so are shutdown and those that chronyc 4.3 lacks.
func chronycOperations(s *fixture) []operation {
	socket := rig.Dir(s) + "/chronyd.sock"
	listen := rig.FreeAddr(s)
	lines := []string{"listen " + listen, "bindcmdaddress " + socket, "clientloglimit 16000000", "smoothtime 400 0.001", "allow 127.0.0.0/8"}
	for range s.size(1, 63) {
		lines = append(lines, "server "+rig.StartMock(s, 0, nil).Addr)
	}
	// chronyc names a source by its address alone, which the mocks share.
	named := fmt.Sprintf("server 127.0.0.2 port %d", rig.FreePort(s))
	added := fmt.Sprintf("add server 127.0.0.3 port %d", rig.FreePort(s))
	lines = append(lines, named)
	for i := range s.size(1, 5000) {
		lines = append(lines, fmt.Sprintf("%s 10.%d.%d.0/24", []string{"allow", "deny"}[i%2], i>>8, i&255))
	}
	s.daemon = rig.StartDaemon(s, lines...)
	s.processes = append(s.processes, s.daemon.Process)
	s.daemon.AwaitSync()
	load{server: netip.MustParseAddrPort(listen), clients: 1 << 16, window: 1, length: rig.Patience, enough: s.size(1, 1<<16)}.run(s.trial)

	send := func(orders ...string) error {
		return runSilently(rig.Peer(s, "chronyc", append([]string{"-n", "-h", socket, "-m"}, orders...)...))
	}
	order := func(line string) operation {
		return operation{what: "chronyc " + line, do: func() error { return send(line) }}
	}
	var earlier []string
	for i := range s.size(1, 1000) {
		earlier = append(earlier, fmt.Sprintf("deny 172.%d.%d.0/24", 16+i>>8, i&255))
	}
	s.must(send(earlier...))
	present := false
	setPresent := func(wanted bool) func() error {
		return func() error {
			if present == wanted {
				return nil
			}
			present = wanted
			if wanted {
				return send(added)
			}
			return send("delete 127.0.0.3")
		}
	}
	return []operation{
		call("chronyc add server", setPresent(true)).after(setPresent(false)),
		call("chronyc delete", setPresent(false)).after(setPresent(true)),
		order("tracking"), order("sources"), order("clients"), order("clients -r"), order("smoothing"), order("manual list"),
		order("minpoll 127.0.0.2 5"), order("maxpoll 127.0.0.2 9"), order("maxdelay 127.0.0.2 0.5"),
		order("maxdelayratio 127.0.0.2 4"), order("maxdelaydevratio 127.0.0.2 8"), order("minstratum 127.0.0.2 2"),
		order("polltarget 127.0.0.2 10"),
		order("offline"), order("online"), order("burst 1/2"), order("refresh"), order("reselect"),
		order("allow 192.0.2.0/24"), order("deny 192.0.2.128/25"), order("accheck 10.0.0.1"),
		order("cmdallow 192.0.2.0/24"), order("cmddeny 192.0.2.128/25"), order("cmdaccheck 192.0.2.1"),
		order("makestep 0.1 3"), order("local stratum 9"), order("local off"), order("manual on"),
		order("smoothtime reset"), order("dump"), order("reload sources"),
	}
}
