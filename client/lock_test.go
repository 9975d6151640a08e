//go:build linux

package client

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/control"
)

var longLease = api.Lease{Valid: api.Duration(4 * time.Hour), Grace: api.Duration(time.Hour)}

// fakeDaemon is a client whose clock and daemon the test plays.
type fakeDaemon struct {
	*Client
	t                            *testing.T
	clock                        atomic.Int64
	locks, leases, confirmations chan *control.Call
}

func newFakeDaemon(t *testing.T) *fakeDaemon {
	s := &fakeDaemon{t: t, locks: make(chan *control.Call, 8), leases: make(chan *control.Call, 8), confirmations: make(chan *control.Call, 8)}
	into := func(calls chan *control.Call) control.Handler {
		return func(call *control.Call) {
			call.OnCancel(func() { call.Finish(nil, nil) })
			calls <- call
		}
	}
	socket := shortDir(t) + "/socket"
	serve(t, socket, map[api.Op]control.Handler{
		api.OpLock: into(s.locks), api.OpLease: into(s.leases), api.OpAgentConfirm: into(s.confirmations),
	})
	s.Client = dialTest(t, socket)
	s.lease.now = func() time.Duration { return time.Duration(s.clock.Load()) }
	return s
}

func (s *fakeDaemon) pass(d time.Duration) { s.clock.Add(int64(d)) }

// hold returns a lock, and the daemon's end of its call.
func (s *fakeDaemon) hold() (*Lock, *control.Call) {
	granted := make(chan *control.Call, 1)
	go func() {
		call := <-s.locks
		call.Send(api.Grant{Token: 7, Lease: longLease})
		granted <- call
	}()
	l, err := s.Lock(s.t.Context(), "x")
	require.NoError(s.t, err)
	return l, <-granted
}

func TestGrantThatRanOutOnItsWayIsNotUsed(t *testing.T) {
	s := newFakeDaemon(t)
	go func() {
		late := <-s.locks
		s.pass(3 * time.Hour)
		late.Send(api.Grant{Token: 1, Lease: longLease})
		(<-s.locks).Send(api.Grant{Token: 2, Lease: longLease})
	}()
	l, err := s.Lock(t.Context(), "x")
	require.NoError(t, err)
	require.EqualValues(t, 2, l.Token())
}

func TestTaskLockThatIsLostBeforeItsConfirmationIsNoCancellation(t *testing.T) {
	s := newFakeDaemon(t)
	go func() {
		lock := <-s.locks
		lock.Send(api.Grant{Token: 1, Lease: longLease})
		<-s.confirmations
		lock.Finish(nil, api.Errorf(api.Lost, "n0 was removed from the view"))
	}()
	_, err := s.LockTask(t.Context(), api.Ticket{Run: "r", Task: "t"})
	require.ErrorIs(t, err, api.Lost)
	require.NotErrorIs(t, err, context.Canceled)
}

func TestRenewalCountsFromItsRequest(t *testing.T) {
	s := newFakeDaemon(t)
	l, _ := s.hold()
	renewal := <-s.leases
	s.pass(2 * time.Hour)
	renewal.Finish(api.Lease{Valid: api.Duration(5 * time.Hour), Grace: longLease.Grace}, nil)
	<-s.leases
	require.Equal(t, 3*time.Hour, l.Remaining())
	require.NoError(t, l.Unlock(t.Context()))
}

func TestSilentDaemonEndsTheContextWithGraceLeft(t *testing.T) {
	s := newFakeDaemon(t)
	l, _ := s.hold()
	s.pass(3*time.Hour - 1)
	require.NoError(t, l.Err())
	s.pass(1)
	<-l.Context().Done()
	require.Equal(t, time.Hour, l.Remaining())
	require.ErrorIs(t, l.Unlock(t.Context()), api.Lost)
}

func TestSuspendIsSeenAtOnceAndNoRenewalRevivesTheLock(t *testing.T) {
	s := newFakeDaemon(t)
	l, _ := s.hold()
	renewal := <-s.leases
	s.pass(24 * time.Hour)
	require.ErrorIs(t, l.Err(), api.Lost)
	renewal.Finish(api.Lease{Valid: api.Duration(28 * time.Hour), Grace: longLease.Grace}, nil)
	fresh, _ := s.hold()
	require.Zero(t, l.Remaining())
	require.NoError(t, fresh.Err())
}

func TestLossReportedByTheDaemonEndsTheLockAtOnce(t *testing.T) {
	s := newFakeDaemon(t)
	l, call := s.hold()
	call.Finish(nil, api.Errorf(api.Lost, "n0 was removed from the view"))
	<-l.Context().Done()
	require.EqualError(t, l.Err(), `lost the lock "x": n0 was removed from the view`)
	require.Zero(t, l.Remaining())
}

func TestGivingUpOnTheDaemonFreesNoLockThatIsStillInUse(t *testing.T) {
	s := newFakeDaemon(t)
	l, call := s.hold()
	closed := make(chan struct{})
	call.Conn.OnClose(func() { close(closed) })
	require.ErrorIs(t, s.fail("it takes no requests"), api.Unavailable)
	<-l.Context().Done()
	require.NoError(t, s.conn.SetWriteDeadline(time.Time{}), "the socket is open")
	_, err := s.Lock(t.Context(), "y")
	require.ErrorIs(t, err, api.Unavailable)
	require.ErrorIs(t, l.Unlock(t.Context()), api.Lost)
	<-closed
}

func TestWithLockReportsALossThatWorkIgnored(t *testing.T) {
	s := newFakeDaemon(t)
	go func() {
		call := <-s.locks
		call.Send(api.Grant{Token: 7, Lease: longLease})
		call.Send(api.Grant{Token: 7, Stopping: true})
	}()
	own := errors.New("work's own")
	err := s.WithLock(t.Context(), "x", func(ctx context.Context, _ *Lock) error {
		<-ctx.Done()
		return own
	})
	require.ErrorIs(t, err, api.Lost)
	require.ErrorIs(t, err, own)
}

func TestEnvironmentCarriesNestedLocks(t *testing.T) {
	t.Setenv(api.HeldVariable, "5 outer lock\nnonsense")
	l, call := newFakeDaemon(t).hold()
	var args api.LockArgs
	require.True(t, call.Decode(&args))
	require.Equal(t, []api.Fence{{Name: "outer lock", Token: 5}}, args.Within)
	require.Equal(t, "TIMESYNC_FENCE=7", l.Environ()[0])
	t.Setenv(api.HeldVariable, strings.TrimPrefix(l.Environ()[1], "TIMESYNC_HELD="))
	require.Equal(t, []api.Fence{{Name: "outer lock", Token: 5}, {Name: "x", Token: 7}}, Enclosing())
}
