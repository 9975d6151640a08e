package cluster

import (
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh/meshkey"
)

// Epoch is the true date at which every cluster begins.
var Epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// Host is one machine.
type Host[S any] struct {
	Index int
	Name  string
	// Config is used at the next Start or Reload.
	Config mesh.Config
	// Node and Services are those of the latest start. Change them only inside Do.
	Node     *mesh.Node
	Services S
	// WallError is how far the wall clock is ahead. Change it to step the clock.
	WallError time.Duration
	// Slewed is what the monotonic clock has gained by slewing. Raise it in small steps.
	Slewed time.Duration
	// Unsynchronized is what the wall clock says of itself.
	Unsynchronized bool
	// WorkTime is the longest that a worker's job waits to run, and then to be reported.
	WorkTime time.Duration
	// OnCrash, if set, is called by Kill and PowerOff: the place to drop unsynced data.
	OnCrash func()

	cluster *Cluster[S]
	address string
	// The monotonic clock began at boot, and gains drift each second.
	boot    mesh.Time
	drift   float64
	off     bool
	process *process[S]
}

// process is one run of a host's daemon, and its node's mesh.Env.
type process[S any] struct {
	host   *Host[S]
	paused bool
	held   []func()
	wake   mesh.Time
	// links has the latest link to each host.
	links map[*Host[S]]*link[S]
}

// Add makes a host, at the address that it gives itself, but does not start it.
func (c *Cluster[S]) Add(config mesh.Config) *Host[S] {
	const worstDrift = 100e-6
	if config.Keys == nil {
		config.Keys = []meshkey.Key{key}
	}
	self, _ := config.Member(config.Name)
	host := &Host[S]{
		Index: len(c.Hosts), Name: config.Name, Config: config, WorkTime: time.Millisecond,
		cluster: c, address: self.Address,
		boot: mesh.Time(c.Between(time.Second, 1000*time.Hour)), drift: (2*c.Rand.Float64() - 1) * worstDrift,
	}
	c.Hosts = append(c.Hosts, host)
	return host
}

// Now reads the host's monotonic clock, which is up to 100 ppm off.
func (h *Host[S]) Now() mesh.Time { return h.unslewed().Add(h.Slewed) }

func (h *Host[S]) unslewed() mesh.Time {
	return h.boot.Add(h.cluster.now + time.Duration(h.drift*float64(h.cluster.now)))
}

// Running reports whether the daemon has been started and has not crashed.
func (h *Host[S]) Running() bool { return h.process != nil }

// Paused reports whether the daemon is frozen.
func (h *Host[S]) Paused() bool { return h.process != nil && h.process.paused }

// Start starts the daemon, unless it is running.
func (h *Host[S]) Start() {
	if h.Running() {
		return
	}
	c := h.cluster
	log := slog.New(slog.DiscardHandler)
	if c.log != nil {
		log = slog.New(slog.NewTextHandler(c.log, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Duration(a.Key, c.now)
			}
			return a
		}})).With("node", h.Name)
	}
	h.off = false
	h.process = &process[S]{host: h, wake: mesh.Never}
	h.Node = mesh.NewNode(h.Config, h.process, h.Now(), rand.New(rand.NewPCG(c.Rand.Uint64(), 0)), log)
	h.Do(func() { h.Services = c.build(h, h.Node) })
}

// Reload gives the node Config.
func (h *Host[S]) Reload() { h.Do(func() { h.Node.Reconfigure(h.Config) }) }

// Kill is kill -9: the host goes on, and tells those who ask that the daemon is gone.
func (h *Host[S]) Kill() {
	if h.Running() {
		h.process = nil
		if h.OnCrash != nil {
			h.OnCrash()
		}
	}
}

// PowerOff is a crash of the whole host, which falls silent.
func (h *Host[S]) PowerOff() {
	h.Kill()
	h.off = true
}

// Pause freezes the daemon until Resume. Its clocks run on.
func (h *Host[S]) Pause() {
	if h.Running() {
		h.process.paused = true
	}
}

// Resume thaws the daemon.
func (h *Host[S]) Resume() {
	if !h.Paused() {
		return
	}
	p := h.process
	held := p.held
	p.paused = false
	p.held = nil
	for _, step := range held {
		p.do(step)
	}
}

// Do runs a step on the node, as a local client's call does: at once, or on
// Resume, or never if the daemon is not running. Do not call it from a step.
func (h *Host[S]) Do(step func()) {
	if h.Running() {
		h.process.do(step)
	}
}

func (p *process[S]) alive() bool { return p.host.process == p }

func (p *process[S]) do(step func()) {
	h := p.host
	c := p.host.cluster
	if !p.alive() {
		return
	}
	if p.paused {
		p.held = append(p.held, step)
		return
	}
	h.Node.Advance(h.Now())
	step()
	if next := h.Node.Flush(); next < p.wake {
		p.wake = next
		c.After(time.Duration(float64(next.Sub(h.Now()))/(1+h.drift))+time.Microsecond, func() {
			if p.wake == next {
				p.do(func() { p.wake = mesh.Never })
			}
		})
	}
	if c.Check != nil {
		c.Check()
	}
}

// Wall implements mesh.Env.
func (p *process[S]) Wall() mesh.Wall {
	h := p.host
	return mesh.Wall{Time: Epoch.Add(h.cluster.now + h.WallError), Synchronized: !h.Unsynchronized, UTC: !h.Unsynchronized, Bound: time.Millisecond}
}

// Unslewed implements mesh.Env.
func (p *process[S]) Unslewed() time.Duration { return time.Duration(p.host.unslewed()) }

// Work implements mesh.Env.
func (p *process[S]) Work(job, done func()) {
	h := p.host
	c := p.host.cluster
	c.After(c.Between(0, h.WorkTime), func() {
		p.do(func() {
			job()
			c.After(c.Between(0, h.WorkTime), func() { p.do(done) })
		})
	})
}
