package ntp

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

// A Windows domain member takes time only from answers that are signed with the key of its
// machine account (MS-SNTP). Samba has those keys, so each such answer goes through it.

const (
	// sambaQueueSize is how many requests may wait for Samba, and sambaQueueShare is how many
	// of them may come from one address, so that one client cannot keep the others out.
	sambaQueueSize  = 1024
	sambaQueueShare = 16
	// sambaQueueTime is how long a request may wait there.
	sambaQueueTime = 5 * time.Second
	// sambaCheckInterval is how often an idle signer checks that Samba is there.
	sambaCheckInterval = 5 * time.Second
)

// memberRequest is a domain member's request that waits for Samba.
type memberRequest struct {
	// draft has no part in the transport's memory.
	draft draft
	from  netip.Addr
	keyID [keyIDSize]byte
	// send reports whether the answer left. Any goroutine may call it.
	send func(answer []byte) bool
}

// handToSamba takes a request that draft has refused with DropMSSNTP. If its rule allows, it
// queues the request, and the outcome is counted later. It never waits.
func (r *Responder) handToSamba(in *Inbound, now time.Time, send func([]byte) bool) Drop {
	policy := r.policy.Load()
	from := in.From.Addr().Unmap()
	rule := policy.access.ruleFor(from)
	samba := r.samba.Load()
	if samba == nil || !rule.MSSNTP {
		return DropMSSNTP
	}
	// A member would discard a kiss-o'-death that is not signed, so it is sent none.
	if policy.admit(from, rule, now.Sub(r.started)) != giveTime {
		return DropLimited
	}
	waited := now.Sub(in.Arrived)
	if waited < 0 || waited > maxWait {
		return DropStale
	}
	request := &memberRequest{from: from, keyID: memberKeyID(in.Packet), send: send}
	request.draft = draft{header: make([]byte, HeaderSize), arrived: now.Add(-waited)}
	answerMode, _ := classify(in)
	head := (*answerHeader)(request.draft.header)
	head.begin(in.Packet, answerMode, r.precision)
	if rule.Limited {
		head.raisePoll(policy.limit.Interval)
	}
	if !samba.enqueue(request) {
		return DropSambaFailed
	}
	return NotDropped
}

// memberKeyID returns the key id of the plain authenticator: the account's number, with a top
// bit that asks for its previous key. That is the only form that Samba signs, so an extended
// authenticator, which has a flag in place of that bit, is converted to it.
func memberKeyID(request []byte) (keyID [keyIDSize]byte) {
	const flagsAt, useOldKey = HeaderSize + keyIDSize + 1, 1
	id := binary.LittleEndian.Uint32(request[HeaderSize:])
	if len(request) > HeaderSize+minMACSize && request[flagsAt]&useOldKey != 0 {
		id |= 1 << 31
	}
	binary.LittleEndian.PutUint32(keyID[:], id)
	return keyID
}

// sambaSigner has the queued answers signed, one at a time, on a goroutine of its own.
type sambaSigner struct {
	dir       string
	responder *Responder
	log       *slog.Logger
	queue     chan *memberRequest
	cancel    context.CancelFunc
	running   sync.WaitGroup
	signed    atomic.Uint64
	// problem is nil while Samba answers.
	problem atomic.Pointer[api.Problem]

	// mu guards waiting, which counts the queued requests of each address.
	mu      sync.Mutex
	waiting map[netip.Addr]int
}

func startSambaSigner(dir string, responder *Responder, log *slog.Logger) *sambaSigner {
	ctx, cancel := context.WithCancel(context.Background())
	s := &sambaSigner{
		dir: dir, responder: responder, log: log, cancel: cancel,
		queue: make(chan *memberRequest, sambaQueueSize), waiting: map[netip.Addr]int{},
	}
	s.running.Go(func() { s.run(ctx) })
	return s
}

func (s *sambaSigner) stop() {
	s.cancel()
	s.running.Wait()
}

// enqueue reports whether there was room for the request.
func (s *sambaSigner) enqueue(request *memberRequest) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting[request.from] == sambaQueueShare {
		return false
	}
	select {
	case s.queue <- request:
		s.waiting[request.from]++
		return true
	default:
		return false
	}
}

func (s *sambaSigner) dequeued(request *memberRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting[request.from]--
	if s.waiting[request.from] == 0 {
		delete(s.waiting, request.from)
	}
}

func (s *sambaSigner) run(ctx context.Context) {
	samba := &signdClient{dir: s.dir}
	defer samba.hangUp()
	check := time.NewTicker(sambaCheckInterval)
	defer check.Stop()
	s.note(ctx, samba.check(ctx))
	for {
		select {
		case <-ctx.Done():
			return
		case <-check.C:
			s.note(ctx, samba.check(ctx))
		case request := <-s.queue:
			s.dequeued(request)
			s.responder.counts[s.answer(ctx, samba, request)].Add(1)
			check.Reset(sambaCheckInterval)
		}
	}
}

// answer timestamps an answer only when its turn has come. Its time in the queue thus lies
// between its two timestamps, where the client subtracts it.
func (s *sambaSigner) answer(ctx context.Context, samba *signdClient, request *memberRequest) Drop {
	r := s.responder
	if r.now().Sub(request.draft.arrived) > sambaQueueTime {
		return DropSambaFailed
	}
	signed, err := samba.sign(ctx, request.keyID, func() []byte { return r.finish(&request.draft) })
	if errors.Is(err, errSambaRefused) {
		s.note(ctx, nil)
		return DropSambaRefused
	}
	s.note(ctx, err)
	switch {
	case err != nil:
		return DropSambaFailed
	case !request.send(signed):
		return DropUnsent
	}
	s.signed.Add(1)
	return NotDropped
}

// note records whether Samba answers, and logs each change.
func (s *sambaSigner) note(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	if err == nil {
		if s.problem.Swap(nil) != nil {
			s.log.Info("Samba can be reached again", "socket", SambaSocket(s.dir))
		}
		return
	}
	problem := api.Problem{What: fmt.Sprintf("Windows domain members get no time: %v", err), Remedy: "check Samba's log"}
	if advice, ok := errors.AsType[Advised](err); ok {
		problem.Remedy = advice.Remedy()
	}
	if previous := s.problem.Swap(&problem); previous == nil || *previous != problem {
		s.log.Warn(problem.String())
	}
}
