// Package cluster runs a mesh's real nodes on simulated hosts and links.
//
// Everything happens on the caller's goroutine, in virtual time, and follows
// from the seed. Only the transport is modelled: a link delivers in order, and
// stalls while packets are lost either way.
package cluster

import (
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh/meshkey"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/sim/agenda"
)

// key is the one that a host has unless it is given others.
var key = meshkey.FromSecret([32]byte{})

// Options describe a cluster.
type Options struct {
	Seed uint64
	// Nodes is how many hosts there are. They are named n0, n1 and so on, in rising rank.
	Nodes int
	// Log gets every node's log, if it is not nil.
	Log io.Writer
}

// Cluster is a LAN of hosts, each of which runs a mesh node with the services S.
type Cluster[S any] struct {
	Hosts []*Host[S]
	// Rand is for the test's own choices.
	Rand *rand.Rand
	// A packet takes Delay to arrive, and up to Jitter more.
	Delay, Jitter time.Duration
	// Loss is the share of packets that are lost.
	Loss float64
	// Check, if set, is called after every step of any node.
	Check func()

	build  func(*Host[S], *mesh.Node) S
	log    io.Writer
	now    time.Duration
	agenda agenda.Agenda
	cut    map[[2]int]bool
}

// New starts a cluster. Build attaches the services to a node, at each start of
// a host; what must outlive a crash, such as a disk, it keeps by Host.Index.
func New[S any](options Options, build func(*Host[S], *mesh.Node) S) *Cluster[S] {
	c := &Cluster[S]{
		Rand:  rand.New(rand.NewPCG(options.Seed, 0)),
		Delay: 100 * time.Microsecond, Jitter: 200 * time.Microsecond,
		build: build, log: options.Log, cut: map[[2]int]bool{},
	}
	members := make([]mesh.Member, options.Nodes)
	for i := range members {
		members[i] = Member(i)
	}
	for _, member := range members {
		c.Add(mesh.Config{Name: member.Name, Members: members})
	}
	for _, host := range c.Hosts {
		host.Start()
	}
	return c
}

// Member is the node line of the host with the given index.
func Member(index int) mesh.Member {
	return mesh.Member{Name: fmt.Sprintf("n%d", index), Address: fmt.Sprintf("host%d:12300", index), Rank: index}
}

// Host returns the first host with the given name, or nil.
func (c *Cluster[S]) Host(name string) *Host[S] {
	for _, host := range c.Hosts {
		if host.Name == name {
			return host
		}
	}
	return nil
}

// Now is the true time since the cluster began.
func (c *Cluster[S]) Now() time.Duration { return c.now }

// After has f called after d, outside any node.
func (c *Cluster[S]) After(d time.Duration, f func()) {
	c.agenda.Add(c.now+max(d, 0), f)
}

// Run lets d pass.
func (c *Cluster[S]) Run(d time.Duration) { c.RunUntil(d, func() bool { return false }) }

// RunUntil lets time pass until done reports true, or reports false after limit.
func (c *Cluster[S]) RunUntil(limit time.Duration, done func() bool) bool {
	end := c.now + limit
	for !done() {
		next, due := c.agenda.Next(end)
		if !due {
			c.now = end
			return false
		}
		c.now = next.At
		next.Run()
	}
	return true
}

// Between returns a random duration from low up to high.
func (c *Cluster[S]) Between(low, high time.Duration) time.Duration {
	return low + time.Duration(c.Rand.Int64N(int64(high-low)+1))
}
