package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// limitedMesh is a mesh with a memory limit, and a bystander on each node that holds a lock throughout.
type limitedMesh struct {
	*rig.Mesh
	t       *testing.T
	limit   int64
	pids    []int
	clients []*client.Client
	locks   []*client.Lock
}

func startLimitedMesh(t *testing.T, nodes int, limit int64) *limitedMesh {
	m := &limitedMesh{Mesh: rig.StartMesh(t, nodes, fmt.Sprint("memory ", limit)), t: t, limit: limit}
	m.AwaitStores()
	for i, node := range m.Nodes {
		c := node.Client()
		lock, err := c.Lock(t.Context(), fmt.Sprint("bystander", i))
		require.NoError(t, err)
		m.pids = append(m.pids, node.MeshPid())
		m.clients = append(m.clients, c)
		m.locks = append(m.locks, lock)
	}
	require.NoError(t, m.clients[0].Keys().Put(t.Context(), "big", []byte(longestValue)))
	return m
}

// offend starts a load on the first node, and returns the function that ends it.
func (m *limitedMesh) offend(l load, scale int) (stop func()) {
	ctx, cancel := context.WithCancel(m.t.Context())
	o := &offender{ctx: ctx, node: m.Nodes[0], other: m.Nodes[len(m.Nodes)-1], scale: scale}
	l.start(o)
	return func() {
		cancel()
		o.running.Wait()
	}
}

// standBy takes a lock and puts a key on the first node, and returns how long each took.
func (m *limitedMesh) standBy() (locking, putting time.Duration) {
	ctx, cancel := context.WithTimeout(m.t.Context(), rig.Patience)
	defer cancel()
	began := time.Now()
	lock, err := m.clients[0].Lock(ctx, "brief")
	require.NoError(m.t, err)
	locking = time.Since(began)
	require.NoError(m.t, lock.Unlock(ctx))
	began = time.Now()
	require.NoError(m.t, m.clients[0].Keys().Put(ctx, "bystander", []byte("fine")))
	return locking, time.Since(began)
}

// peakMemory is the most that any node's mesh process has had resident, apart from the program's own pages.
func (m *limitedMesh) peakMemory() (peak int64) {
	for _, pid := range m.pids {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		require.NoError(m.t, err, "the mesh's process has died")
		field := func(name string) int64 {
			kB, err := strconv.ParseInt(string(regexp.MustCompile(name + `:\s+(\d+)`).FindSubmatch(status)[1]), 10, 64)
			require.NoError(m.t, err)
			return kB << 10
		}
		peak = max(peak, field("VmHWM")-field("RssFile"))
	}
	return peak
}

// requireUnharmed follows the end of a load.
func (m *limitedMesh) requireUnharmed() {
	const bystanders = 64 << 10
	for i, node := range m.Nodes {
		rig.Eventually(m.t, func() error {
			status, err := m.clients[i].Status(m.t.Context())
			if err == nil && (status.Mesh == nil || status.Mesh.Memory.Requests+status.Mesh.Memory.Replies+status.Mesh.Memory.Held > bystanders) {
				return fmt.Errorf("%s has not got its memory back: %+v", node.Name, status.Mesh)
			}
			return err
		})
		require.NoError(m.t, context.Cause(m.locks[i].Context()))
	}
	require.Less(m.t, m.peakMemory(), m.limit)
}

func TestLimitsHoldAgainstGreedyClients(t *testing.T) {
	t.Parallel()
	m := startLimitedMesh(t, 1, 96<<20)
	var stops []func()
	for _, l := range loads {
		if slices.Contains([]string{"unread_gets", "stuck_watchers", "half_sent_lines"}, l.name) {
			stops = append(stops, m.offend(l, 1))
		}
	}
	for range 20 {
		m.standBy()
		time.Sleep(100 * time.Millisecond)
	}
	for _, stop := range stops {
		stop()
	}
	m.requireUnharmed()
}

func TestLimitsFullStoreSaysSoAndStillTakesSmallPutsAndDeletions(t *testing.T) {
	t.Parallel()
	m := startLimitedMesh(t, 1, 32<<20)
	node := m.Nodes[0]
	keys := node.Client().Keys()
	var refusal error
	for i := 0; refusal == nil; i++ {
		require.Less(t, i, 100)
		refusal = keys.Put(t.Context(), fmt.Sprint(i), []byte(longestValue[:200_000]))
	}
	require.ErrorIs(t, refusal, api.Invalid)
	require.ErrorContains(t, refusal, "store main is full")
	m.standBy()
	status := node.Timesync("status").Stdout
	require.Contains(t, status, "Warning: store main is nearly full")
	require.Regexp(t, `Memory +the mesh uses .* of 32.0 MiB`, status)

	require.NoError(t, node.Timesync("del", "big").Err())
	require.NoError(t, keys.Put(t.Context(), "more", []byte(longestValue)))
	node.Reload(node.Lines("memory 64M")...)
	rig.Eventually(t, func() error {
		if stores := node.Status().Mesh.Memory.Stores; stores[0].Limit != 16<<20 {
			return fmt.Errorf("the stores are %+v", stores)
		}
		return nil
	})
}

// A restore sends several parts at once, which together exceed the share of requests.
func TestLimitsFullStoreIsRestoredUnderTheLeastMemory(t *testing.T) {
	t.Parallel()
	m := startLimitedMesh(t, 3, 32<<20)
	c := m.Nodes[1].Client()
	const values = 30
	for i := range values {
		require.NoError(t, c.Keys().Put(t.Context(), fmt.Sprint(i), []byte(longestValue[:200_000])))
	}
	var backup bytes.Buffer
	_, err := c.Backup(t.Context(), &backup)
	require.NoError(t, err)
	_, err = c.Keys().Del(t.Context(), "big")
	require.NoError(t, err)

	summary, err := c.Restore(t.Context(), bytes.NewReader(backup.Bytes()), false)
	require.NoError(t, err)
	require.Greater(t, summary.Keys, values)
	restored, err := c.Keys().Get(t.Context(), "big")
	require.NoError(t, err)
	require.Len(t, restored, len(longestValue))
}
