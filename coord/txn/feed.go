package txn

import (
	linked "container/list"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
)

// purpose is what a feed reads.
type purpose uint8

const (
	scanning purpose = iota
	watching
	logging
)

// Feed reads a span of a store, a page at a time, as fast as its caller asks.
type Feed struct {
	manager *Manager
	store   *store
	purpose purpose
	// request is the next to make.
	request *request
	err     error
	closed  bool
	// position is where the changes go on from, and revision is the latest of which all have come.
	// Both are those of the store with this origin.
	position, revision, origin uint64

	// lasting says that the watch outlasts a store that is out of reach, and changes that were missed.
	lasting bool
	// reset and outOfTouch say that the next update must have Reset, and that the last one had OutOfTouch.
	reset, outOfTouch bool
	// told is when the caller last got an update.
	told mesh.Time
	// parked is its place among the store's watches that wait for a leader.
	parked *linked.Element

	client Client
	// got is set while the caller waits for an update.
	got func(update api.Update, last bool, err error)
	// buffer holds the latest update, unless that belongs to poll. Either is kept until the next
	// update is asked for.
	buffer replyBuffer
	poll   *sharedPoll
}

// Scan reads a span's pairs as of one instant.
func (s *Session) Scan(span api.Span) *Feed { return s.newFeed(span, scanning) }

// Log reads the changes that the store remembers.
func (s *Session) Log(span api.Span) *Feed { return s.newFeed(span, logging) }

func (s *Session) newFeed(span api.Span, purpose purpose) *Feed {
	f := s.manager.newFeed(span, s.trusted, purpose)
	f.client = s.client
	f.buffer.client = s.client
	f.request.session = s.wireID()
	return f
}

func (m *Manager) newFeed(s api.Span, trusted bool, purpose purpose) *Feed {
	wanted := want{span: span{s.Key, s.Prefix}, mode: shared, read: true}
	f := &Feed{manager: m, purpose: purpose}
	var fenced family
	f.store, f.err = m.find(s.Store)
	if f.err == nil {
		f.err = checkSpan(wanted.span, trusted)
	}
	if f.err == nil {
		f.err = fenced.addFences(s.Fences)
	}
	if f.err == nil && s.KeysOnly && purpose != scanning {
		f.err = api.Errorf(api.Invalid, `only a scan takes the field "keys_only"`)
	}
	f.request = &request{
		header: header{kind: lockKind}, txn: m.serials.newID(), age: m.clock.tick(), first: true, fences: fenced.fences, wants: []want{wanted}, action: scan,
		keysOnly: s.KeysOnly,
	}
	if purpose == logging {
		f.request.kind = logKind
	}
	return f
}

// Next gets one update. After the last, or an error, call only Close.
func (f *Feed) Next(got func(update api.Update, last bool, err error)) {
	f.got = got
	f.dropUpdate()
	switch {
	case f.err != nil:
		f.fail(f.err)
	case f.closed:
		f.fail(errCanceled)
	case f.outOfTouch:
		f.park()
	default:
		f.ask()
	}
}

// ask makes the next request of the store's leader.
func (f *Feed) ask() {
	switch f.request.kind {
	case pollKind:
		f.store.watch(f)
	case seekKind:
		f.seek()
	case lockKind:
		f.manager.fetcher.fetch(&f.buffer, true, f.callWithRetry, f.takePage)
	case logKind:
		f.buffer.await(longestPage, func() {
			f.manager.fetcher.largeReplies.enter(pageSize, func(p slot) {
				f.callWithRetry(0, func(answer *reply) {
					p.leave()
					f.takePage(answer)
				})
			})
		})
	default:
		f.buffer.await(longestPage, func() { f.store.nextPage(f.request.txn, f.takePage) })
	}
}

func (f *Feed) callWithRetry(limit int, done func(*reply)) {
	f.request.replyLimit = limit
	f.store.callWithRetry(f.request, func() bool { return !f.closed }, func(answer *reply) {
		if f.closed {
			answer.needs = 0
		}
		done(answer)
	})
}

func (f *Feed) takePage(answer *reply) {
	if f.closed {
		f.store.releaseReader(f.request.txn) // The request may have started a reader since.
		return
	}
	f.buffer.trim(answer)
	if answer.err != nil {
		f.takeError(answer.err)
		return
	}
	if f.request.kind == lockKind {
		f.advance(answer)
	}
	f.request.kind = pollKind
	if answer.more {
		f.request.kind = pageKind
	}
	update := f.progress()
	update.Pairs = answer.pairs()
	update.Changes = answer.changes
	update.Listing = answer.more && f.purpose != logging
	update.Reset = f.reset
	f.reset = false
	f.deliver(update, !answer.more && f.purpose != watching, nil)
}

// advance records how far a reply has brought the feed.
func (f *Feed) advance(answer *reply) {
	f.position = answer.position
	f.revision = answer.revision
	f.origin = answer.origin
}

// progress returns an update that says only how far the feed has come.
func (f *Feed) progress() api.Update { return api.Update{Revision: f.revision, StoreID: f.origin} }

// deliver ends the caller's wait, if there is one.
func (f *Feed) deliver(update api.Update, last bool, err error) {
	if got := f.got; got != nil {
		f.got = nil
		f.told = f.manager.node.Now()
		f.outOfTouch = update.OutOfTouch != ""
		got(update, last, err)
	}
}

func (f *Feed) fail(err error) {
	if got := f.got; got != nil {
		f.got = nil
		f.manager.node.Defer(func() { got(api.Update{}, true, err) })
	}
}

// Shared returns a function that gives the latest update as JSON, or nil unless
// other feeds may have the same update. Any goroutine may call that function.
func (f *Feed) Shared() func() []byte {
	if f.poll == nil {
		return nil
	}
	return f.poll.encoded
}

func (f *Feed) dropUpdate() {
	f.buffer.release()
	if f.poll != nil {
		f.poll.leave()
		f.poll = nil
	}
}

// Close frees what the node and the leader keep for the feed. A Next that is under way fails.
func (f *Feed) Close() {
	if f.closed {
		return
	}
	f.closed = true
	f.dropUpdate()
	f.fail(errCanceled)
	f.unpark()
	if f.store != nil && f.request.kind != pollKind {
		f.store.releaseReader(f.request.txn)
	}
}

// nextPage goes on with a reader, which does not outlive its leader.
func (s *store) nextPage(reader txnID, done func(*reply)) {
	s.fetcher.largeReplies.enter(2*pageSize, func(p slot) {
		take := func(answer *reply) {
			p.leave()
			if leaderChanged(answer.err) {
				answer.err = api.Errorf(api.Unavailable, "store %s changed its leader while it was being read: try again", s.name)
			}
			done(answer)
		}
		if s.leader == "" {
			s.node.Defer(func() { take(&reply{err: errLeaderChanged}) })
		} else {
			s.call(&request{header: header{kind: pageKind}, txn: reader}, take)
		}
	})
}

func (s *store) releaseReader(reader txnID) {
	s.messenger.send(s.leader, &request{header: header{kind: releaseKind}, store: s.name, txn: reader})
}

// UpdateSize is about how many bytes an update takes.
func UpdateSize(update api.Update) int {
	return changesSize(update.Changes) + ResultSize(api.TxnResult{Reads: []api.Read{{Pairs: update.Pairs}}})
}
