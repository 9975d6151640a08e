package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// roleOperations sets up a fixture. A large one has 1,000 published leaders, 1,000 slots that are taken,
// a lock of 256 places with only one free, and values of 4 KiB.
func roleOperations(s *fixture) []operation {
	m := s.startMesh()
	ctx := context.Background()
	c := s.daemon.Client()
	other := m.Nodes[1].Client()
	value := strings.Repeat("v", s.size(16, api.MaxLeaderValue))
	limit := s.size(2, api.MaxLimit)
	s.words["VALUE"] = value
	s.words["LIMIT"] = strconv.Itoa(limit)
	for i := range s.size(1, 1000) {
		held, err := other.Lock(ctx, fmt.Sprint("led/", i))
		s.must(err)
		s.must(held.Publish(ctx, value))
		s.must(errorOf(other.TakeSlot(ctx, api.SlotTakeArgs{Name: fmt.Sprint("slot/", i), Limit: limit})))
	}
	for range limit - 1 {
		s.must(errorOf(m.Nodes[2].Client().LockPlace(ctx, "busy", limit)))
	}
	leader, err := c.Lock(ctx, "own")
	s.must(err)

	unlock := func(held *client.Lock, err error) error {
		if err != nil {
			return err
		}
		return held.Unlock(ctx)
	}
	// This holder gives way as soon as it is asked to.
	holdUntilRevoked := func() error {
		held, err := other.Lock(ctx, "revoked")
		if err == nil {
			context.AfterFunc(held.Context(), func() { _ = held.Unlock(ctx) })
		}
		return err
	}
	revocation := api.RevokeArgs{Name: "revoked", Grace: api.Duration(rig.Patience)}
	once := func(period time.Duration) func() error {
		return func() error {
			job := client.Once{Name: "job", Period: period, UntilSuccess: true}
			return errorOf(job.Run(ctx, c, func(context.Context, *client.Lock) error { return nil }))
		}
	}
	slot := api.SlotTakeArgs{Name: "slot/0", Limit: limit}
	take := call("TakeSlot", func() error { return errorOf(c.TakeSlot(ctx, slot)) })
	release := call("ReleaseSlot", func() error { return errorOf(c.ReleaseSlot(ctx, api.SlotReleaseArgs{Name: slot.Name})) })
	return []operation{
		s.command("lock --limit $LIMIT idle -- true"), s.command("lock --limit $LIMIT busy -- true"),
		s.command("lock -n --limit $LIMIT busy -- true"),
		call("LockPlace, Unlock, with all places free", func() error { return unlock(c.LockPlace(ctx, "idle", limit)) }),
		call("LockPlace, Unlock, with one place free", func() error { return unlock(c.LockPlace(ctx, "busy", limit)) }),
		call("TryLockPlace, Unlock, with one place free", func() error { return unlock(c.TryLockPlace(ctx, "busy", limit)) }),
		s.command("lock --once 1us --until-success job -- true"),
		call("Once.Run, due", once(time.Microsecond)), call("Once.Run, not due", once(time.Hour)),
		s.command("leader --value $VALUE x -- true"), s.command("leader led/0"), s.commandUntil("leader --watch led/0", "$VALUE"),
		call("Lock.Publish", func() error { return leader.Publish(ctx, value) }),
		call("Leader", func() error { return errorOf(c.Leader(ctx, "led/0")) }),
		call("WatchLeader, until it has caught up", func() error {
			return readUntil(c.WatchLeader(ctx, "led/0"), func(update client.LeaderUpdate) bool { return update.Leader != nil })
		}),
		s.command("slot take --limit $LIMIT slot/0").after(release.do), s.command("slot release slot/0").after(take.do),
		s.command("slot release --node n0 slot/0").after(take.do), s.command("slot list"),
		take.after(release.do), release.after(take.do), call("Slots", func() error { return errorOf(c.Slots(ctx)) }),
		s.command("revoke revoked").after(holdUntilRevoked),
		call("Revoke", func() error { return errorOf(c.Revoke(ctx, revocation)) }).after(holdUntilRevoked),
		s.command("register service $VALUE -- true"),
		call("Register, until the key is put", func() error {
			registered, stop := context.WithCancelCause(ctx)
			defer stop(nil)
			err := client.Register(registered, s.daemon.Socket, client.Registration{Key: "service", Value: []byte(value), Notify: stop})
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		}),
	}
}
