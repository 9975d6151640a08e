package txn

import (
	"slices"
	"sync"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/sys/wirejson"
)

// watchPoint is the span and the position at which a feed waits.
type watchPoint struct {
	span             span
	position, origin uint64
	// limited says that the feeds are clients', so memory must be reserved for the reply.
	limited bool
	// patience is that of the feeds' requests.
	patience time.Duration
}

// sharedPoll is one poll for all of a node's feeds that wait at the same point.
// They also share its reply, and the encoding of that.
type sharedPoll struct {
	store   *store
	point   watchPoint
	request *request
	// feeds may include closed feeds. users counts the open ones that have not asked for their
	// next update.
	feeds  []*Feed
	users  int
	buffer replyBuffer
	// encoded is set with the reply.
	encoded func() []byte
}

// watch has a feed wait for the changes after its position.
func (s *store) watch(f *Feed) {
	point := watchPoint{
		span: f.request.wants[0].span, position: f.position, origin: f.origin,
		limited: f.client.Account != nil, patience: f.request.patience,
	}
	p := s.watches[point]
	if p == nil {
		p = &sharedPoll{store: s, point: point}
		p.request = &request{
			header: header{kind: pollKind}, txn: s.serials.newID(), wants: f.request.wants,
			session: f.request.session, origin: point.origin, patience: point.patience,
		}
		// The reply must not wait for any one of the clients to read.
		p.buffer.client = Client{Account: f.client.Account.NewSibling(), Post: s.node.Post}
		s.watches[point] = p
		p.send()
	}
	if len(p.feeds) > 2*p.users {
		p.feeds = slices.DeleteFunc(p.feeds, func(other *Feed) bool { return other.closed })
	}
	p.feeds = append(p.feeds, f)
	p.users++
	f.poll = p
}

func (p *sharedPoll) send() {
	s := p.store
	p.request.number = p.point.position
	s.fetcher.fetch(&p.buffer, false, func(limit int, done func(*reply)) {
		p.request.replyLimit = limit
		s.callWithRetry(p.request, p.current, func(answer *reply) {
			if !p.current() {
				answer.needs = 0
			}
			// The leader has passed the changes to other keys, and may soon forget them.
			if answer.needs > 0 {
				p.request.number = answer.position
			}
			done(answer)
		})
	}, p.take)
}

// current reports whether feeds still wait for the poll.
func (p *sharedPoll) current() bool { return p.store.watches[p.point] == p }

func (p *sharedPoll) take(answer *reply) {
	if !p.current() {
		return
	}
	delete(p.store.watches, p.point)
	feeds := slices.DeleteFunc(p.feeds, func(f *Feed) bool { return f.closed })
	p.feeds = nil
	update := api.Update{Changes: answer.changes, Revision: answer.revision, StoreID: answer.origin}
	if len(answer.changes) > 0 {
		p.encoded = sync.OnceValue(func() []byte {
			encoded, _ := wirejson.Marshal(update) // It holds only numbers and text.
			return encoded
		})
	}
	for _, f := range feeds {
		switch {
		case answer.err == nil && len(answer.changes) == 0:
			f.takeProgress(answer)
		case f.client.Queue == nil:
			f.takeChanges(answer, update)
		default:
			f.client.Queue.Add(0, func() { f.takeChanges(answer, update) })
		}
	}
}

// leave is called when a feed has finished with the poll. The last one frees it.
func (p *sharedPoll) leave() {
	p.users--
	if p.users > 0 {
		return
	}
	p.buffer.release()
	if p.current() {
		delete(p.store.watches, p.point)
		p.store.releaseReader(p.request.txn)
	}
}
