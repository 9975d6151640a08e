package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh/meshkey"
)

// Mesh is a set of daemons on loopback, named n0, n1 and so on, in rising rank.
type Mesh struct {
	// Nodes holds those that have been started.
	Nodes []*Node
	// NodeLines and KeyLine go into each configuration written from now on.
	NodeLines []string
	KeyLine   string
	// Programs is that of each Daemon that is started from now on.
	Programs string
	// Wrapper is what they are started through, as in StartDaemonUnder.
	Wrapper []string

	t T
}

// Node is one daemon of a Mesh.
type Node struct {
	*Daemon
	Name string

	mesh *Mesh
}

// StartMesh starts n daemons, each with these further lines, and waits until
// all reach each other and follow the highest.
func StartMesh(t T, n int, lines ...string) *Mesh {
	t.Helper()
	return StartMeshUnder(t, nil, n, lines...)
}

// StartMeshUnder is StartMesh through a wrapper, as in StartDaemonUnder.
func StartMeshUnder(t T, wrapper []string, n int, lines ...string) *Mesh {
	t.Helper()
	m := NewMesh(t, n)
	m.Wrapper = wrapper
	for i := range n {
		m.Start(i, lines...)
	}
	m.AwaitMaster(m.Nodes[n-1].Name)
	return m
}

// NewMesh makes the key and node lines of n daemons, and starts none.
func NewMesh(t T, n int) *Mesh {
	t.Helper()
	m := &Mesh{t: t, KeyLine: "meshkey " + MeshKey(t)}
	for range n {
		m.Grow()
	}
	return m
}

// MeshKey returns the path of a new key.
func MeshKey(t T) string {
	t.Helper()
	path := Dir(t) + "/mesh.key"
	_, err := meshkey.Create(path)
	must(t, err)
	return path
}

// Grow adds the line of one more node.
func (m *Mesh) Grow() {
	m.t.Helper()
	i := len(m.NodeLines)
	m.NodeLines = append(m.NodeLines, fmt.Sprintf("node n%d %s rank %d", i, FreeAddr(m.t), i))
}

// Start starts node i with these further lines, and adds it to Nodes.
func (m *Mesh) Start(i int, lines ...string) *Node {
	m.t.Helper()
	node := &Node{Name: fmt.Sprintf("n%d", i), mesh: m}
	node.Daemon = NewDaemon(m.t, node.Lines(lines...)...)
	node.Programs = m.Programs
	node.wrapper = m.Wrapper
	node.Restart()
	m.Nodes = append(m.Nodes, node)
	return node
}

// Lines is the node's configuration with these further lines, for Reload or Configure.
func (n *Node) Lines(lines ...string) []string {
	return slices.Concat(n.mesh.NodeLines, []string{"name " + n.Name, n.mesh.KeyLine}, lines)
}

// Node returns the node with the given name.
func (m *Mesh) Node(name string) *Node {
	m.t.Helper()
	i := slices.IndexFunc(m.Nodes, func(n *Node) bool { return n.Name == name })
	if i < 0 {
		m.t.Fatalf("there is no node %q", name)
	}
	return m.Nodes[i]
}

// Peers is the daemon's view of the mesh. It starts no process, so it suits
// polling, and avoids package client, whose own tests use the rig.
func (n *Node) Peers() (view api.Peers, err error) {
	conn, err := net.Dial("unix", n.Socket)
	if err != nil {
		return view, err
	}
	defer conn.Close()
	var response api.Response
	err = errors.Join(conn.SetDeadline(time.Now().Add(Patience)),
		json.NewEncoder(conn).Encode(api.Request{Op: api.OpPeers}), json.NewDecoder(conn).Decode(&response))
	if err != nil {
		return view, err
	}
	if response.Error != nil {
		return view, response.Error
	}
	err = json.Unmarshal(response.Result, &view)
	return view, err
}

// Await waits until check passes for the view of every node that is running.
func (m *Mesh) Await(check func(api.Peers) error) {
	m.t.Helper()
	Eventually(m.t, func() error {
		for _, node := range m.Nodes {
			if !node.Running() {
				continue
			}
			view, err := node.Peers()
			if err == nil {
				err = check(view)
			}
			if err != nil {
				return fmt.Errorf("at %s: %w", node.Name, err)
			}
		}
		return nil
	})
}

// AwaitMaster waits until all nodes that are running reach each other and follow the named one.
func (m *Mesh) AwaitMaster(name string) {
	m.t.Helper()
	m.Await(func(view api.Peers) error {
		for _, node := range m.Nodes {
			if node.Running() && !slices.ContainsFunc(view.Peers, func(p api.Peer) bool { return p.Name == node.Name && p.Up }) {
				return fmt.Errorf("%s is down", node.Name)
			}
		}
		if view.Master != name {
			return fmt.Errorf("the master is %q, not %s", view.Master, name)
		}
		return nil
	})
}

// AwaitLocks waits until every node that is running has granted a lock.
func (m *Mesh) AwaitLocks() {
	m.t.Helper()
	for _, node := range m.Nodes {
		if node.Running() {
			ctx, cancel := context.WithTimeout(context.Background(), Patience)
			err := client.Lead(ctx, node.Socket, "rig", func(context.Context, *client.Lock) error { return nil })
			cancel()
			must(m.t, err)
		}
	}
}

// Client connects to the daemon until the test ends.
func (d *Daemon) Client() *client.Client {
	d.t.Helper()
	c, err := client.Dial(context.Background(), d.Socket)
	must(d.t, err)
	d.t.Cleanup(func() { _ = c.Close() })
	return c
}

// AwaitStores waits until every node that is running can read the main store, and the named ones.
func (m *Mesh) AwaitStores(names ...string) {
	m.t.Helper()
	for _, node := range m.Nodes {
		if !node.Running() {
			continue
		}
		for _, name := range append([]string{api.MainStore}, names...) {
			Eventually(m.t, func() error {
				ctx, cancel := context.WithTimeout(context.Background(), Patience)
				defer cancel()
				c, err := client.Dial(ctx, node.Socket)
				if err != nil {
					return err
				}
				defer c.Close()
				_, err = c.Keys().In(name).Get(ctx, "rig")
				return err
			})
		}
	}
}
