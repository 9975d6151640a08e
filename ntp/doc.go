// Package ntp speaks the Network Time Protocol (RFC 5905) as client and server.
//
// The Responder turns a request into an answer, the Poller decides whom to ask and
// when, and ReadReply is the one check that every answer must pass. None of them
// touches a socket. Sockets are used only in lookup.go, clientbinding.go, signd.go and
// the _linux.go files.
//
// # Messages
//
// A client's request (mode 3) gets a server's answer (mode 4), a kiss-o'-death, or
// nothing. Each request that gets no time is counted under a Drop. In the interleaved
// mode of RFC 9769, a second request fetches the exact transmit timestamp of the first
// answer. Monitoring requests (mode 6) go to a ControlHandler.
//
// # Invariants of the server
//
// A Responder's answer is never longer than its request, and never leaves before its
// transmit timestamp. Serving plain NTP allocates nothing.
//
// # States of a source
//
// A server or pool line is looked up, and each address that it uses becomes a source.
// A source begins with a burst of requests, and is then polled at the interval that the
// SampleSink asks for. A RATE kiss slows it down. One that is unreachable, denied or
// outvoted is replaced, if its name has another address.
//
// # An order for reading
//
// Both sides:
//
//	packet.go, key.go                the wire format, and symmetric keys
//	interleave.go                    the interleaved mode
//	card.go, timestamping_linux.go   timestamps from network cards and from the kernel
//	cards_linux.go                   setting up those cards, and following their clocks
//
// The client:
//
//	config.go                        a server or pool line
//	reply.go, errors.go              the checks of an answer, and why it can fail them
//	poller.go, poller_source.go      when each source is asked
//	poller_names.go, lookup.go       from names to sources
//	poller_orders.go                 an operator's changes to sources
//	poller_report.go                 what is reported of them
//	inflight.go                      recognising a request that comes back to this daemon
//	exchange_linux.go                one exchange on a socket
//	clientbinding.go                 where it leaves from
//	portwatch_linux.go               noticing answers that come from another address
//
// The server:
//
//	serverconfig.go, access.go       who is served
//	clients.go                       the rate limit
//	responder.go, respond.go         from a request to its answer
//	group.go                         timestamping answers as they leave
//	server_linux.go, batch_linux.go  the sockets
//	alarm_linux.go                   how a busy socket lets requests collect
//	listenrules.go                   which of the host's addresses have them
//	mssntp.go, signd.go              answers that Samba signs, for Windows domain members
package ntp
