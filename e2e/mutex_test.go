package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/settings"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// lockingMesh starts daemons, and waits until each grants locks.
func lockingMesh(t *testing.T, nodes int, lines ...string) *rig.Mesh {
	m := rig.StartMesh(t, nodes, lines...)
	m.AwaitLocks()
	return m
}

func mustLock(t *testing.T, c *client.Client, name string) *client.Lock {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	l, err := c.Lock(ctx, name)
	require.NoError(t, err)
	return l
}

type lockOutcome struct {
	*client.Lock
	err error
}

// queueFor asks for a lock, and returns once the mesh lists one more waiter for it.
func queueFor(t *testing.T, c *client.Client, name string) <-chan lockOutcome {
	t.Helper()
	waiters := func() int {
		all, err := c.Locks(t.Context())
		require.NoError(t, err)
		for _, lock := range all.Locks {
			if lock.Name == name {
				return len(lock.Waiters)
			}
		}
		return 0
	}
	before := waiters()
	outcome := make(chan lockOutcome, 1)
	go func() {
		ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
		defer cancel()
		l, err := c.Lock(ctx, name)
		outcome <- lockOutcome{l, err}
	}()
	rig.Eventually(t, func() error {
		if waiters() == before {
			return errors.New("the waiter is not listed")
		}
		return nil
	})
	return outcome
}

func TestMutexExcludesUnderEveryAlgorithm(t *testing.T) {
	for _, algorithm := range settings.LockAlgorithms() {
		t.Run(string(algorithm), func(t *testing.T) {
			t.Parallel()
			m := lockingMesh(t, 3, "mutex "+string(algorithm))
			var inside atomic.Int32
			var latest atomic.Uint64
			var contenders sync.WaitGroup
			for i := range 6 {
				c := m.Nodes[i%3].Client()
				contenders.Go(func() {
					for range 50 {
						assert.NoError(t, c.WithLock(t.Context(), "x", func(_ context.Context, l *client.Lock) error {
							assert.EqualValues(t, 1, inside.Add(1))
							assert.Less(t, latest.Swap(uint64(l.Token())), uint64(l.Token()))
							time.Sleep(50 * time.Microsecond)
							inside.Add(-1)
							return nil
						}))
					}
				})
			}
			contenders.Wait()
			var all api.Locks
			m.Nodes[0].JSON(&all, "locks")
			require.Equal(t, string(algorithm), all.Algorithm)
			require.Empty(t, all.Locks)
		})
	}
}

func TestMutexTellsWhoHoldsAndWaits(t *testing.T) {
	t.Parallel()
	m := lockingMesh(t, 3)
	a := m.Nodes[0].Client()
	b := m.Nodes[1].Client()
	held := mustLock(t, a, "nightly backup")

	_, err := b.TryLock(t.Context(), "nightly backup")
	require.ErrorIs(t, err, api.Busy)
	require.ErrorContains(t, err, fmt.Sprintf("held by process %d on n0", os.Getpid()))
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = b.Lock(brief, "nightly backup")
	require.ErrorIs(t, err, api.Busy)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	for _, name := range []string{"", "a\nb", "\xff", strings.Repeat("x", 256)} {
		_, err = b.Lock(t.Context(), name)
		require.ErrorIs(t, err, api.Invalid)
	}

	next := queueFor(t, b, "nightly backup")
	require.Regexp(t, fmt.Sprintf(`nightly backup +held +n0 +%d .* %d +\S+ +e2e.test\nnightly backup +waiting +n1 [^\n]*\n$`, os.Getpid(), held.Token()),
		m.Nodes[2].Timesync("locks").Stdout, "those who gave up have left no trace")
	holder, err := b.Holder(t.Context(), "nightly backup")
	require.NoError(t, err)
	require.Equal(t, held.Token(), holder.Token)
	holder, err = b.Holder(t.Context(), "another")
	require.NoError(t, err)
	require.Nil(t, holder)

	require.NoError(t, a.Close())
	require.NoError(t, (<-next).err)
}

func TestMutexLastsWhileAChildHasTheConnection(t *testing.T) {
	t.Parallel()
	m := lockingMesh(t, 1)
	c := m.Nodes[0].Client()
	mustLock(t, c, "x")
	file, err := c.File()
	require.NoError(t, err)
	cmd := exec.Command("sleep", "60")
	cmd.ExtraFiles = []*os.File{file}
	child := rig.Start(t, cmd)
	require.NoError(t, errors.Join(file.Close(), c.Close()))

	next := queueFor(t, m.Nodes[0].Client(), "x")
	child.Kill()
	require.NoError(t, (<-next).err)
}

func TestMutexOutlastsAClientThatIsCutOffForGarbage(t *testing.T) {
	t.Parallel()
	m := lockingMesh(t, 1, "lease 2")
	c := m.Nodes[0].Client()
	held := mustLock(t, c, "x")
	next := queueFor(t, m.Nodes[0].Client(), "x")
	file, err := c.File()
	require.NoError(t, err)
	defer file.Close()
	_, err = file.WriteString("what a command wrote to the wrong descriptor\n")
	require.NoError(t, err)

	require.NoError(t, (<-next).err)
	require.Zero(t, held.Remaining())
	require.ErrorIs(t, held.Err(), api.Lost)
}

func TestMutexHolderStopsBeforeTheNextGrant(t *testing.T) {
	for name, fault := range map[string]syscall.Signal{"frozen daemon": syscall.SIGSTOP, "killed daemon": syscall.SIGKILL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := lockingMesh(t, 3, faultLease)
			held := mustLock(t, m.Nodes[0].Client(), "x")
			kept := mustLock(t, m.Nodes[1].Client(), "y")
			next := queueFor(t, m.Nodes[1].Client(), "x")
			m.Nodes[0].Signal(fault)

			granted := <-next
			require.NoError(t, granted.err)
			require.ErrorIs(t, context.Cause(held.Context()), api.Lost)
			require.Zero(t, held.Remaining())
			require.Greater(t, granted.Token(), held.Token())
			require.ErrorIs(t, held.Unlock(t.Context()), api.Lost)
			require.NoError(t, kept.Unlock(t.Context()))
		})
	}
}

func TestMutexStoppingDaemonRenewsUntilItsHoldersEnd(t *testing.T) {
	t.Parallel()
	m := lockingMesh(t, 3, faultLease)
	held := mustLock(t, m.Nodes[0].Client(), "x")
	local := queueFor(t, m.Nodes[0].Client(), "x")
	remote := queueFor(t, m.Nodes[1].Client(), "x")
	m.Nodes[0].Signal(syscall.SIGTERM)
	<-held.Context().Done()
	require.ErrorContains(t, held.Err(), "the daemon is stopping")
	require.ErrorIs(t, (<-local).err, api.Unavailable)

	time.Sleep(held.Remaining() + 500*time.Millisecond)
	require.Positive(t, held.Remaining())
	require.Empty(t, remote)
	require.ErrorIs(t, held.Unlock(t.Context()), api.Lost)
	require.NoError(t, (<-remote).err)
	require.Zero(t, m.Nodes[0].Wait())
	require.NotContains(t, m.Nodes[1].Output()+m.Nodes[2].Output(), "n0 is a suspect", "it left, and nobody waited out its lease")
}

func TestMutexTokensGrowAcrossACrashOfEveryNode(t *testing.T) {
	t.Parallel()
	m := lockingMesh(t, 3, "lease 2")
	before := mustLock(t, m.Nodes[0].Client(), "x").Token()
	for _, node := range m.Nodes {
		node.Kill()
	}
	for _, node := range m.Nodes {
		node.Restart()
	}
	m.AwaitLocks()
	require.Greater(t, mustLock(t, m.Nodes[1].Client(), "x").Token(), before)
}

func TestMutexKeyRotationLosesNoLock(t *testing.T) {
	t.Parallel()
	m := lockingMesh(t, 3)
	var held []*client.Lock
	for _, node := range m.Nodes {
		held = append(held, mustLock(t, node.Client(), node.Name))
	}
	next := queueFor(t, m.Nodes[1].Client(), "n0")
	old := strings.TrimPrefix(m.KeyLine, "meshkey ")
	fresh := rig.MeshKey(t)
	for _, keys := range [][]string{{old, fresh}, {fresh, old}, {fresh}} {
		m.KeyLine = "meshkey " + strings.Join(keys, " ")
		for i, node := range m.Nodes {
			before, err := node.Peers()
			require.NoError(t, err)
			node.Reload(node.Lines()...)
			m.Await(func(now api.Peers) error {
				if fmt.Sprint(now.Peers[i].Keys) == fmt.Sprint(before.Peers[i].Keys) {
					return errors.New("the keys are as before")
				}
				return nil
			})
		}
	}
	time.Sleep(held[0].Remaining()) // Only renewals under the new key get past this.
	require.Empty(t, next)
	for _, l := range held {
		require.NoError(t, l.Unlock(t.Context()))
	}
	require.NoError(t, (<-next).err)
}

func TestMutexLeaderWaitsForAMajorityAndStandsAgain(t *testing.T) {
	t.Parallel()
	m := lockingMesh(t, 2, "lease 2")
	terms := make(chan *client.Lock, 8)
	ended := make(chan error)
	ctx, resign := context.WithCancel(t.Context())
	go func() {
		ended <- client.Lead(ctx, m.Nodes[0].Socket, "scheduler", func(ctx context.Context, l *client.Lock) error {
			terms <- l
			<-ctx.Done()
			return context.Cause(ctx)
		})
	}()
	first := <-terms
	m.Nodes[1].Kill()
	<-first.Context().Done()
	_, err := m.Nodes[0].Client().Lock(t.Context(), "x")
	require.ErrorIs(t, err, api.Unavailable)
	require.ErrorContains(t, err, "1 of 2 reachable, 2 needed")

	m.Nodes[1].Restart()
	require.Greater(t, (<-terms).Token(), first.Token())
	resign()
	require.ErrorIs(t, <-ended, context.Canceled)
}

func TestMutexSnapshotNamesADeadlock(t *testing.T) {
	t.Parallel()
	m := lockingMesh(t, 3)
	a := m.Nodes[0].Client()
	b := m.Nodes[1].Client()
	mustLock(t, a, "x")
	mustLock(t, b, "y")
	queueFor(t, a, "y")
	require.Contains(t, m.Nodes[2].Timesync("snapshot").Stdout, "No client waits in a cycle.")
	queueFor(t, b, "x")

	text := m.Nodes[2].Timesync("snapshot").Stdout
	require.Contains(t, text, `on n0 holds "x" and waits for "y"`)
	require.Contains(t, text, `on n1 holds "y" and waits for "x"`)
	var s api.Snapshot
	m.Nodes[2].JSON(&s, "snapshot")
	require.Len(t, s.Deadlocks, 1)
	require.Len(t, s.Nodes, 3)
	require.Equal(t, []int{1, 1}, []int{s.Nodes[0].Held, s.Nodes[0].Awaited})
	require.WithinDuration(t, time.Now(), s.Nodes[1].Time, rig.Patience)
}
