package main

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// revisionOperations sets up a fixture. A large one has 100,000 keys that expire, 10,000 that have an owner,
// values of 1 MiB, transactions of 5,000 steps, and ranges of 50,000 keys to delete.
func revisionOperations(s *fixture) []operation {
	m := s.startMesh()
	ctx := context.Background()
	c := s.daemon.Client()
	keys := c.Keys()
	count := s.size(10, 100_000)
	steps := s.size(2, 5000)
	hour := client.TTL(time.Hour)
	s.must(putKeys(c, "key/", count, hour))
	s.must(putKeys(m.Nodes[1].Client(), "owned/", s.size(1, 10_000), client.Owned()))
	span := api.Span{Key: "key/", Prefix: true}
	value := []byte(strings.Repeat("v", s.size(16, api.MaxValue)))
	s.words["VALUE"] = rig.File(s, "value", string(value))
	s.words["LAST"] = numbered("key/", count-1)
	s.words["CHANGED"] = numbered("key/", steps-1)

	var revision uint64
	put := func(options ...client.WriteOption) func() error {
		return func() (err error) {
			revision, err = keys.PutWith(ctx, "k", value, options...)
			s.words["REVISION"] = strconv.FormatUint(revision, 10)
			return err
		}
	}
	remove := func() error { return errorOf(keys.Del(ctx, "k")) }
	// A watch that begins at the revision of k then has one commit of many keys to catch up on.
	change := func() error {
		return errors.Join(put()(), putKeys(c, "key/", steps, hour))
	}
	refill := func() error { return putKeys(c, "range/", s.size(10, 50_000)) }
	transact := func(name string, step func(tx *client.Tx, key string) error) operation {
		return call("Transact, "+name, func() error {
			return c.Transact(ctx, eachStep(steps, func(tx *client.Tx, i int) error { return step(tx, numbered("step/", i)) }))
		})
	}
	participant := s.daemon.Client()
	clearSteps := func() error { return errorOf(keys.DelPrefix(ctx, "step/")) }
	putSteps := transact("PutWith, TTL", func(tx *client.Tx, key string) error { return tx.PutWith(ctx, key, []byte("1"), hour) })
	return []operation{
		s.command("get --prefix --keys key/"), s.command("get --stale --prefix key/"), s.command("get --stale $LAST"),
		call("Scan", func() error { return errorIn(c.Scan(ctx, span)) }),
		call("ScanStale", func() error { return errorIn(c.ScanStale(ctx, span)) }),
		call("Keys.Lookup", func() error { return errorOf(keys.Lookup(ctx, s.words["LAST"])) }),
		s.commandUntil("get --watch --prefix key/", "$LAST"), s.commandUntil("get --watch --json --prefix key/", "$LAST"),
		s.commandUntil("get --watch --from $REVISION --prefix key/", "$CHANGED").after(change),
		call("WatchFrom, until it has caught up", func() error {
			return readUntil(c.WatchFrom(ctx, span, revision), func(update api.Update) bool { return update.Revision > revision })
		}).after(change),
		s.command("log --long"),
		s.command("put --ttl 1h k <$VALUE"), s.command("put --if-absent k <$VALUE").after(remove),
		s.command("put --if-revision $REVISION k <$VALUE").after(put()), s.command("del --if-revision $REVISION k").after(put()),
		s.command("put --if-value old k <$VALUE").after(func() error { return keys.Put(ctx, "k", []byte("old")) }),
		call("Keys.PutWith, TTL", put(hour)), call("Keys.PutWith, Owned", put(client.Owned())),
		call("Keys.PutWith, IfAbsent", put(client.IfAbsent())).after(remove), call("Keys.PutWith, IfValue", put(client.IfValue(value))),
		call("Keys.PutWith, IfRevision", func() error { return put(client.IfRevision(revision))() }),
		call("Keys.DelIf, IfValue", func() error { return errorOf(keys.DelIf(ctx, "k", client.IfValue(value))) }).after(put()),
		putSteps,
		transact("PutWith, Owned", func(tx *client.Tx, key string) error {
			return tx.PutWith(ctx, key, []byte(rand.Text()), client.Owned())
		}),
		transact("PutWith, IfAbsent", func(tx *client.Tx, key string) error { return tx.PutWith(ctx, key, nil, client.IfAbsent()) }).after(clearSteps),
		transact("DelIf, IfValue", func(tx *client.Tx, key string) error { return tx.DelIf(ctx, key, client.IfValue([]byte("1"))) }).after(putSteps.do),
		transact("AddAndGet", func(tx *client.Tx, key string) error { return errorOf(tx.AddAndGet(ctx, key, 1)) }),
		call("Transact, Fail", func() error {
			err := c.Transact(ctx, func(tx *client.Tx) error {
				handle, err := tx.Handle(ctx)
				return errors.Join(err, participant.Fail(ctx, handle))
			})
			if errors.Is(err, api.Invalid) {
				return nil
			}
			return err
		}),
		s.command("del --prefix range/").after(refill),
		call("Keys.DelPrefix", func() error { return errorOf(keys.DelPrefix(ctx, "range/")) }).after(refill),
		call("Tx.DelPrefix", func() error {
			return c.Transact(ctx, func(tx *client.Tx) error { return tx.DelPrefix(ctx, "range/") })
		}).after(refill),
		s.command("del --all").after(refill),
	}
}

// recoveryOperations sets up a fixture of one voter. A large one has 100,000 keys, and its new meshes have 64 nodes.
func recoveryOperations(s *fixture) []operation {
	ctx := context.Background()
	m := rig.StartMesh(s, 1)
	m.AwaitStores()
	s.daemon = m.Nodes[0].Daemon
	s.processes = append(s.processes, s.daemon.Process)
	s.must(putKeys(s.daemon.Client(), "key/", s.size(10, 100_000)))
	s.words["BACKUP"] = rig.Dir(s) + "/backup"

	// Each founding of a mesh may end the connections to the last.
	var c *client.Client
	reconnect := func() error {
		m.AwaitStores()
		c = s.daemon.Client()
		return nil
	}
	startOneOfMany := func() error {
		s.daemon.Kill()
		s.daemon = rig.NewMesh(s, s.size(2, 64)).Start(0).Daemon
		s.processes = append(s.processes, s.daemon.Process)
		c = s.daemon.Client()
		return errorOf(c.Peers(ctx))
	}
	return []operation{
		s.command("backup --stale $BACKUP"), s.command("backup --store main $BACKUP"),
		call("BackupOf, stale", func() error { return errorOf(c.BackupOf(ctx, io.Discard, api.BackupArgs{Stale: true})) }).after(reconnect),
		s.command("recover --yes").after(reconnect),
		call("Recover", func() error { return errorOf(c.Recover(ctx, api.RecoverArgs{})) }).after(reconnect),
		s.command("restore --new-mesh --yes $BACKUP").after(reconnect),
		s.command("init --yes").after(startOneOfMany),
		call("Init", func() error { return errorOf(c.Init(ctx)) }).after(startOneOfMany),
	}
}
