package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
)

// soakLimit is the number of places in the lock that has a limit, and in the slot.
const soakLimit = 2

// takePlaces has all nodes compete for a lock with a limit. It has no more holders than
// that if each is in one of its places, and each place has one holder.
func (s *soak) takePlaces() {
	s.atEveryNode("places", 200*time.Millisecond, func(ctx context.Context, c *client.Client) error {
		lock, err := c.LockPlace(ctx, "limited", soakLimit)
		if err != nil {
			return err
		}
		if assert.True(s.t, lock.Place() >= 1 && lock.Place() <= soakLimit, "at %v, place %d was granted", s.age(), lock.Place()) {
			s.hold(lock.Context(), lock, rand.N(400*time.Millisecond))
		}
		return lock.Unlock(ctx)
	})
}

// takeSlots has all nodes compete for a slot, and returns the count of their turns.
func (s *soak) takeSlots() *atomic.Int64 {
	const name = "reboot"
	turns := new(atomic.Int64)
	var holders atomic.Int64
	for _, node := range s.nodes {
		take := func(ctx context.Context, c *client.Client) error {
			_, err := c.TakeSlot(ctx, api.SlotTakeArgs{Name: name, Limit: soakLimit})
			return err
		}
		// The place belongs to the node, so it outlasts the connection that took it, and any fault since.
		stillHeld := func(ctx context.Context, c *client.Client) error {
			slots, err := c.Slots(ctx)
			if err != nil {
				return err
			}
			if len(slots) != 1 || !slices.ContainsFunc(slots[0].Holders, func(h api.SlotHolder) bool { return h.Node == node.nodeName }) {
				return fmt.Errorf("its place is not among %+v", slots)
			}
			return nil
		}
		release := func(ctx context.Context, c *client.Client) error {
			_, err := c.ReleaseSlot(ctx, api.SlotReleaseArgs{Name: name})
			return err
		}
		s.repeat("slots at "+node.Name, 200*time.Millisecond, func() bool {
			defer s.flowGate.pass()()
			if !s.insist("taking a slot", node, take) {
				return false
			}
			turns.Add(1)
			assert.LessOrEqual(s.t, holders.Add(1), int64(soakLimit), "the holders of the slot, at %v", s.age())
			time.Sleep(rand.N(600 * time.Millisecond))
			held := s.insist("holding a slot", node, stillHeld)
			holders.Add(-1)
			return s.insist("releasing a slot", node, release) && held
		})
	}
	return turns
}

const soakLeader = "leader"

// publishLeaders has the nodes lead in turn. Each publishes its token, and all follow that.
func (s *soak) publishLeaders() {
	s.atEveryNode("leading", 200*time.Millisecond, func(ctx context.Context, c *client.Client) error {
		return c.WithLock(ctx, soakLeader, func(held context.Context, lock *client.Lock) error {
			value := fmt.Sprint(lock.Token())
			if err := lock.Publish(ctx, value); err != nil {
				return err
			}
			s.hold(held, lock, rand.N(400*time.Millisecond))
			leader, err := c.Leader(ctx, soakLeader)
			if err == nil && lock.Err() == nil && (leader == nil || leader.Value != value) {
				return fmt.Errorf("token %s leads, but the published leader is %+v", value, leader)
			}
			return err
		})
	})
	for _, node := range s.nodes {
		c := node.Client()
		s.persevere("following at "+node.Name, func(succeed func()) error {
			var latest api.Token
			for update, err := range c.WatchLeader(s.closing, soakLeader) {
				if err != nil {
					return err
				}
				leader := update.Leader
				if leader == nil {
					continue
				}
				if leader.Token < latest || leader.Value != fmt.Sprint(leader.Token) {
					return fmt.Errorf("%+v was shown after token %d", *leader, latest)
				}
				if leader.Token > latest {
					succeed()
				}
				latest = leader.Token
			}
			return nil
		})
	}
}
