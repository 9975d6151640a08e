package mesh

import (
	"cmp"
	"slices"
	"time"

	"github.com/ntpd-lite/ntpd-lite/coord/mesh/meshkey"
)

// A peer that is down is redialled with exponential backoff between these bounds.
const (
	minRedialDelay = 20 * time.Millisecond
	maxRedialDelay = time.Second
)

// LongestRedial is the longest pause between two attempts to reach a peer that is down.
const LongestRedial = 2 * maxRedialDelay

// Incarnation distinguishes one run of a node from its other runs. It is random, and never 0.
type Incarnation uint64

// Peer is what a node knows of another.
type Peer struct {
	Member
	Up bool
	// Since is when Up last changed.
	Since Time
	// Reason says why the peer is down.
	Reason string
	// Refused says that one end will not link to the other until an operator acts.
	Refused bool
	// Listed is false for a peer that has the key, but no node line here yet.
	// Such a peer is known only while it is up.
	Listed bool

	// The rest is what the peer last said, and zero if it was never up.
	Incarnation Incarnation
	// Restarted says that the incarnation differs from that of the channel before.
	Restarted bool
	// Protocol is the newest version that both ends speak.
	Protocol int
	Roster   Roster
	Version  string
	// Keys are the fingerprints of its keys, the preferred one first.
	Keys []string
	Mesh Identity
}

type peer struct {
	Peer
	conn *Conn // while it is up
	// warned is the last fault logged, so that retries do not repeat it.
	warned string

	dialing     bool
	redialDelay time.Duration
	redial      *Timer

	heartbeatTimer *Timer
	// period is the heartbeat period that the peer last announced.
	period time.Duration
	// expectedUntil is when the latest Port.Expect stops having an effect.
	expectedUntil Time
	// probes counts the probes sent since the peer was last heard.
	probes int
	// portUnreachable is set if its host has reported a closed port since then.
	portUnreachable bool
}

// Config is the node's configuration, with the members in rising order of rank.
// It must not be changed.
func (n *Node) Config() Config { return n.config }

// Up reports whether a message to the named node would be sent. This node is always up.
func (n *Node) Up(name string) bool {
	p := n.byName[name]
	return p != nil && p.Up || name == n.self.Name
}

// Peer returns what is known of another node.
func (n *Node) Peer(name string) (Peer, bool) {
	if p := n.byName[name]; p != nil {
		return p.Peer, true
	}
	return Peer{}, false
}

// Peers returns all other nodes, up or down, in order of name.
func (n *Node) Peers() []Peer {
	peers := make([]Peer, len(n.peers))
	for i, p := range n.peers {
		peers[i] = p.Peer
	}
	return peers
}

// OnReconfigure has changed called after this node, or a peer that is up, has
// reloaded its configuration, and after a peer has changed its identity.
func (n *Node) OnReconfigure(changed func()) { n.onChange = append(n.onChange, changed) }

// Reconfigure takes a new valid configuration, with the same name and own address.
func (n *Node) Reconfigure(config Config) {
	config.Members = slices.SortedFunc(slices.Values(config.Members), Member.Compare)
	n.config, n.roster = config, config.Roster()
	n.self, _ = config.Member(config.Name)
	for _, p := range slices.Clone(n.peers) {
		var line Member
		line, p.Listed = config.Member(p.Name)
		switch {
		case !p.Listed && !p.Up:
			n.removePeer(p)
		case p.Listed && p.Up && line.Address != p.Address:
			n.close(p.conn, "its address in the node lines changed")
		}
	}
	for _, line := range config.Members {
		if line.Name != config.Name {
			n.addListedPeer(line)
		}
	}
	n.resendHellos()
	n.reconfigured()
}

func (n *Node) reconfigured() {
	for _, changed := range n.onChange {
		changed()
	}
}

func (n *Node) addListedPeer(line Member) {
	p := n.byName[line.Name]
	if p == nil {
		p = n.addPeer(line)
	}
	p.Listed = true
	if !p.Up {
		p.Member = line
		p.redialDelay = minRedialDelay
		p.redial.Reset(0)
	}
}

func (n *Node) addPeer(member Member) *peer {
	p := &peer{Peer: Peer{Member: member, Since: n.now, Reason: "not reached yet"}, redialDelay: minRedialDelay}
	p.redial = n.NewTimer(func() { n.dial(p) })
	p.heartbeatTimer = n.NewTimer(func() { n.detector.heartbeatOverdue(p) })
	n.byName[p.Name] = p
	n.peers = append(n.peers, p)
	slices.SortFunc(n.peers, func(a, b *peer) int { return cmp.Compare(a.Name, b.Name) })
	return p
}

func (n *Node) removePeer(p *peer) {
	p.redial.Stop()
	delete(n.byName, p.Name)
	n.peers = slices.DeleteFunc(n.peers, func(other *peer) bool { return other == p })
}

func (n *Node) dial(p *peer) {
	if !p.Up && !p.dialing {
		p.dialing = true
		n.env.Dial(p.Member)
	}
}

// Refusal is why one node will not link to another until an operator acts.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// DialFailed is called by the driver when Env.Dial did not produce a link.
func (n *Node) DialFailed(name string, cause error) {
	p := n.byName[name]
	if p == nil {
		return
	}
	p.dialing = false
	if p.Up {
		return
	}
	p.Reason = cause.Error()
	p.Refused = IsRefusal(cause)
	if p.Refused && p.warned != p.Reason {
		p.warned = p.Reason
		n.Warn("peer", "no link to %s at %s: %s", p.Name, p.Address, p.Reason)
	}
	n.dialLater(p)
}

func (n *Node) dialLater(p *peer) {
	p.redial.Reset(n.scaleByMeshSize(p.redialDelay + time.Duration(n.rand.Int64N(int64(p.redialDelay)))))
	p.redialDelay = min(2*p.redialDelay, maxRedialDelay)
}

func (n *Node) peerUp(p *peer, c *Conn) {
	p.conn = c
	c.peer = p
	p.Up = true
	p.Since = n.now
	p.Reason = ""
	p.warned = ""
	p.Refused = false
	p.Restarted = p.Incarnation != 0 && p.Incarnation != c.hello.Incarnation
	p.redial.Stop()
	if p.Restarted {
		n.Event("peer", "%s is up, after a restart", p.Name)
	} else {
		n.Event("peer", "%s is up", p.Name)
	}
	n.updatePeer(p, *c.hello)
	c.foreign = n.Foreign(p.Name)
	n.detector.startMonitoring(p)
	for _, service := range n.services {
		if service != nil {
			service.PeerUp(p.Peer)
		}
	}
}

func (n *Node) peerDown(p *peer, reason string) {
	if n.now.Sub(p.Since) > maxRedialDelay {
		// Only a link that lasted resets the backoff, or one that always breaks at once would spin.
		p.redialDelay = minRedialDelay
	}
	p.conn = nil
	p.Up = false
	p.Since = n.now
	p.Reason = reason
	p.heartbeatTimer.Stop()
	n.Event("peer", "%s is down: %s", p.Name, reason)
	if p.Listed {
		n.dialLater(p)
	} else {
		n.removePeer(p)
	}
	for _, service := range n.services {
		if service != nil {
			service.PeerDown(p.Peer)
		}
	}
}

// Roster is the digest of this node's own node lines.
func (n *Node) Roster() Roster { return n.roster }

// AsPeer is this node as its peers know it.
func (n *Node) AsPeer() Peer {
	return Peer{
		Member: n.self, Up: true, Since: n.started, Listed: true, Incarnation: n.incarnation, Mesh: n.identity,
		Protocol: n.newest(), Roster: n.roster, Version: n.config.Version, Keys: meshkey.Fingerprints(n.config.Keys),
	}
}
