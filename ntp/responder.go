package ntp

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/rtc"
)

// Responder turns requests into answers, for every transport. Any number of
// goroutines may use it at once. It serves nobody until it is configured.
type Responder struct {
	clock          rtc.Clock
	variables      *atomic.Pointer[SystemVariables]
	now            func() time.Time
	since          func(time.Time) time.Duration
	started        time.Time
	precision      int8
	policy         atomic.Pointer[policy]
	controlHandler atomic.Pointer[ControlHandler]
	verifier       atomic.Pointer[Verifier]
	samba          atomic.Pointer[sambaSigner]
	departures     *departureTable
	cards          atomic.Pointer[Cards]
	counts         [outcomes]atomic.Uint64
	// ownRequests is nil unless the same daemon is also a client.
	ownRequests *InFlight
}

// NewResponder returns a responder that serves clock, as variables describe it.
func NewResponder(clock rtc.Clock, variables *atomic.Pointer[SystemVariables]) *Responder {
	r := &Responder{clock: clock, variables: variables, now: time.Now, since: time.Since, started: time.Now(), precision: Precision()}
	r.departures = &departureTable{seed: maphash.MakeSeed()}
	r.policy.Store(&policy{access: newAccessList(nil), clients: newClientTable(0)})
	return r
}

// Configure applies all of config but Listen, or on an error nothing. Clients
// are remembered unless their table changes size.
func (r *Responder) Configure(config ServerConfig) error {
	if err := config.Validate(); err != nil {
		return err
	}
	clients := r.policy.Load().clients
	if memory := cmp.Or(config.ClientMemory, DefaultClientMemory); bucketsIn(memory) != len(clients.buckets) {
		clients = newClientTable(memory)
	}
	r.policy.Store(&policy{
		access: newAccessList(config.Access), limit: config.RateLimit, allowance: allowanceOf(config.RateLimit),
		keys: config.Keys, clients: clients,
	})
	return nil
}

// RefuseOwnRequests makes the responder give no time to the requests in flight,
// whose exchanges then end in ErrLoop. It must be called before serving starts.
func (r *Responder) RefuseOwnRequests(requests *InFlight) { r.ownRequests = requests }

// Count adds a transport's tally to the totals, and clears it.
func (r *Responder) Count(tally *Tally) {
	for outcome, n := range tally {
		if n > 0 {
			r.counts[outcome].Add(n)
		}
	}
	*tally = Tally{}
}

// Clients lists the allowed addresses that have lately asked for the time.
func (r *Responder) Clients() api.Clients {
	return api.Clients{Clients: r.policy.Load().clients.list(r.now().Sub(r.started))}
}

// report returns the totals, and the problems that they point to.
func (r *Responder) report() (status api.ServerStatus, problems []api.Problem) {
	status = api.ServerStatus{Listening: []string{}, Answered: r.counts[NotDropped].Load(), Dropped: map[string]uint64{}}
	for drop := NotDropped + 1; drop < outcomes; drop++ {
		if n := r.counts[drop].Load(); n > 0 {
			status.Dropped[drop.String()] = n
		}
	}
	if n := r.counts[DropMSSNTP].Load(); n > 0 {
		problems = append(problems, api.Problem{
			What: fmt.Sprintf("Windows domain members ask for time signed by a domain controller (MS-SNTP), and get none (requests: %d)", n),
			Remedy: "on a Samba domain controller, add ntpsigndsocket, or mssntp to their restrict line; " +
				"elsewhere, have them use plain NTP: w32tm /config /syncfromflags:manual /manualpeerlist:HOST,0x8 /update",
		})
	}
	if samba := r.samba.Load(); samba != nil {
		status.Signed = samba.signed.Load()
		if problem := samba.problem.Load(); problem != nil {
			problems = append(problems, *problem)
		}
	}
	return status, problems
}

// SystemVariables is what a server tells its clients about its clock. It is never
// changed once published, and its zero value is "not synchronised".
type SystemVariables struct {
	Synchronized bool
	Stratum      uint8
	RefID        uint32
	// Updated is when the clock last had a sample, on the steered scale.
	Updated   time.Time
	RootDelay time.Duration
	// RootDispersion holds at At, on the steered scale, and grows from there by
	// Growth seconds a second.
	RootDispersion time.Duration
	At             time.Time
	Growth         float64
	// Leap is announced until LeapAt, on the steered scale.
	Leap   rtc.Leap
	LeapAt time.Time
	// Shift, unless nil, returns what to add to a steered time to get the time
	// served. It is set around a leap second and under smoothtime, and must not allocate.
	Shift func(steered time.Time) time.Duration
}

// Drop is why a request got no time.
type Drop uint8

// The outcomes of a request. Transports find the last three.
const (
	NotDropped       Drop = iota
	DropDenied            // no rule allows its address
	DropMalformed         // a wrong length, or a broken extension field
	DropVersion           // not NTP version 1 to 4
	DropMode              // not a request for the time
	DropLimited           // over the rate limit; it may have got a kiss-o'-death
	DropUnsigned          // no MAC, where the rule asks for one
	DropUnknownKey        // a MAC from a key that we lack
	DropBadMAC            // a MAC that does not match
	DropNTSCookie         // an NTS cookie that is not ours, or too old; it got a NAK
	DropNTSProof          // an NTS authenticator that does not match; it got a NAK
	DropMSSNTP            // asks for a domain controller's signature, which its rule does not offer
	DropSambaRefused      // names an account for which Samba does not sign
	DropSambaFailed       // Samba could not be reached, or was too slow or too busy
	DropStale             // waited too long, or across a step of the clock
	DropLoop              // sent by this daemon itself; it got a kiss-o'-death
	DropBroadcast         // not sent to an address of our own
	DropOverflow          // arrived at a full queue
	DropUnsent            // the network refused the answer
	outcomes
)

var dropNames = [outcomes]string{
	NotDropped: "answered", DropDenied: "denied", DropMalformed: "malformed", DropVersion: "version",
	DropMode: "mode", DropLimited: "limited", DropUnsigned: "unsigned", DropUnknownKey: "unknown_key",
	DropBadMAC: "bad_mac", DropMSSNTP: "ms_sntp", DropStale: "stale", DropBroadcast: "broadcast",
	DropOverflow: "overflow", DropUnsent: "unsent", DropNTSCookie: "nts_cookie", DropNTSProof: "nts_proof",
	DropLoop: "loop", DropSambaRefused: "samba_refused", DropSambaFailed: "samba_failed",
}

// String returns the name under which the status counts d.
func (d Drop) String() string { return dropNames[d] }

// Tally counts outcomes, indexed by Drop. A transport fills one for each batch
// and hands it to Responder.Count, so that cores share no counter per request.
type Tally [outcomes]uint64

// modeControl is the mode of ntpq's requests.
const modeControl mode = 6

// ControlHandler answers a monitoring request (mode 6) with any number of packets. They
// may be longer than the request, so it decides for itself whom to answer.
type ControlHandler func(from netip.Addr, request []byte) [][]byte

// SetControlHandler makes the sockets pass mode 6 requests to handler.
func (r *Responder) SetControlHandler(handler ControlHandler) { r.controlHandler.Store(&handler) }

func isControlRequest(packet []byte) bool {
	return len(packet) > 0 && settings(packet[0]).mode() == modeControl
}
