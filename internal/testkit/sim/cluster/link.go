package cluster

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
)

const (
	dialLimit  = time.Second
	retransmit = 30 * time.Millisecond
)

// Flight draws the time that one packet takes.
func (c *Cluster[S]) Flight() time.Duration { return c.Between(c.Delay, c.Delay+c.Jitter) }

// Passes decides at random whether one packet gets through.
func (c *Cluster[S]) Passes(from, to *Host[S]) bool {
	return !to.off && !c.cut[[2]int{from.Index, to.Index}] && (c.Loss == 0 || c.Rand.Float64() >= c.Loss)
}

// Dial implements mesh.Env.
func (p *process[S]) Dial(member mesh.Member) { p.dial(member, p.host.cluster.now+dialLimit) }

func (p *process[S]) dial(member mesh.Member, limit time.Duration) {
	const retry = 200 * time.Millisecond
	c := p.host.cluster
	c.After(c.Flight()+c.Flight(), func() {
		i := slices.IndexFunc(c.Hosts, func(h *Host[S]) bool { return h.address == member.Address && h.Running() && !h.Paused() })
		switch {
		case !p.alive():
		case i >= 0 && c.Passes(p.host, c.Hosts[i]) && c.Passes(c.Hosts[i], p.host):
			near := &link[S]{process: p}
			far := &link[S]{process: c.Hosts[i].process}
			near.other = far
			far.other = near
			near.open(member.Name)
			far.open("")
		case c.now < limit:
			c.After(retry, func() { p.dial(member, limit) })
		default:
			p.do(func() { p.host.Node.DialFailed(member.Name, errors.New("it does not answer")) })
		}
	})
}

// link is one end of a connection, and a mesh.Link.
type link[S any] struct {
	process *process[S]
	other   *link[S]
	conn    *mesh.Conn
	queue   []segment
	backlog int
	closed  bool
}

type segment struct {
	data    []byte
	arrives time.Duration
}

func (l *link[S]) open(dialed string) {
	if l.process.links == nil {
		l.process.links = map[*Host[S]]*link[S]{}
	}
	l.process.links[l.other.process.host] = l
	l.process.do(func() { l.conn = l.process.host.Node.Opened(l, dialed) })
}

// reaches decides whether one packet arrives. A host with no daemon rejects it.
func (l *link[S]) reaches() bool {
	here := l.process.host
	there := l.other.process.host
	c := here.cluster
	if !c.Passes(here, there) {
		return false
	}
	if !there.Running() && c.Passes(there, here) {
		c.After(c.Flight()+c.Flight(), func() { l.process.do(l.conn.Vacant) })
	}
	return l.other.process.alive()
}

// packet runs arrive as a step at the other end, unless the packet is lost.
func (l *link[S]) packet(arrive func()) {
	c := l.process.host.cluster
	if l.reaches() {
		c.After(c.Flight(), func() { l.other.process.do(arrive) })
	}
}

// Write implements mesh.Link.
func (l *link[S]) Write(data []byte) {
	c := l.process.host.cluster
	l.queue = append(l.queue, segment{slices.Clone(data), c.now + c.Flight()})
	l.backlog += len(data)
	if len(l.queue) == 1 {
		c.After(l.queue[0].arrives-c.now, l.transmit)
	}
}

// transmit tries the oldest segment. What is in flight may outlive its sender,
// but is not sent again.
func (l *link[S]) transmit() {
	c := l.process.host.cluster
	if !l.reaches() {
		if l.process.alive() && !l.closed {
			c.After(retransmit, l.transmit)
		}
		return
	}
	data := l.queue[0].data
	l.queue = l.queue[1:]
	l.backlog -= len(data)
	if len(l.queue) > 0 {
		c.After(l.queue[0].arrives-c.now, l.transmit)
	}
	l.other.process.do(func() { l.other.conn.Received(data) })
}

// Backlog implements mesh.Link.
func (l *link[S]) Backlog() int { return l.backlog }

// Beat implements mesh.Link.
func (l *link[S]) Beat(beat mesh.Beat) { l.packet(func() { l.other.conn.Heard(beat) }) }

// Binding implements mesh.Link.
func (l *link[S]) Binding() []byte { return nil }

// Close implements mesh.Link.
func (l *link[S]) Close(cause error) {
	l.closed = true
	l.packet(func() {
		l.other.closed = true
		l.other.conn.Closed(cause)
	})
}

// Forge sends a peer a message that none of this host's services wrote. The two must be linked.
func (h *Host[S]) Forge(to *Host[S], service mesh.ServiceID, payload []byte) {
	frame := binary.BigEndian.AppendUint32(nil, uint32(len(payload)))
	frame = append(frame, byte(service))
	frame = binary.BigEndian.AppendUint64(frame, 0)
	h.process.links[to].Write(append(frame, payload...))
}
