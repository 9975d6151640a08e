package mesh

import "time"

// This file is the failure detector. Every node sends heartbeats to every peer. When
// a peer's heartbeat is overdue, the node probes it repeatedly. The peer is declared
// down when its host reports that the port is closed, or when it has ignored every
// probe. The detector counts probes instead of elapsed time, so that a node which
// was itself paused does not declare its peers down when it resumes.
const (
	// fastPeriod is the heartbeat period in a small mesh, and that of a leader in any mesh.
	fastPeriod = 200 * time.Millisecond
	// fastPeers is the largest number of peers for which fastPeriod is used. With more, the
	// period grows so that a node's total rate of heartbeats stays the same.
	fastPeers = 8
	// maxProbes is how many probes an overdue peer gets, a quarter of its period apart.
	maxProbes = 10
)

// Beat is a heartbeat.
type Beat struct {
	// Period is the longest time until the sender's next heartbeat.
	Period time.Duration
	// Ask makes this a probe: the receiver must answer with a heartbeat at once.
	Ask bool
}

// detector is the state that is not kept for each peer.
type detector struct {
	node  *Node
	timer *Timer
	// leading says in which services this node has a role that others must take over.
	leading [serviceLimit]bool
}

// Lead says whether this node has a role in the service that others must take
// over if it fails. Its failure is then noticed as fast in a large mesh as in a small one.
func (p Port) Lead(leading bool) {
	d := &p.node.detector
	if d.leading[p.id] != leading {
		d.leading[p.id] = leading
		d.timer.Reset(0)
	}
}

// Expect says that a peer is at work for this node, and so should be heard again at once. If it
// is not, the probes begin without the wait for its next heartbeat. It gets as many probes as ever, so
// its failure is noticed sooner, while the shortest stall that can break a link stays the same.
func (p Port) Expect(name string) {
	if peer := p.node.byName[name]; peer != nil && peer.Up {
		peer.expectedUntil = p.node.now.Add(peer.period / 4)
		p.node.detector.awaitNext(peer)
	}
}

func (d *detector) period() time.Duration {
	if d.leading != [serviceLimit]bool{} {
		return fastPeriod
	}
	return d.slowPeriod()
}

func (d *detector) slowPeriod() time.Duration { return d.node.scaleByMeshSize(fastPeriod) }

// scaleByMeshSize lengthens the interval of a per-peer task, so that a large mesh does no more
// work in total than a small one. It applies to dialling too, which is expensive enough to
// starve the links that are up.
func (n *Node) scaleByMeshSize(pause time.Duration) time.Duration {
	return pause * time.Duration(max(len(n.peers), fastPeers)) / fastPeers
}

func (d *detector) sendHeartbeats() {
	period := d.period()
	for _, p := range d.node.peers {
		if p.Up {
			p.conn.link.Beat(Beat{Period: period})
			d.timer.Reset(period)
		}
	}
}

func (d *detector) startMonitoring(p *peer) {
	p.period = d.slowPeriod()
	d.heard(p)
	if !d.timer.Pending() {
		d.timer.Reset(d.period())
	}
}

func (d *detector) heard(p *peer) {
	p.probes = 0
	p.portUnreachable = false
	d.awaitNext(p)
}

// awaitNext sets the time of the first probe, unless the probes have begun.
func (d *detector) awaitNext(p *peer) {
	switch {
	case p.probes > 0:
	case d.node.now < p.expectedUntil:
		p.heartbeatTimer.Reset(p.period / 4)
	default:
		p.heartbeatTimer.Reset(p.period + p.period/4)
	}
}

func (d *detector) heartbeatOverdue(p *peer) {
	switch {
	case p.portUnreachable:
		d.node.close(p.conn, "its daemon is not running")
	case p.probes >= maxProbes:
		d.node.close(p.conn, "it fell silent")
	default:
		d.probe(p, p.period/4)
	}
}

func (d *detector) probe(p *peer, patience time.Duration) {
	p.probes++
	p.conn.link.Beat(Beat{Period: d.period(), Ask: true})
	p.heartbeatTimer.Reset(patience)
}

// Heard takes a heartbeat.
func (c *Conn) Heard(beat Beat) {
	if c.peer == nil || c.closed {
		return
	}
	c.peer.period = min(max(beat.Period, fastPeriod), fastPeriod*MaxNodes/fastPeers)
	c.node.detector.heard(c.peer)
	if timer := c.node.detector.timer; timer.due.Sub(c.node.now) < fastPeriod/2 {
		// Sending our own heartbeats slightly early synchronises all nodes. Each then wakes
		// about once per period, instead of once for every peer.
		timer.Reset(0)
	} else if beat.Ask {
		c.link.Beat(Beat{Period: c.node.detector.period()})
	}
}

// Vacant is called by the driver when the peer's host has answered with ICMP "port
// unreachable". That report may be stale or forged, so the peer gets one more probe.
func (c *Conn) Vacant() {
	if c.peer != nil && !c.closed && !c.peer.portUnreachable {
		c.peer.portUnreachable = true
		c.node.detector.probe(c.peer, fastPeriod/4)
	}
}
