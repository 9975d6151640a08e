package cluster

import (
	"slices"
	"time"
)

// CutOneWay drops every packet from one host to another.
func (c *Cluster[S]) CutOneWay(from, to int) { c.cut[[2]int{from, to}] = true }

// Cut drops every packet between two hosts.
func (c *Cluster[S]) Cut(a, b int) {
	c.CutOneWay(a, b)
	c.CutOneWay(b, a)
}

// Partition cuts the given hosts off from all others.
func (c *Cluster[S]) Partition(side ...int) {
	for _, inside := range side {
		for outside := range c.Hosts {
			if !slices.Contains(side, outside) {
				c.Cut(inside, outside)
			}
		}
	}
}

// Heal ends every cut.
func (c *Cluster[S]) Heal() { clear(c.cut) }

// Disturb does one random thing to the cluster: a fault, or the end of one.
func (c *Cluster[S]) Disturb() {
	host := c.Hosts[c.Rand.IntN(len(c.Hosts))]
	switch c.Rand.IntN(12) {
	case 0:
		host.Kill()
		c.After(c.Between(0, 3*time.Second), host.Start)
	case 1:
		host.PowerOff()
		c.After(c.Between(0, 10*time.Second), host.Start)
	case 2:
		host.Pause()
		c.After(c.Between(0, 10*time.Second), host.Resume)
	case 3:
		c.Partition(c.Rand.Perm(len(c.Hosts))[:c.Rand.IntN(len(c.Hosts))]...)
	case 4:
		c.CutOneWay(host.Index, c.Rand.IntN(len(c.Hosts)))
	case 5:
		c.Cut(host.Index, c.Rand.IntN(len(c.Hosts)))
	case 6:
		host.WallError = c.Between(-48*time.Hour, 48*time.Hour)
	case 7:
		c.Loss = c.Rand.Float64() / 5
		c.Jitter = c.Between(0, 20*time.Millisecond)
	default:
		c.Heal()
		c.Loss = 0
	}
}

// Storm lets d pass, with a Disturb about once in each gap.
func (c *Cluster[S]) Storm(d, gap time.Duration) {
	for end := c.now + d; c.now < end; {
		c.Disturb()
		c.Run(min(c.Between(0, 2*gap), end-c.now))
	}
}

// Calm ends every fault: all hosts run, with right clocks, on a whole network.
func (c *Cluster[S]) Calm() {
	c.Heal()
	c.Loss = 0
	for _, host := range c.Hosts {
		host.WallError = 0
		host.Resume()
		host.Start()
	}
}

// Arrivals calls arrive at random moments from now on, for the given time, each time with a host
// that is running. About half come so soon after the one before that their messages cross.
func (c *Cluster[S]) Arrivals(length time.Duration, arrive func(*Host[S])) {
	end := c.now + length
	var next func()
	next = func() {
		if h := c.Hosts[c.Rand.IntN(len(c.Hosts))]; h.Running() {
			arrive(h)
		}
		longestGap := []time.Duration{200 * time.Microsecond, 500 * time.Millisecond}[c.Rand.IntN(2)]
		if c.now < end {
			c.After(c.Between(0, longestGap), next)
		}
	}
	next()
}
