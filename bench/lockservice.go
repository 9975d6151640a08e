package main

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/coord/view"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// locker is one client's handle on one lock.
type locker interface {
	Lock(context.Context) error
	// Unlock fails if the lock was lost meanwhile.
	Unlock(context.Context) error
}

// lockService is a running cluster of either side.
type lockService struct {
	processes []*rig.Process
	// connect makes a client of the given host, with its own connection.
	connect func(host int, name string) locker
}

func (s lockService) stop() {
	for _, p := range s.processes {
		p.Kill()
	}
}

func (s lockService) cpu(t *trial) time.Duration { return cpuOf(t, s.processes) }

func startOurLocks(t *trial, algorithm view.Algorithm) lockService {
	m := rig.StartMesh(t, clusterSize, "mutex "+string(algorithm))
	m.AwaitLocks()
	var s lockService
	for _, node := range m.Nodes {
		s.processes = append(s.processes, node.Process)
	}
	s.connect = func(host int, name string) locker { return &ourLocker{client: m.Nodes[host].Client(), name: name} }
	return s
}

type ourLocker struct {
	client *client.Client
	name   string
	held   *client.Lock
}

func (l *ourLocker) Lock(ctx context.Context) (err error) {
	l.held, err = l.client.Lock(ctx, l.name)
	return err
}

func (l *ourLocker) Unlock(ctx context.Context) error { return l.held.Unlock(ctx) }

func startEtcdLocks(t *trial) lockService {
	cluster := startEtcd(t)
	var s lockService
	for _, member := range cluster {
		s.processes = append(s.processes, member.Process)
	}
	s.connect = func(host int, name string) locker {
		session, err := concurrency.NewSession(cluster[host].client(), concurrency.WithTTL(int(view.DefaultLease.Seconds())))
		t.must(err)
		return etcdLocker{concurrency.NewMutex(session, "/"+name), session}
	}
	return s
}

type etcdLocker struct {
	*concurrency.Mutex
	session *concurrency.Session
}

func (l etcdLocker) Unlock(ctx context.Context) error {
	select {
	case <-l.session.Done():
		return errors.New("etcd's session has expired")
	default:
		return l.Mutex.Unlock(ctx)
	}
}
