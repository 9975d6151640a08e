package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/sim/bank"
)

// soakCounter is a key that every node raises by compare-and-swap, and watches. Each commit adds
// one, so a wrong swap and a change that a watch misses or repeats all show as a break in the count.
type soakCounter struct {
	*soak
	span api.Span
	// acknowledged is at most the present count, since some commits end with an unknown outcome.
	acknowledged, refused, resets atomic.Int64
}

func (s *soak) swapAndWatch(store string) *soakCounter {
	counter := &soakCounter{soak: s, span: api.Span{Store: store, Key: "counter"}}
	s.atEveryNode("swaps in "+store, 500*time.Millisecond, counter.swap)
	for _, node := range s.nodes {
		counter.watchAt(node)
	}
	counter.watchAtEachInTurn()
	return counter
}

func (k *soakCounter) swap(ctx context.Context, c *client.Client) error {
	defer k.dataGate.pass()()
	keys := c.Keys().In(k.span.Store)
	least := k.acknowledged.Load()
	old, err := keys.Lookup(ctx, k.span.Key)
	if err != nil {
		return err
	}
	count := bank.Balance(old.Value)
	if count < least {
		return fmt.Errorf("the count is %d after %d swaps", count, least)
	}
	// The pause lets the swaps of different nodes overlap.
	time.Sleep(rand.N(50 * time.Millisecond))
	put := func() error {
		_, err := keys.PutWith(ctx, k.span.Key, strconv.AppendInt(nil, count+1, 10), client.IfRevision(old.Revision))
		return err
	}
	switch err := put(); {
	case err == nil:
		k.acknowledged.Add(1)
	case errors.Is(err, api.Unmet):
		k.refused.Add(1)
	default:
		return err
	}
	// Whoever has won, the key has left that revision for good.
	err = put()
	if err == nil {
		return fmt.Errorf("a swap at revision %d succeeded when it was repeated", old.Revision)
	}
	if errors.Is(err, api.Unmet) {
		return nil
	}
	return err
}

// counterWatcher is what one watcher has seen of a soakCounter.
type counterWatcher struct {
	*soakCounter
	count    int64
	revision uint64
}

// revisionJump is the least by which a restore or a recovery advances a store's revision.
const revisionJump = 1e9

// take checks an update. Only a restore or a recovery may reset a watch, since no fault lasts as long as the log of changes.
func (w *counterWatcher) take(update api.Update) error {
	if update.OutOfTouch != "" {
		return nil
	}
	if update.Reset {
		w.resets.Add(1)
		if update.Revision < w.revision+revisionJump/2 {
			return fmt.Errorf("the watch was reset from revision %d to %d without cause", w.revision, update.Revision)
		}
	}
	for _, pair := range update.Pairs {
		count := bank.Balance(pair.Value)
		if count < w.count || w.revision != 0 && !update.Reset {
			return fmt.Errorf("after count %d at revision %d, the watch began again with %+v", w.count, w.revision, update)
		}
		w.count = count
	}
	for _, change := range update.Changes {
		if bank.Balance(change.Old) != w.count || bank.Balance(change.New) != w.count+1 || change.Revision <= w.revision {
			return fmt.Errorf("after count %d at revision %d, the watch gave %s to %s at revision %d", w.count, w.revision, change.Old, change.New, change.Revision)
		}
		w.count++
		w.revision = change.Revision
	}
	w.revision = max(w.revision, update.Revision)
	return nil
}

// watchAt keeps one watch for the whole soak, which must resume by itself. It succeeds whenever it has caught up.
func (k *soakCounter) watchAt(node *soakNode) {
	w := &counterWatcher{soakCounter: k}
	c := node.Client()
	k.persevere("watch of "+k.span.Store+" at "+node.Name, func(succeed func()) error {
		for update, err := range c.Watch(k.closing, k.span) {
			if err == nil {
				err = w.take(update)
			}
			if err != nil {
				return err
			}
			if len(update.Changes) > 0 && w.count >= k.acknowledged.Load() {
				succeed()
			}
		}
		return nil
	})
}

// watchAtEachInTurn takes a watcher's revision from node to node, and catches up at each.
func (k *soakCounter) watchAtEachInTurn() {
	w := &counterWatcher{soakCounter: k}
	catchUp := func(ctx context.Context, c *client.Client) error {
		var from uint64
		if w.revision != 0 {
			from = w.revision + 1
		}
		wanted := k.acknowledged.Load()
		for update, err := range c.WatchFrom(ctx, k.span, from) {
			if err == nil {
				err = w.take(update)
			}
			if err != nil || w.count >= wanted {
				return err
			}
		}
		return nil
	}
	k.repeat("moving watch of "+k.span.Store, 500*time.Millisecond, func() bool {
		return k.insist("a moving watch", k.nodes[rand.IntN(soakNodes)], catchUp)
	})
}

func (k *soakCounter) report(t *testing.T) {
	t.Logf("counter in %s: %d swaps, %d refused, %d resets of its watches", k.span.Store, k.acknowledged.Load(), k.refused.Load(), k.resets.Load())
}

// awaitKey watches a key until it exists, or until it does not.
func awaitKey(ctx context.Context, c *client.Client, span api.Span, exists bool) error {
	present := false
	for update, err := range c.Watch(ctx, span) {
		if err != nil {
			return fmt.Errorf("waiting until the existence of %s is %t: %w", span.Key, exists, err)
		}
		if update.Reset || len(update.Pairs) > 0 {
			present = len(update.Pairs) > 0
		}
		for _, change := range update.Changes {
			present = change.New != nil
		}
		if update.Revision != 0 && !update.Listing && present == exists {
			break
		}
	}
	return nil
}

// observeKey is awaitKey at the spared node. It reports whether the wait ended in time, and fails the test if not.
func (s *soak) observeKey(span api.Span, exists bool) bool {
	ctx, cancel := context.WithTimeout(s.t.Context(), soakCallLimit)
	defer cancel()
	err := awaitKey(ctx, s.observer, span, exists)
	if err != nil && s.t.Context().Err() == nil {
		s.t.Errorf("%v: %v", s.age(), err)
	}
	return err == nil
}

// soakVanishing begins every key that has a time to live or an owner.
const soakVanishing = "vanishing/"

// soakLifetimes counts the keys that were seen to vanish.
type soakLifetimes struct {
	*soak
	named, expired, unregistered atomic.Int64
}

func (s *soak) putVanishingKeys() *soakLifetimes {
	l := &soakLifetimes{soak: s}
	s.atEveryNode("expiry", 200*time.Millisecond, l.expire)
	for _, node := range s.nodes {
		l.stayRegistered(node)
		s.repeat("brief registration at "+node.Name, time.Second, func() bool { return l.registerBriefly(node) })
	}
	return l
}

func (l *soakLifetimes) newKey() api.Span {
	number := l.named.Add(1)
	return api.Span{Store: accountStore(int(number)), Key: fmt.Sprint(soakVanishing, number)}
}

// expire follows a key with a time to live through any outage, until it is gone.
func (l *soakLifetimes) expire(ctx context.Context, c *client.Client) error {
	defer l.dataGate.pass()()
	span := l.newKey()
	ttl := time.Second + rand.N(2*time.Second)
	began := time.Now()
	if _, err := c.Keys().In(span.Store).PutWith(ctx, span.Key, []byte("x"), client.TTL(ttl)); err != nil {
		return err
	}
	if err := awaitKey(ctx, c, span, false); err != nil {
		return err
	}
	// The store counts on the raw oscillator, and this process on a clock that the kernel may be slewing.
	if lived := time.Since(began); lived < ttl-ttl/1000 {
		return fmt.Errorf("%s was to live for %v, and was gone after %v", span.Key, ttl, lived)
	}
	l.expired.Add(1)
	return nil
}

func (n *soakNode) registration() api.Span {
	return api.Span{Store: "east", Key: soakVanishing + n.Name}
}

// stayRegistered keeps a key for the whole soak, which must be back after every fault.
func (l *soakLifetimes) stayRegistered(node *soakNode) {
	span := node.registration()
	l.clients.Go(func() {
		err := client.Register(l.closing, node.Socket, client.Registration{Store: span.Store, Key: span.Key, Value: []byte(node.address)})
		assert.ErrorIs(l.t, err, context.Canceled, "at %v, the registration of %s ended", l.age(), node.Name)
	})
	l.repeat("registration of "+node.Name, 500*time.Millisecond, func() bool {
		value, err := l.observer.Keys().In(span.Store).Get(l.closing, span.Key)
		return err == nil && string(value) == node.address
	})
}

// registerBriefly checks, from the spared node, that a key comes with its registration and goes with it.
func (l *soakLifetimes) registerBriefly(node *soakNode) bool {
	span := l.newKey()
	ctx, unregister := context.WithCancel(l.t.Context())
	ended := make(chan error)
	go func() {
		ended <- client.Register(ctx, node.Socket, client.Registration{Store: span.Store, Key: span.Key, Value: []byte("x")})
	}()
	came := l.observeKey(span, true)
	time.Sleep(rand.N(time.Second))
	unregister()
	assert.ErrorIs(l.t, <-ended, context.Canceled, "at %v, through %s", l.age(), node.Name)
	if !came || !l.observeKey(span, false) {
		return false
	}
	l.unregistered.Add(1)
	return true
}

// check waits until no key is left, not even one whose put had an unknown outcome.
func (l *soakLifetimes) check() {
	rig.Eventually(l.t, func() error {
		for _, store := range soakStores {
			if left := contents(l.t, l.observer.Keys().In(store), soakVanishing); left != "" {
				return fmt.Errorf("the store %s still has %s", store, left)
			}
		}
		return nil
	})
	l.t.Logf("lifetimes: %d keys expired, %d went with their registration", l.expired.Load(), l.unregistered.Load())
}
