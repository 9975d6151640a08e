package main

import (
	"context"
	"slices"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// keyService is a running cluster of either side, as a store of single keys.
type keyService struct {
	processes []*rig.Process
	// leader returns the host that commits.
	leader func() int
	// writer connects to a host. The function that it returns puts a value, and returns once that is committed.
	writer func(host int, key string) func(ctx context.Context, value string) error
	// watch connects to a host, and calls see with the key's present value and each later one, until ctx ends.
	watch func(ctx context.Context, host int, key string, see func(value string))
	// attempt is how long a client should wait for a put before it tries again.
	attempt time.Duration
}

func startOurKeys(t *trial) keyService {
	m := rig.StartMesh(t, clusterSize)
	m.AwaitStores()
	s := keyService{attempt: rig.Patience}
	for _, node := range m.Nodes {
		s.processes = append(s.processes, node.Process)
	}
	s.leader = func() int {
		return slices.Index(m.Nodes, m.Node(m.Nodes[0].Status().Mesh.StoreLeaders[api.MainStore]))
	}
	s.writer = func(host int, key string) func(context.Context, string) error {
		keys := m.Nodes[host].Client().Keys()
		return func(ctx context.Context, value string) error { return keys.Put(ctx, key, []byte(value)) }
	}
	s.watch = func(ctx context.Context, host int, key string, see func(string)) {
		updates := m.Nodes[host].Client().Watch(ctx, api.Span{Key: key})
		go func() {
			// An error ends the updates, which the caller notices as a value that does not come.
			for update := range updates {
				for _, pair := range update.Pairs {
					see(string(pair.Value))
				}
				for _, change := range update.Changes {
					see(string(change.New))
				}
			}
		}()
	}
	return s
}

func startEtcdKeys(t *trial) keyService {
	cluster := startEtcd(t)
	// etcd drops what was on its way to a dead leader, and would say so only after 7 s.
	s := keyService{leader: cluster.leader, attempt: 50 * time.Millisecond}
	for _, member := range cluster {
		s.processes = append(s.processes, member.Process)
	}
	s.writer = func(host int, key string) func(context.Context, string) error {
		c := cluster[host].client()
		return func(ctx context.Context, value string) error {
			_, err := c.Put(ctx, key, value)
			return err
		}
	}
	s.watch = func(ctx context.Context, host int, key string, see func(string)) {
		c := cluster[host].client()
		present, err := c.Get(ctx, key)
		t.must(err)
		responses := c.Watch(ctx, key, etcd.WithRev(present.Header.Revision+1), etcd.WithCreatedNotify())
		<-responses
		go func() {
			for _, pair := range present.Kvs {
				see(string(pair.Value))
			}
			for response := range responses {
				for _, event := range response.Events {
					see(string(event.Kv.Value))
				}
			}
		}()
	}
	return s
}
