package semaphore

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/coord/mutex"
	"github.com/ntpd-lite/ntpd-lite/coord/txn"
)

const (
	// slotKeys + NAME holds the holders of a slot, if it has any.
	slotKeys = txn.Hidden + "slot/"
	// slotFormat is the version byte that begins such a value.
	slotFormat = 1
	// rewatchPause is the delay before a waiter watches a slot again, after its watch has failed.
	rewatchPause = 250 * time.Millisecond
)

type storedHolder struct {
	Node  string `cbor:"1,keyasint"`
	User  string `cbor:"2,keyasint,omitempty"`
	Limit int    `cbor:"3,keyasint"`
	// Since is in Unix seconds.
	Since int64 `cbor:"4,keyasint"`
}

// holders is the stored state of a slot.
type holders []storedHolder

func decodeHolders(name string, stored api.Value) (h holders, err error) {
	if stored == nil {
		return nil, nil
	}
	if len(stored) == 0 || stored[0] != slotFormat || mesh.Decode(stored[1:], &h) != nil {
		return nil, api.Errorf(api.Failed, "the slot %q is stored in a format that this release of ntpd-lite does not know", name)
	}
	return h, nil
}

func (h holders) encode() []byte { return append([]byte{slotFormat}, mesh.Encode(h)...) }

func (h holders) store(tx *txn.Tx, name string) {
	if len(h) == 0 {
		tx.Del("", slotKeys+name)
	} else {
		tx.Put("", slotKeys+name, h.encode())
	}
}

func (h holders) index(node string) int {
	return slices.IndexFunc(h, func(holder storedHolder) bool { return holder.Node == node })
}

// hasRoom reports whether one more holder would be within the given limit, and within each holder's own.
func (h holders) hasRoom(limit int) bool {
	for _, holder := range h {
		limit = min(limit, holder.Limit)
	}
	return len(h) < limit
}

func (h holders) public(name string) api.Slot {
	slot := api.Slot{Name: name, Holders: []api.SlotHolder{}}
	for _, holder := range h {
		since := time.Unix(holder.Since, 0).UTC()
		slot.Holders = append(slot.Holders, api.SlotHolder{Node: holder.Node, User: holder.User, Limit: holder.Limit, Since: since})
	}
	return slot
}

// updateSlot runs a transaction that gives change the holders of a slot, and commits what it writes.
func (s *Service) updateSlot(name string, change func(*txn.Tx, holders), done func(error)) {
	s.txn.Run(func(tx *txn.Tx) {
		tx.Read([]api.Step{{Op: api.Get, Key: slotKeys + name, Exclusive: true}}, func(reads []api.Read) {
			h, err := decodeHolders(name, reads[0].Value)
			if err != nil {
				tx.Abort(err)
				return
			}
			change(tx, h)
			tx.Commit()
		})
	}, done)
}

func (s *Service) checkSlot(name string, limit int) error {
	return cmp.Or(api.CheckSemaphore(name, limit), s.node.Require(mesh.Protocol2, "a slot"))
}

// A taker is a request for a place in a slot. It first looks whether its node has one already, because
// it must then not queue behind those who wait for that very place. When its turn has come, it makes
// an attempt after each change of the slot.
type taker struct {
	*Service
	args  api.SlotTakeArgs
	owner mutex.Owner
	done  func(api.Slot, error)

	turn      *turn
	stopWatch func()
	timer     *mesh.Timer
	// seen is the slot as of the latest attempt.
	seen holders
	// attempting is true during a transaction, and changed if the slot has changed since that began.
	attempting, changed bool
	// stopped is why the request is to end. An attempt is first allowed to finish, so that a client is
	// never told of a failure when its node has taken a place.
	stopped error
}

// Take gets this node a place in a slot. It succeeds at once if the node has one. After cancel, done is
// still called with the outcome.
func (s *Service) Take(args api.SlotTakeArgs, owner mutex.Owner, done func(api.Slot, error)) (cancel func()) {
	if err := s.checkSlot(args.Name, args.Limit); err != nil {
		s.node.Defer(func() { done(api.Slot{}, err) })
		return func() {}
	}
	t := &taker{Service: s, args: args, owner: owner, done: done, stopWatch: func() {}}
	t.timer = s.node.NewTimer(func() { t.stop(api.Busy) })
	if args.Wait > 0 {
		t.timer.Reset(args.Wait.Std())
	}
	if args.Try {
		t.attempt(true, func() { t.stop(api.Busy) })
	} else {
		t.attempt(false, t.queue)
	}
	return func() { t.stop(api.Errorf(api.Canceled, "the wait for the slot %q was cancelled", args.Name)) }
}

// attempt ends the request if the node has a place or, with mayTake, can take one. Otherwise it calls refused.
func (t *taker) attempt(mayTake bool, refused func()) {
	node := t.node.Name()
	t.attempting = true
	t.changed = false
	t.updateSlot(t.args.Name, func(tx *txn.Tx, h holders) {
		if mayTake && h.index(node) < 0 && h.hasRoom(t.args.Limit) {
			h = append(h, storedHolder{Node: node, User: t.owner.Process.User, Limit: t.args.Limit, Since: t.node.Wall().Time.Unix()})
			h.store(tx, t.args.Name)
			if t.owner.Restricted {
				tx.ActAs(api.Author{User: t.owner.Process.User, Node: node})
				tx.Restrict()
			}
		}
		t.seen = h
	}, func(err error) {
		t.attempting = false
		switch {
		case err != nil || t.seen.index(node) >= 0:
			t.finish(err)
		case t.stopped != nil:
			t.finish(t.stopped)
		default:
			refused()
		}
	})
}

func (t *taker) queue() {
	var err error
	t.turn, err = t.awaitTurn(api.LockArgs{Name: t.args.Name + api.SlotQueueSuffix}, t.owner, t.watch, t.stop)
	if err != nil {
		t.turn = nil
		t.finish(err)
	}
}

func (t *taker) watch() {
	if t.stopped != nil {
		return
	}
	t.stopWatch = t.txn.Watch(api.Span{Key: slotKeys + t.args.Name}, func(_ api.Update, err error) {
		if err != nil {
			t.node.After(rewatchPause, t.watch)
			return
		}
		t.changed = true
		t.attemptIfChanged()
	})
}

func (t *taker) attemptIfChanged() {
	if t.changed && !t.attempting {
		t.attempt(true, t.attemptIfChanged)
	}
}

func (t *taker) stop(why error) {
	if t.stopped != nil {
		return
	}
	t.stopped = why
	if !t.attempting {
		t.finish(why)
	}
}

func (t *taker) finish(err error) {
	t.stopped = cmp.Or[error](err, api.Canceled)
	t.timer.Stop()
	t.stopWatch()
	t.turn.end()
	if errors.Is(err, api.Busy) {
		err = t.errBusy()
	}
	t.done(t.seen.public(t.args.Name), err)
}

func (t *taker) errBusy() error {
	var nodes []string
	for _, holder := range t.seen {
		nodes = append(nodes, holder.Node)
	}
	held := ""
	if len(nodes) > 0 {
		held = ", and was last seen held by " + strings.Join(nodes, ", ")
	}
	return api.Errorf(api.Busy, "the slot %q has no free place%s; see 'timesync slot list'", t.args.Name, held)
}

// Release gives up a node's place in a slot, if it has one. The release of another node's place is
// logged, with the user who asked for it.
func (s *Service) Release(args api.SlotReleaseArgs, user string, done func(api.SlotRelease, error)) {
	var result api.SlotRelease
	finish := func(err error) {
		if err == nil && result.Released && args.Node != "" {
			s.node.Warn("lock", "%s released the place of %s in the slot %q", user, args.Node, args.Name)
		}
		done(result, err)
	}
	if err := s.checkSlot(args.Name, 1); err != nil {
		s.node.Defer(func() { finish(err) })
		return
	}
	s.updateSlot(args.Name, func(tx *txn.Tx, h holders) {
		i := h.index(cmp.Or(args.Node, s.node.Name()))
		result.Released = i >= 0
		if result.Released {
			slices.Delete(h, i, i+1).store(tx, args.Name)
		}
	}, finish)
}

// A Listing reads the slots that have holders, a page at a time and as of one instant.
type Listing struct {
	feed    *txn.Feed
	visible func(name string) bool
}

// List begins a listing of the slots whose names pass the given test.
func (s *Service) List(visible func(name string) bool) *Listing {
	return &Listing{feed: s.txn.Follow(api.Span{Key: slotKeys, Prefix: true}), visible: visible}
}

// Next gets one page. After the last, or an error, call only Close.
func (l *Listing) Next(got func(slots []api.Slot, last bool, err error)) {
	l.feed.Next(func(update api.Update, _ bool, err error) {
		slots := []api.Slot{}
		for _, pair := range update.Pairs {
			if name := strings.TrimPrefix(pair.Key, slotKeys); l.visible(name) {
				h, unreadable := decodeHolders(name, pair.Value)
				err = cmp.Or(err, unreadable)
				slots = append(slots, h.public(name))
			}
		}
		got(slots, !update.Listing, err)
	})
}

// Close ends the listing.
func (l *Listing) Close() { l.feed.Close() }
