package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// etcdCluster is etcd with its default settings, on loopback.
type etcdCluster []*etcdMember

type etcdMember struct {
	*rig.Process
	t *trial
	// url is where it serves clients.
	url string
}

// etcdProgram builds a tool of the module in bench/etcd, which fixes etcd's version, and returns its path.
func etcdProgram(t *trial, tool string) string {
	build := exec.Command("go", "tool", "-C", filepath.Join(rig.Source(t), "bench", "etcd"), "-n", tool)
	build.Stderr = os.Stderr
	path, err := build.Output()
	t.must(err)
	return strings.TrimSpace(string(path))
}

// startEtcd returns once all members have a leader. Each is started through the wrapper, if there is one.
func startEtcd(t *trial, wrapper ...string) etcdCluster {
	server := etcdProgram(t, "server")
	t.recordVersion("etcd", exec.Command(server, "--version"))
	var peerURLs, initial []string
	for i := range clusterSize {
		peerURLs = append(peerURLs, "http://"+rig.FreeAddr(t))
		initial = append(initial, fmt.Sprintf("e%d=%s", i, peerURLs[i]))
	}
	var cluster etcdCluster
	for i, peerURL := range peerURLs {
		url := "http://" + rig.FreeAddr(t)
		line := append(slices.Clone(wrapper), server, "--name", fmt.Sprintf("e%d", i), "--data-dir", rig.Dir(t),
			"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL,
			"--listen-client-urls", url, "--advertise-client-urls", url, "--initial-cluster", strings.Join(initial, ","))
		process := rig.Start(t, exec.Command(line[0], line[1:]...))
		cluster = append(cluster, &etcdMember{Process: process, t: t, url: url})
	}
	for _, member := range cluster {
		member.leads()
	}
	return cluster
}

// client connects to this member alone, as a program on its host would, until the part ends.
func (m *etcdMember) client() *etcd.Client {
	c, err := etcd.New(etcd.Config{Endpoints: []string{m.url}, Logger: zap.NewNop()})
	m.t.must(err)
	m.t.Cleanup(func() { _ = c.Close() })
	return c
}

// leads waits until the member knows of a leader, and reports whether that is itself.
func (m *etcdMember) leads() (leading bool) {
	c := m.client()
	rig.Eventually(m.t, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		status, err := c.Status(ctx, m.url)
		if err != nil {
			return err
		}
		if status.Leader == 0 {
			return fmt.Errorf("etcd at %s has no leader", m.url)
		}
		leading = status.Leader == status.Header.MemberId
		return nil
	})
	return leading
}

// leader returns the index of the member that leads.
func (c etcdCluster) leader() int {
	for i, member := range c {
		if member.leads() {
			return i
		}
	}
	c[0].t.Fatalf("etcd's leader is changing")
	return 0
}
