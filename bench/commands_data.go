package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// dataOperations sets up a fixture. A large one has 100,000 keys, values of 1 MiB, and transactions of 10,000 steps.
func dataOperations(s *fixture) []operation {
	s.startMesh()
	ctx := context.Background()
	c := s.daemon.Client()
	keys := c.Keys()
	count := s.size(10, 100_000)
	steps := s.size(2, 10_000)
	s.must(putKeys(c, "key/", count))
	write := eachStep(steps, func(tx *client.Tx, i int) error { return tx.Put(ctx, numbered("key/", i), []byte(rand.Text())) })
	prose := "« Zürich », said \"one\" line\n"
	text := []byte(strings.Repeat(prose, s.size(1, api.MaxValue/len(prose))))
	binary := make([]byte, s.size(32, api.MaxValue))
	rand.Read(binary)
	s.words["TEXT"] = rig.File(s, "text", string(text))
	s.words["BACKUP"] = rig.Dir(s) + "/backup"
	s.words["RECEIPT"] = string(lostReceipt(s))
	put := call("Keys.Put, binary", func() error { return keys.Put(ctx, "binary", binary) })
	var backup []byte
	return []operation{
		s.command("log"), s.command("log key/000001"),
		call("Log", func() error { return errorIn(c.Log(ctx, api.Span{Prefix: true})) }),
		s.command("get --prefix key/"), s.command("get --prefix --json key/"),
		call("Keys.Prefix", func() error { return errorIn(keys.Prefix(ctx, "key/")) }),
		call("Tx.Prefix", func() error {
			return c.Transact(ctx, func(tx *client.Tx) error { return errorIn(tx.Prefix(ctx, "key/")) })
		}),
		call("Watch, until it has listed", func() error {
			return readUntil(c.Watch(ctx, api.Span{Key: "key/", Prefix: true}), func(update api.Update) bool { return !update.Listing })
		}),
		s.command("put text <$TEXT"), s.command("get text"), s.command("get --json text"),
		s.command("add n 1"), s.command("del binary").after(put.do), s.command("txn -- timesync add n 1"), s.command("outcome $RECEIPT"),
		put, call("Keys.Get, binary", func() error { return errorOf(keys.Get(ctx, "binary")) }),
		call("Keys.Put, text", func() error { return keys.Put(ctx, "text", text) }),
		call("Keys.Get, text", func() error { return errorOf(keys.Get(ctx, "text")) }),
		call("Keys.Add", func() error { return errorOf(keys.Add(ctx, "n", 1)) }),
		call("Keys.Del", func() error { return errorOf(keys.Del(ctx, "binary")) }).after(put.do),
		call("Outcome", func() error { return errorOf(c.Outcome(ctx, api.Receipt(s.words["RECEIPT"]))) }),
		call("Transact, writing", func() error { return c.Transact(ctx, write) }),
		call("Transact, Nest, writing", func() error { return c.Transact(ctx, func(tx *client.Tx) error { return tx.Nest(ctx, write) }) }),
		call("Transact, Join, adding", func() error {
			return c.Transact(ctx, func(tx *client.Tx) error {
				handle, err := tx.Handle(ctx)
				for i := 0; i < steps && err == nil; i++ {
					err = c.Join(handle).Add(ctx, fmt.Sprint("sum/", i), 1)
				}
				return err
			})
		}),
		call("Transact, GetForUpdate", func() error {
			return c.Transact(ctx, eachStep(steps, func(tx *client.Tx, i int) error { return errorOf(tx.GetForUpdate(ctx, numbered("key/", i))) }))
		}),
		s.command("backup $BACKUP"), s.command("restore $BACKUP"),
		call("Backup", func() error { return errorOf(c.Backup(ctx, io.Discard)) }),
		call("Restore", func() error { return errorOf(c.Restore(ctx, bytes.NewReader(backup), false)) }).after(func() (err error) {
			backup, err = os.ReadFile(s.words["BACKUP"])
			return err
		}),
	}
}

func numbered(prefix string, i int) string { return fmt.Sprintf("%s%06d", prefix, i) }

// eachStep returns the body of a transaction that has count steps.
func eachStep(count int, step func(tx *client.Tx, i int) error) func(*client.Tx) error {
	return func(tx *client.Tx) error {
		for i := range count {
			if err := step(tx, i); err != nil {
				return err
			}
		}
		return nil
	}
}

// putKeys puts count numbered keys, with short random values.
func putKeys(c *client.Client, prefix string, count int, options ...client.WriteOption) error {
	const batch = 5000
	ctx := context.Background()
	for first := 0; first < count; first += batch {
		err := c.Transact(ctx, eachStep(min(batch, count-first), func(tx *client.Tx, i int) error {
			return tx.PutWith(ctx, numbered(prefix, first+i), []byte(rand.Text()), options...)
		}))
		if err != nil {
			return err
		}
	}
	return nil
}

// lostReceipt commits a write, and returns the receipt that a client would have if the answer were lost.
func lostReceipt(s *fixture) api.Receipt {
	conn, err := net.Dial("unix", s.daemon.Socket)
	s.must(err)
	defer conn.Close()
	_, err = fmt.Fprintln(conn, `{"id":1,"op":"txn","args":{"steps":[{"op":"put","key":"lost"}],"end":"commit","receipt":true}}`)
	var first, last struct{ Result api.TxnResult }
	responses := json.NewDecoder(conn)
	s.must(errors.Join(err, responses.Decode(&first), responses.Decode(&last)))
	return first.Result.Receipt
}
