package ntp

import "time"

// GroupSize is how many answers a Group holds. It is small, because the transmit timestamps
// of answers that are sent together must predict how long those before them will take.
const GroupSize = 8

// Group holds answers back until all the work that needs no transmit timestamp is done. It
// then gives each the earliest time at which it can leave. A Group is for one goroutine.
type Group struct {
	responder  *Responder
	drafts     [GroupSize]draft
	answers    [GroupSize][]byte
	size       int
	signatures int

	stampCost, signCost, sendCost leastCost
}

// NewGroup returns an empty group.
func (r *Responder) NewGroup() *Group { return &Group{responder: r} }

// Len is how many answers wait. At GroupSize, they must be sent.
func (g *Group) Len() int { return g.size }

// Add is like Respond, but the answer waits in the group. The request's packet and the
// buffer stay in use until it is sent. now is when the transport read the request.
func (g *Group) Add(in *Inbound, buffer []byte, now time.Time) (added bool, drop Drop) {
	d := &g.drafts[g.size]
	added, drop = g.responder.draft(d, in, buffer, now)
	if added {
		g.size++
		if d.signer != nil {
			g.signatures++
		}
	}
	return added, drop
}

// SendEach timestamps, signs and transmits one answer after another, in the order of their
// adding. A delay to one of them therefore does no harm to the timestamps of the rest.
func (g *Group) SendEach(transmit func(index int, answer []byte)) {
	if g.size == 0 {
		return
	}
	start := g.stamp()
	for i := range g.size {
		d := &g.drafts[i]
		began := g.responder.since(start)
		if d.signer == nil {
			transmit(i, d.sign(began))
			continue
		}
		answer := d.sign(began + g.signCost.of(1))
		g.awaitStamp(&g.signCost, 1, start.Add(began))
		transmit(i, answer)
	}
	g.size = 0
	g.signatures = 0
}

// SendTogether timestamps and signs all the answers, and then transmits them at once.
// transmit gets them in the order of their adding, and reports whether all of them left.
func (g *Group) SendTogether(transmit func(answers [][]byte) bool) {
	if g.size == 0 {
		return
	}
	cost := &g.stampCost
	count := g.size
	// Signing costs far more than timestamping, so only the signatures are counted if
	// there are any.
	if g.signatures > 0 {
		cost = &g.signCost
		count = g.signatures
	}
	start := g.stamp()
	for i := range g.size {
		g.answers[i] = g.drafts[i].sign(cost.of(count) + g.sendCost.of(i))
	}
	ready := g.awaitStamp(cost, count, start)
	if transmit(g.answers[:g.size]) && g.size == GroupSize {
		g.sendCost.learn(g.responder.since(start)-ready, GroupSize)
	}
	g.size = 0
	g.signatures = 0
}

// stamp stamps every answer as if it left now, and returns that time.
func (g *Group) stamp() time.Time {
	r := g.responder
	now := r.now()
	lead := r.clock.Lead(now)
	for i := range g.size {
		r.stamp(&g.drafts[i], now, lead)
	}
	return now
}

// awaitStamp learns the cost of finishing count answers, which began at start. If that went
// faster than predicted it waits, because no answer may leave before its timestamp. It
// returns the time since start.
func (g *Group) awaitStamp(cost *leastCost, count int, start time.Time) (took time.Duration) {
	predicted := cost.of(count)
	took = g.responder.since(start)
	cost.learn(took, count)
	for took < predicted {
		took = g.responder.since(start)
	}
	return took
}

// leastCost is the least time that some work on one answer has lately taken. It falls at
// once and rises slowly. An early transmit timestamp only lengthens the path that the
// client sees, but a late one makes the client's error bound too narrow.
type leastCost time.Duration

func (c *leastCost) learn(took time.Duration, answers int) {
	const rise, most = 20 * time.Nanosecond, 10 * time.Microsecond
	*c = leastCost(min(took/time.Duration(answers), time.Duration(*c)+rise, most))
}

func (c *leastCost) of(answers int) time.Duration { return time.Duration(*c) * time.Duration(answers) }
