package mutex_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord"
	"github.com/ntpd-lite/ntpd-lite/coord/elect"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/coord/mutex"
	"github.com/ntpd-lite/ntpd-lite/coord/replica"
	"github.com/ntpd-lite/ntpd-lite/coord/settings"
	"github.com/ntpd-lite/ntpd-lite/coord/view"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/sim/cluster"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/sim/disk"
)

var logging = flag.Bool("log", false, "show the nodes' logs")

const (
	lease = view.DefaultLease
	// moment is ample for a few messages, and far less than any timer.
	moment = 20 * time.Millisecond
)

type host = cluster.Host[*coord.Node]

// world runs the daemon's own coord.Node on each host, and checks exclusion and fencing.
type world struct {
	*cluster.Cluster[*coord.Node]
	t      testing.TB
	config coord.Config
	disks  map[int]*disk.Disk
	// latest has the client that was last granted each lock.
	latest map[string]*user
	grants int
	// heard lists the messages about locks that went from one host to another.
	heard []string
	// overstay plants a fault: clients count on their lease for so much longer.
	overstay  time.Duration
	violation error
}

func eachAlgorithm(t *testing.T, test func(*testing.T, view.Algorithm)) {
	for _, algorithm := range settings.LockAlgorithms() {
		t.Run(string(algorithm), func(t *testing.T) { test(t, algorithm) })
	}
}

// newWorld returns once all nodes may lock.
func newWorld(t testing.TB, algorithm view.Algorithm, seed uint64, nodes int) *world {
	w := &world{t: t, disks: map[int]*disk.Disk{}, latest: map[string]*user{}}
	w.config = coord.Config{Election: []elect.Algorithm{elect.Bully, elect.Ring}[seed%2], View: view.Config{Algorithm: algorithm}}
	options := cluster.Options{Seed: seed, Nodes: nodes}
	if *logging {
		options.Log = os.Stderr
	}
	w.Cluster = cluster.New(options, w.build)
	t.Cleanup(func() { require.NoError(t, w.violation) })
	w.Run(2 * time.Second)
	return w
}

func (w *world) build(h *host, bare *mesh.Node) *coord.Node {
	if w.disks[h.Index] == nil {
		w.disks[h.Index] = disk.New()
	}
	h.OnCrash = func() { w.disks[h.Index].Crash(w.Rand) }
	config := w.config
	config.Storage = replica.Options{Dir: w.disks[h.Index], LogSize: 16 << 10}
	node, err := coord.New(bare, config)
	require.NoError(w.t, err)
	return node
}

// listen starts to fill heard.
func (w *world) listen() {
	for _, h := range w.Hosts {
		h.Node.Tap(func(m mesh.Message) {
			if m.Service == mesh.Mutex && m.From != h.Name {
				var what string
				_, _ = fmt.Sscan(mutex.Describe(m.Payload), &what)
				w.heard = append(w.heard, fmt.Sprintf("%s>%s %s", m.From, h.Name, what))
			}
		})
	}
}

func (w *world) eventually(limit time.Duration, what string, done func() bool) {
	w.t.Helper()
	require.True(w.t, w.RunUntil(limit, done), "%s, within %v", what, limit)
}

func (w *world) coordinator() (found *host) {
	w.t.Helper()
	w.eventually(2*lease, "a coordinator", func() bool {
		for _, found = range w.Hosts {
			if found.Running() && !found.Paused() && found.Services.Views.Coordinator() == found.Name {
				return true
			}
		}
		return false
	})
	return found
}

func (w *world) others(but ...*host) []*host {
	return slices.DeleteFunc(slices.Clone(w.Hosts), func(h *host) bool { return slices.Contains(but, h) })
}

// user is a client. Like a real one, it works on to its own deadline whatever becomes of its daemon.
type user struct {
	w       *world
	host    *host
	node    *coord.Node
	name    string
	request *mutex.Request

	sent, deadline mesh.Time
	token          api.Token
	stopping, left bool
	err            error
	// then is called, outside any step, after the grant or the refusal.
	then func()
}

func (w *world) ask(h *host, args api.LockArgs) *user {
	u := &user{w: w, host: h, node: h.Services, name: args.Name, sent: h.Now()}
	h.Do(func() {
		var err error
		u.request, err = u.node.Locks.Acquire(args, mutex.Owner{PID: h.Index, Process: mutex.Process{User: "app", Command: "job on " + h.Name}}, u)
		if err != nil {
			u.Failed(err)
		}
	})
	return u
}

func (w *world) lock(h *host, name string) *user { return w.ask(h, api.LockArgs{Name: name}) }
func (w *world) try(h *host, name string) *user {
	return w.ask(h, api.LockArgs{Name: name, Try: true})
}

// hold takes a lock that should be free.
func (w *world) hold(h *host, name string) *user {
	w.t.Helper()
	u := w.lock(h, name)
	w.eventually(moment, "a free lock", u.holds)
	return u
}

// queue asks for a lock that should be held.
func (w *world) queue(h *host, name string) *user {
	w.t.Helper()
	u := w.lock(h, name)
	w.Run(moment)
	require.True(w.t, u.waits())
	return u
}

func (u *user) holds() bool { return !u.left && u.host.Now() < u.deadline }
func (u *user) waits() bool { return u.token == 0 && u.err == nil }

// Granted checks mutual exclusion. A client can only start to hold a lock here, so this covers every step.
func (u *user) Granted(grant api.Grant) {
	u.stopping = grant.Stopping
	if u.stopping {
		return
	}
	w := u.w
	u.token = grant.Token
	u.deadline = u.sent.Add(grant.Valid.Std() + w.overstay)
	if before := w.latest[u.name]; before != nil && before.holds() {
		w.violation = fmt.Errorf("at %v, %s and %s both hold %s", w.Now(), before.host.Name, u.host.Name, u.name)
	} else if before != nil && before.token >= u.token {
		w.violation = fmt.Errorf("at %v, %s has the token %d after %d", w.Now(), u.name, u.token, before.token)
	}
	w.latest[u.name] = u
	w.grants++
	w.After(lease/10, u.renew)
	u.proceed()
}

func (u *user) Failed(err error) {
	u.err = err
	if u.token == 0 {
		u.proceed()
	}
}

func (u *user) proceed() {
	u.w.After(0, func() {
		if u.then != nil {
			u.then()
		}
	})
}

// call runs a step, unless the connection has ended.
func (u *user) call(step func()) {
	if u.host.Services == u.node {
		u.host.Do(step)
	}
}

func (u *user) renew() {
	if !u.holds() || u.err != nil {
		return
	}
	sent := u.host.Now()
	u.call(func() {
		u.node.Locks.AwaitLease(u.deadline.Sub(sent)-u.w.overstay, func(given api.Lease, err error) {
			// A client applies no renewal to a lock that it has been told is lost.
			if err == nil && u.err == nil && u.holds() {
				u.deadline = max(u.deadline, sent.Add(given.Valid.Std()+u.w.overstay))
				u.w.After(moment, u.renew)
			}
		})
	})
}

func (u *user) release() {
	u.left = true
	u.call(func() {
		if u.request != nil {
			u.request.Release()
		}
	})
}

// relay has two users on each of the given hosts take turns at the lock x, and returns how many turns each host has had.
func (w *world) relay(hold time.Duration, hosts ...*host) (turns map[string]int) {
	turns = map[string]int{}
	var take func(*host)
	take = func(h *host) {
		u := w.lock(h, "x")
		u.then = func() {
			if u.err == nil {
				turns[h.Name]++
			}
			w.After(hold, func() {
				u.release()
				take(h)
			})
		}
	}
	for _, h := range slices.Concat(hosts, hosts) {
		take(h)
	}
	return turns
}
