package e2e

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

const eastStore = "store east n0 n1 n2"

var errRefused = errors.New("the test refuses")

// storesMesh starts three daemons with the stores main and east.
func storesMesh(t *testing.T) *rig.Mesh {
	m := rig.StartMesh(t, 3, eastStore)
	m.AwaitStores("east")
	return m
}

func drain[T any](t *testing.T, items iter.Seq2[T, error]) (all []T) {
	t.Helper()
	for item, err := range items {
		require.NoError(t, err)
		all = append(all, item)
	}
	return all
}

// anyKeys is a store inside a transaction, or outside.
type anyKeys interface {
	Get(ctx context.Context, key string) ([]byte, error)
	Prefix(ctx context.Context, prefix string) iter.Seq2[api.Pair, error]
	Put(ctx context.Context, key string, value []byte) error
}

// contents spells the keys with a prefix as "key=value key=value".
func contents(t *testing.T, keys anyKeys, prefix string) string {
	t.Helper()
	var words []string
	for _, pair := range drain(t, keys.Prefix(t.Context(), prefix)) {
		words = append(words, fmt.Sprintf("%s=%s", pair.Key, pair.Value))
	}
	return strings.Join(words, " ")
}

func getNumber(ctx context.Context, keys anyKeys, key string) (int, error) {
	value, err := keys.Get(ctx, key)
	if err != nil || value == nil {
		return 0, err
	}
	return strconv.Atoi(string(value))
}

func putNumber(ctx context.Context, keys anyKeys, key string, n int) error {
	return keys.Put(ctx, key, []byte(strconv.Itoa(n)))
}

// deafToCommits returns a client whose connection breaks in place of the answer to a commit of an addition.
func deafToCommits(t *testing.T, socket string) *client.Client {
	listener, err := net.Listen("unix", rig.Dir(t)+"/relay")
	require.NoError(t, err)
	defer listener.Close()
	c, err := client.Dial(t.Context(), listener.Addr().String())
	require.NoError(t, err)
	near, err := listener.Accept()
	require.NoError(t, err)
	far, err := net.Dial("unix", socket)
	require.NoError(t, err)
	go func() { _, _ = io.Copy(far, near) }()
	go func() {
		defer far.Close()
		defer near.Close()
		for lines := bufio.NewScanner(far); lines.Scan() && !strings.Contains(lines.Text(), `"n":`); {
			_, _ = fmt.Fprintln(near, lines.Text())
		}
	}()
	return c
}

func TestTxnClient(t *testing.T) {
	t.Parallel()
	m := storesMesh(t)
	ctx := t.Context()
	a := m.Nodes[0].Client()
	b := m.Nodes[1].Client()

	t.Run("the textbook's log", func(t *testing.T) {
		require.NoError(t, errors.Join(putNumber(ctx, a.Keys(), "t/x", 0), putNumber(ctx, a.Keys(), "t/y", 0)))
		for _, verdict := range []error{errRefused, nil} {
			require.Equal(t, verdict, a.Transact(ctx, func(tx *client.Tx) error {
				_ = tx.Add(ctx, "t/x", 1)
				_ = tx.Add(ctx, "t/y", 2)
				y, _ := getNumber(ctx, tx, "t/y")
				require.NoError(t, putNumber(ctx, tx, "t/x", y*y))
				require.Equal(t, "t/x=4 t/y=2", contents(t, tx, "t/"))
				require.Equal(t, "t/x=0 t/y=0", contents(t, b.Keys(), "t/"))
				return verdict
			}))
		}
		var log []string
		for _, c := range drain(t, b.Log(ctx, api.Span{Key: "t/", Prefix: true}))[2:] {
			log = append(log, fmt.Sprintf("%s %s→%s", c.Key, c.Old, c.New))
		}
		require.Equal(t, []string{"t/x 0→1", "t/y 0→2", "t/x 1→4"}, log)
	})

	t.Run("a true sum stops an overdraft", func(t *testing.T) {
		require.NoError(t, putNumber(ctx, a.Keys(), "balance", 50))
		var withdrawals sync.WaitGroup
		for i := range 8 {
			withdrawals.Go(func() {
				_ = []*client.Client{a, b}[i%2].Transact(ctx, func(tx *client.Tx) error {
					sum, err := tx.AddAndGet(ctx, "balance", -20)
					if err == nil && sum < 0 {
						return errRefused
					}
					return err
				})
			})
		}
		withdrawals.Wait()
		require.Equal(t, "balance=10", contents(t, b.Keys(), "balance"))
	})

	t.Run("values are bytes", func(t *testing.T) {
		for _, value := range [][]byte{{}, {0xff, 0, '"'}, []byte("é\n<"), make([]byte, api.MaxValue), nil} {
			if value == nil {
				found, err := a.Keys().Del(ctx, "v")
				require.True(t, found, err)
			} else {
				require.NoError(t, a.Keys().Put(ctx, "v", value))
			}
			got, err := b.Keys().Get(ctx, "v")
			require.NoError(t, err)
			require.Equal(t, value, got)
		}
		require.ErrorIs(t, a.Keys().Put(ctx, "v", make([]byte, api.MaxValue+1)), api.Invalid)
		require.ErrorIs(t, a.Keys().Put(ctx, "\xff", nil), api.Invalid)
		require.ErrorContains(t, a.Keys().In("west").Put(ctx, "v", nil), `no store "west"`)
	})

	t.Run("nesting across hosts and stores", func(t *testing.T) {
		require.NoError(t, a.Transact(ctx, func(tx *client.Tx) error {
			handle, err := tx.Handle(ctx)
			var children sync.WaitGroup
			for i := range 6 {
				children.Go(func() {
					verdict := []error{nil, errRefused}[i%2]
					assert.Equal(t, verdict, b.Join(handle).Nest(ctx, func(child *client.Tx) error {
						n, _ := getNumber(ctx, child.In("east"), "n/count")
						_ = putNumber(ctx, child.In("east"), "n/count", n+1)
						_ = putNumber(ctx, child, fmt.Sprint("n/", i), i)
						return verdict
					}))
				})
			}
			children.Wait()
			return err
		}))
		require.Equal(t, "n/0=0 n/2=2 n/4=4", contents(t, b.Keys(), "n/"))
		require.Equal(t, "n/count=3", contents(t, b.Keys().In("east"), "n/"))
	})

	t.Run("a client that dies or gives up aborts", func(t *testing.T) {
		dying := m.Nodes[1].Client()
		require.ErrorIs(t, dying.Transact(ctx, func(tx *client.Tx) error {
			_ = putNumber(ctx, tx, "d", 100)
			_, err := tx.Handle(ctx)
			short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancel()
			require.ErrorIs(t, b.Transact(short, func(tx *client.Tx) error { _, err := tx.Get(short, "d"); return err }), context.DeadlineExceeded)
			return errors.Join(err, dying.Close())
		}), api.Unavailable)
		sum, err := a.Keys().Add(ctx, "d", 1)
		require.NoError(t, err)
		require.EqualValues(t, 1, sum)
	})

	t.Run("a former holder is fenced off", func(t *testing.T) {
		former := mustLock(t, a, "f")
		require.NoError(t, former.Unlock(ctx))
		require.NoError(t, mustLock(t, b, "f").Transact(ctx, func(tx *client.Tx) error { _, err := tx.Get(ctx, "f"); return err }))
		require.ErrorIs(t, former.Transact(ctx, func(tx *client.Tx) error { return tx.Put(ctx, "f", nil) }), api.Lost)
	})

	t.Run("an unknown outcome can be looked up", func(t *testing.T) {
		for _, store := range []string{"", "east"} {
			require.NoError(t, putNumber(ctx, a.Keys().In(store), "u", 0))
			deaf := deafToCommits(t, m.Nodes[0].Socket)
			err := deaf.Transact(ctx, func(tx *client.Tx) error {
				_, _ = tx.Get(ctx, "u")
				return tx.In(store).Add(ctx, "u", 5)
			})
			unknown, ok := errors.AsType[*client.UnknownError](err)
			require.True(t, ok, err)
			outcome, err := b.Outcome(ctx, unknown.Receipt)
			require.NoError(t, err)
			require.Equal(t, api.Outcome{Committed: true, N: 5}, outcome)
		}
	})

	t.Run("a write that gave up waiting is not committed by another", func(t *testing.T) {
		// whileHeld has write give up on a key, which is freed at once.
		whileHeld := func(key string, write func(context.Context, *client.Tx) error) error {
			held := make(chan error)
			free := make(chan error)
			go func() {
				held <- a.Transact(ctx, func(tx *client.Tx) error { // On one node, the earlier is sure to be the older.
					_, err := tx.GetForUpdate(ctx, key)
					held <- err
					return <-free
				})
			}()
			require.NoError(t, <-held)
			return a.Transact(ctx, func(tx *client.Tx) error {
				short, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
				defer cancel()
				require.ErrorIs(t, write(short, tx), context.DeadlineExceeded)
				free <- errRefused
				<-held
				_, _ = tx.Get(ctx, key)
				return nil
			})
		}
		require.NoError(t, whileHeld("g/nested", func(short context.Context, tx *client.Tx) error {
			_, _ = tx.Handle(ctx)
			return tx.Nest(short, func(child *client.Tx) error { return child.Put(short, "g/nested", nil) })
		}))
		require.ErrorIs(t, whileHeld("g/joined", func(short context.Context, tx *client.Tx) error {
			handle, _ := tx.Handle(ctx)
			return a.Join(handle).Put(short, "g/joined", nil)
		}), api.Lost)
		require.Empty(t, contents(t, b.Keys(), "g/"))
	})

	t.Run("watch", func(t *testing.T) {
		require.NoError(t, putNumber(ctx, a.Keys(), "w", 1))
		for update, err := range b.Watch(ctx, api.Span{Key: "w"}) {
			require.NoError(t, err)
			if update.Changes != nil {
				require.Equal(t, "2", string(update.Changes[0].New))
				break
			}
			fresh := api.Meta{Revisions: api.Revisions{Revision: update.Revision, Created: update.Revision, Version: 1}}
			require.Equal(t, []api.Pair{{Key: "w", Value: api.Value("1"), Meta: fresh}}, update.Pairs)
			require.NoError(t, putNumber(ctx, a.Keys(), "w", 2))
		}
	})

	t.Run("a request with an unknown field aborts its transaction", func(t *testing.T) {
		conn, err := net.Dial("unix", m.Nodes[0].Socket)
		require.NoError(t, err)
		defer conn.Close()
		answers := bufio.NewScanner(conn)
		hear := func() api.Response {
			require.True(t, answers.Scan())
			response, err := api.ParseResponse(answers.Bytes())
			require.NoError(t, err)
			return response
		}
		_, err = fmt.Fprintln(conn, `{"id":1,"op":"txn","args":{"steps":[{"op":"put","key":"half/a","value":"1"}]}}`)
		require.NoError(t, err)
		var begun api.TxnResult
		require.NoError(t, json.Unmarshal(hear().Result, &begun))
		_, err = fmt.Fprintf(conn, `{"id":2,"op":"txn","args":{"txn":%q,"steps":[{"op":"put","key":"half/b","val":"1"}]}}
			{"id":3,"op":"txn","args":{"txn":%[1]q,"end":"commit"}}`+"\n", begun.Txn)
		require.NoError(t, err)
		first := hear()
		second := hear()
		require.ErrorContains(t, errors.Join(first.Error, second.Error), `unknown field "val"`)
		require.Empty(t, contents(t, b.Keys(), "half/"))
	})

	t.Run("one request, piped in", func(t *testing.T) {
		conn, err := net.Dial("unix", m.Nodes[0].Socket)
		require.NoError(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, `{"id":1,"op":"txn","args":{"steps":[{"op":"add","key":"p","n":7}],"end":"commit"}}`+"\n")
		require.NoError(t, errors.Join(err, conn.(*net.UnixConn).CloseWrite()))
		answer, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.JSONEq(t, `{"id":1,"result":{"n":7}}`, string(answer))
	})
}

func TestTxnBackupRestoresAMeshThatLostItsMajority(t *testing.T) {
	t.Parallel()
	m := storesMesh(t)
	ctx := t.Context()
	c := m.Nodes[0].Client()
	require.NoError(t, errors.Join(putNumber(ctx, c.Keys(), "a", 1), putNumber(ctx, c.Keys().In("east"), "b", 2)))
	var backup bytes.Buffer
	summary, err := c.Backup(ctx, &backup)
	require.NoError(t, err)
	require.Equal(t, client.BackupSummary{Stores: []string{"main", "east"}, Keys: 2}, summary)
	requireRestored := func(c *client.Client) {
		require.Equal(t, "a=1", contents(t, c.Keys(), ""))
		require.Equal(t, "b=2", contents(t, c.Keys().In("east"), ""))
	}

	require.NoError(t, putNumber(ctx, c.Keys(), "later", 3))
	for damaged, says := range map[string]string{
		"": "incomplete", "a=1\n": "not a backup", backup.String()[:backup.Len()-30]: "damaged at line",
		strings.Replace(backup.String(), `"1"`, `"7"`, 1): "checksum", strings.Replace(backup.String(), `"version":1`, `"version":2`, 1): "newer",
		strings.Replace(backup.String(), `"1"`, `1`, 1): "damaged at line",
	} {
		_, err = c.Restore(ctx, strings.NewReader(damaged), true)
		require.ErrorContains(t, err, says)
	}
	_, err = c.Restore(ctx, bytes.NewReader(backup.Bytes()), false)
	require.NoError(t, err)
	requireRestored(c)

	require.NoError(t, putNumber(ctx, c.Keys(), "later", 3))
	before := mustLock(t, m.Nodes[1].Client(), "l").Token()
	for _, node := range m.Nodes[1:] {
		node.Kill()
		require.NoError(t, os.RemoveAll(node.StateDir))
	}
	rig.Eventually(t, func() error {
		if _, err := c.Keys().Get(ctx, "a"); err == nil || !strings.Contains(err.Error(), "1 of 3 reachable, 2 needed") {
			return fmt.Errorf("a read without a majority gives: %w", err)
		}
		return nil
	})
	_, err = c.Restore(ctx, bytes.NewReader(backup.Bytes()), true)
	require.NoError(t, err)
	requireRestored(c)
	m.Nodes[1].Restart()
	m.AwaitStores("east")
	requireRestored(m.Nodes[1].Client())
	m.AwaitLocks()
	require.Greater(t, mustLock(t, c, "l").Token(), before)
}
