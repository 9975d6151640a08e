package e2e

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/sim/bank"
)

// soakCallLimit outlasts any fault and the recovery from it, so a call that reaches it hangs.
const soakCallLimit = 2 * rig.Patience

// atEveryNode repeats an operation through each daemon. A client keeps its connection
// through most operations, so that a leak of either a request or a connection shows.
func (s *soak) atEveryNode(kind string, pause time.Duration, operation func(context.Context, *client.Client) error) {
	for _, node := range s.nodes {
		var c *client.Client
		s.repeat(kind+" at "+node.Name, pause, func() bool {
			ctx, cancel := context.WithTimeout(s.t.Context(), soakCallLimit)
			defer cancel()
			var err error
			if c == nil {
				c, err = client.DialWait(ctx, node.Socket)
				if err != nil {
					return false
				}
			}
			err = operation(ctx, c)
			if err != nil && s.t.Context().Err() == nil && !isOutage(err) {
				s.t.Errorf("%v: %s at %s: %v", s.age(), kind, node.Name, err)
			}
			if err != nil || rand.IntN(100) == 0 {
				_ = c.Close()
				c = nil
			}
			return err == nil
		})
	}
}

// persist repeats a call for as long as it meets an outage.
func persist(ctx context.Context, node *soakNode, call func(*client.Client) error) error {
	for ; ; time.Sleep(300 * time.Millisecond) {
		c, err := client.DialWait(ctx, node.Socket)
		if err != nil {
			return err
		}
		err = call(c)
		_ = c.Close()
		if !isOutage(err) || ctx.Err() != nil {
			return err
		}
	}
}

// insist is persist within soakCallLimit. It reports whether the call succeeded, and fails the test if not.
func (s *soak) insist(what string, node *soakNode, call func(context.Context, *client.Client) error) bool {
	ctx, cancel := context.WithTimeout(s.t.Context(), soakCallLimit)
	defer cancel()
	err := persist(ctx, node, func(c *client.Client) error { return call(ctx, c) })
	if err != nil && s.t.Context().Err() == nil {
		s.t.Errorf("%v: %s, through %s: %v", s.age(), what, node.Name, err)
	}
	return err == nil
}

// persevere runs a client that must last until the soak closes. It counts its own successes.
func (s *soak) persevere(name string, run func(succeed func()) error) {
	successes := new(atomic.Int64)
	s.progress[name] = successes
	s.clients.Go(func() {
		err := run(func() { successes.Add(1) })
		if !errors.Is(err, context.Canceled) {
			s.t.Errorf("%v: %s: %v", s.age(), name, err)
		}
	})
}

func isOutage(err error) bool {
	return !errors.Is(err, context.DeadlineExceeded) &&
		(errors.Is(err, api.Unavailable) || errors.Is(err, api.Lost) || errors.Is(err, api.Unknown))
}

// soakBusyLocks is how many locks pass quickly between all nodes.
const soakBusyLocks = 2

// soakLocks sees every grant of every lock.
type soakLocks struct {
	mu           sync.Mutex
	places       map[string]*soakPlace
	grants, lost int
}

// soakPlace has one holder at a time. A lock without a limit has one place.
type soakPlace struct {
	holder *client.Lock
	token  api.Token
}

// hold keeps a lock for the given time, and checks that nobody else has it meanwhile.
func (s *soak) hold(held context.Context, lock *client.Lock, length time.Duration) {
	assert.NoError(s.t, s.locks.enter(lock), "%s at %v", lock.Name(), s.age())
	defer s.locks.leave(lock)
	select {
	case <-time.After(length):
	case <-held.Done():
		// The slowest holder that is allowed stays until its deadline.
		time.Sleep(lock.Remaining())
	}
}

func (s *soak) takeLocks() {
	holdFor := func(length time.Duration) func(context.Context, *client.Lock) error {
		return func(held context.Context, lock *client.Lock) error {
			s.hold(held, lock, length)
			return nil
		}
	}
	s.atEveryNode("locks", 200*time.Millisecond, func(ctx context.Context, c *client.Client) error {
		which := soakNodes + rand.IntN(soakBusyLocks)
		return c.WithLock(ctx, fmt.Sprint("soak", which), holdFor(rand.N(200*time.Millisecond)))
	})
	// Each node keeps its own lock and the next one waits for it, so that every fault hits a lock with both a holder and a waiter.
	for i := range s.nodes {
		for turn, length := range []time.Duration{time.Hour, 200 * time.Millisecond} {
			s.clients.Go(func() {
				for s.closing.Err() == nil {
					err := client.Lead(s.closing, s.nodes[(i+turn)%soakNodes].Socket, fmt.Sprint("soak", i), holdFor(length))
					if err != nil && s.closing.Err() == nil {
						s.t.Errorf("%v: leading: %v", s.age(), err)
						return
					}
				}
			})
		}
	}
}

func (l *soakLocks) placeLocked(lock *client.Lock) *soakPlace {
	if l.places == nil {
		l.places = map[string]*soakPlace{}
	}
	name := api.PlaceName(lock.Name(), lock.Place())
	if l.places[name] == nil {
		l.places[name] = new(soakPlace)
	}
	return l.places[name]
}

func (l *soakLocks) enter(lock *client.Lock) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if lock.Remaining() <= 0 {
		return nil // This goroutine ran too late to be a holder.
	}
	place := l.placeLocked(lock)
	former := *place
	*place = soakPlace{holder: lock, token: lock.Token()}
	l.grants++
	if former.holder != nil && former.holder.Remaining() > 0 {
		return fmt.Errorf("token %d was granted while %d had %v left", lock.Token(), former.token, former.holder.Remaining())
	}
	if lock.Token() <= former.token {
		return fmt.Errorf("token %d came after %d", lock.Token(), former.token)
	}
	return nil
}

func (l *soakLocks) leave(lock *client.Lock) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if lock.Err() != nil {
		l.lost++
	}
	if place := l.placeLocked(lock); place.holder == lock {
		place.holder = nil
	}
}

func (l *soakLocks) report(t *testing.T) {
	t.Logf("locks: %d grants, %d lost while held", l.grants, l.lost)
}

// soakBank is the bank over two stores. Its history ends with an audit, so a lost commit cannot be explained.
type soakBank struct {
	*bankRecords
	soak    *soak
	settled int
}

func (s *soak) runBank() *soakBank {
	b := &soakBank{
		bankRecords: &bankRecords{t: s.t, began: s.began, unsure: map[api.Receipt]bank.Transaction{}},
		soak:        s,
	}
	operations := []func(context.Context, *client.Client, *bank.Transaction) error{bankTransfer, bankTransfer, bankAudit, bankGlance}
	s.atEveryNode("bank", 400*time.Millisecond, func(ctx context.Context, c *client.Client) error {
		defer s.dataGate.pass()()
		return b.record(func(done *bank.Transaction) error { return operations[rand.IntN(len(operations))](ctx, c, done) })
	})
	return b
}

// settle looks up the commits that were in doubt, while the stores remember them.
func (b *soakBank) settle() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for receipt, transaction := range b.unsure {
		var outcome api.Outcome
		rig.Eventually(b.t, func() (err error) {
			outcome, err = b.soak.observer.Outcome(b.t.Context(), receipt)
			return err
		})
		b.settled++
		if outcome.Committed {
			transaction.Ended = time.Since(b.began)
			b.history = append(b.history, transaction)
		}
	}
	clear(b.unsure)
}

func (b *soakBank) check() {
	b.settle()
	rig.Eventually(b.t, func() error {
		return b.record(func(done *bank.Transaction) error { return bankAudit(b.t.Context(), b.soak.observer, done) })
	})
	assert.NoError(b.t, bank.Check(b.history))
	b.t.Logf("bank: %d transactions, %d outcomes looked up", len(b.history), b.settled)
}

// writeLedgers counts in a large value in each store, which must never be below a count
// that was acknowledged. The bulk has logs compacted, and full disks met, within a fault.
func (s *soak) writeLedgers() *[2]atomic.Int64 {
	const size = 12 << 10
	acknowledged := new([2]atomic.Int64)
	s.atEveryNode("ledger", time.Second, func(ctx context.Context, c *client.Client) error {
		defer s.dataGate.pass()()
		store := rand.IntN(len(acknowledged))
		least := acknowledged[store].Load()
		count := int64(0)
		err := c.Transact(ctx, func(tx *client.Tx) error {
			value, err := tx.In(accountStore(store)).GetForUpdate(ctx, "ledger")
			count = bank.Balance(bytes.TrimSpace(value))
			return cmp.Or(err, tx.In(accountStore(store)).Put(ctx, "ledger", fmt.Appendf(nil, "%*d", size, count+1)))
		})
		if err == nil {
			acknowledged[store].Add(1)
			assert.GreaterOrEqual(s.t, count, least, "a commit is lost, at %v", s.age())
		}
		return err
	})
	return acknowledged
}
