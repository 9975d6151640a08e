package txn

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/sys/wirejson"
)

// forwardBufferTimeout is how long a forwarded read keeps the memory for its reply. One that
// takes longer is waiting for a lock, whose holder may need that memory.
const forwardBufferTimeout = 500 * time.Millisecond

// forwarded is a request for a transaction that is on another node.
type forwarded struct {
	home    string
	request api.TxnRequest
	done    func(api.TxnResult, error)
	buffer  replyBuffer
	// call is set once it has been sent.
	call      uint64
	cancelled bool
}

func (s *Session) forward(home string, r api.TxnRequest, done func(api.TxnResult, error)) (cancel func()) {
	f := &forwarded{home: home, request: r, done: done, buffer: replyBuffer{client: s.client}}
	if len(r.Steps) == 0 && r.End == api.Abort {
		s.sendForward(f)
	} else {
		s.forwarding = append(s.forwarding, f)
		if len(s.forwarding) == 1 {
			s.forwardNext()
		}
	}
	return func() {
		f.cancelled = true
		if f.call != 0 {
			s.sendCancel(f)
		}
	}
}

// forwardNext sends the oldest request once there is room for the largest reply that it could get.
func (s *Session) forwardNext() {
	f := s.forwarding[0]
	size := 0
	for _, step := range f.request.Steps {
		if step.Reads() {
			size = min(size+longestPage, maxRead)
		}
	}
	f.buffer.await(size, func() {
		s.sendForward(f)
		s.forwarding[0] = nil
		s.forwarding = s.forwarding[1:]
		if len(s.forwarding) > 0 {
			s.client.Queue.Add(stepBytes(s.forwarding[0].request.Steps), s.forwardNext)
		}
	})
}

func (s *Session) sendForward(f *forwarded) {
	m := s.manager
	timeout := m.node.After(forwardBufferTimeout, f.buffer.release)
	finish := func(result api.TxnResult, err error) {
		timeout.Stop()
		f.done(result, err)
		f.buffer.release()
	}
	unreachable := func() {
		finish(api.TxnResult{}, api.Errorf(api.Unavailable, "the transaction is on node %.64q, which is out of reach", f.home))
	}
	if !m.node.Up(f.home) {
		m.node.Defer(unreachable)
		return
	}
	if !slices.Contains(s.homes, f.home) {
		s.homes = append(s.homes, f.home)
	}
	message := &request{header: header{kind: forwardKind}, number: s.serial}
	message.forwarded, _ = wirejson.Marshal(f.request) // It came as JSON.
	m.messenger.startCall(call{to: f.home, done: func(answer *reply) {
		var result api.TxnResult
		if answer.err == nil {
			answer.err = wirejson.Unmarshal(answer.forwarded, &result)
		}
		if errors.Is(answer.err, api.Unknown) && f.request.End != api.Commit {
			unreachable()
		} else {
			finish(result, answer.err)
		}
	}}, message)
	f.call = message.call
	if f.cancelled {
		s.sendCancel(f)
	}
	if s.closed {
		s.sendDisconnect(f.home)
	}
}

func (s *Session) sendCancel(f *forwarded) {
	s.manager.messenger.send(f.home, &request{header: header{kind: cancelKind, call: f.call}, number: s.serial})
}

func (s *Session) sendDisconnect(home string) {
	s.manager.messenger.send(home, &request{header: header{kind: disconnectKind}, number: s.serial})
}

// sessionID names a session by its node and its number there.
type sessionID struct {
	node    string
	session uint64
}

// proxyTable has a node's proxies. A proxy is a local session that stands for a client of another node.
type proxyTable struct {
	manager  *Manager
	sessions map[sessionID]*Session
}

// serveProxy handles a message for a proxy.
func (t *proxyTable) serveProxy(from string, r *request) {
	id := sessionID{from, r.number}
	s := t.sessions[id]
	switch {
	case r.kind == forwardKind:
		if s == nil {
			v := t.manager.accounts.openAccount(from, r.number)
			s = t.manager.NewClientSession(v.Client)
			s.account = v
			s.cancels = map[uint64]func(){}
			t.sessions[id] = s
		}
		s.serve(from, r)
	case s == nil:
	case r.kind == disconnectKind:
		t.closeProxy(id)
	case s.cancels[r.call] != nil:
		s.cancels[r.call]()
	}
}

func (s *Session) serve(from string, r *request) {
	m := s.manager
	var decoded api.TxnRequest
	if err := wirejson.Unmarshal(r.forwarded, &decoded); err != nil {
		m.messenger.reply(from, r, &reply{err: err})
		return
	}
	memory := m.accounts.newAllocation(from, r.number)
	var refusal error
	if memory.holdRequest(lockRequestCost+ReplyCopies*len(r.forwarded)) != nil {
		refusal = api.Errorf(api.Unavailable, "%s, which has the transaction, has no memory for more requests", m.node.Name())
		if decoded.Txn == "" {
			memory.release()
			m.messenger.reply(from, r, &reply{err: refusal})
			return
		}
		// The transaction must not commit without these steps.
		decoded = api.TxnRequest{Txn: decoded.Txn, End: api.Fail}
	}
	s.cancels[r.call] = s.Do(decoded, nil, func(result api.TxnResult, err error) {
		memory.release()
		err = cmp.Or(refusal, err)
		delete(s.cancels, r.call)
		encoded, _ := wirejson.Marshal(result) // It holds only numbers and text.
		if len(encoded) > maxRead*3/2 {
			encoded = nil
			err = errLongRead
		}
		m.messenger.reply(from, r, &reply{forwarded: encoded, err: err})
	})
}

func (t *proxyTable) closeProxy(id sessionID) {
	s := t.sessions[id]
	delete(t.sessions, id)
	for _, call := range slices.Sorted(maps.Keys(s.cancels)) {
		s.cancels[call]()
	}
	s.Close()
	t.manager.accounts.closeAccount(s.account)
}

func (t *proxyTable) closeProxies(node string) {
	for _, id := range slices.SortedFunc(maps.Keys(t.sessions), func(a, b sessionID) int { return cmp.Compare(a.session, b.session) }) {
		if id.node == node {
			t.closeProxy(id)
		}
	}
}
