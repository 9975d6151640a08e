// Package transport drives a mesh node in the daemon, with QUIC links on one UDP port,
// authenticated from the shared key, and the boot clock.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/rtc"
)

// Runner drives a node with real time, QUIC links and goroutines.
type Runner struct {
	loop
	wall      func() mesh.Wall
	socket    packetConn
	transport *quic.Transport
	listener  *quic.Listener
	keys      atomic.Pointer[keyring]
	links     sync.Map // of *quicLink, by the linkID of its incoming beats
	// nextWarning rate-limits the warnings that unauthenticated hosts can cause.
	nextWarning atomic.Int64
	jobs        sync.WaitGroup
}

// host is what a Runner needs of its machine. A simulation has its own.
type host struct {
	now func() mesh.Time
	// listen opens the mesh's port, which passes heartbeats and ICMP errors to the given functions.
	listen func(address string, beat func([]byte), unreachable func(netip.AddrPort)) (packetConn, error)
}

// packetConn is the mesh's port. Quic-go reads and writes it, and heartbeats go by WriteMsgUDP.
type packetConn interface {
	net.PacketConn
	WriteMsgUDP(packet, oob []byte, to *net.UDPAddr) (n, oobn int, err error)
}

// Listen binds the node's own address, and has attach add the services before
// anything happens. Wall must not block.
func Listen(config mesh.Config, wall func() mesh.Wall, log *slog.Logger, attach func(*mesh.Node) error) (*Runner, error) {
	return listenOn(host{now: BootTime, listen: listenUDP}, config, wall, log, attach)
}

func listenOn(machine host, config mesh.Config, wall func() mesh.Wall, log *slog.Logger, attach func(*mesh.Node) error) (*Runner, error) {
	ring, err := newKeyring(config.Keys)
	if err != nil {
		return nil, err
	}
	self, _ := config.Member(config.Name)
	r := &Runner{wall: wall}
	r.socket, err = machine.listen(self.Address, r.receiveBeat, r.portUnreachable)
	if err != nil {
		return nil, fmt.Errorf("cannot use the address in node %s's line: %w", self.Name, err)
	}
	r.transport = &quic.Transport{Conn: r.socket}
	r.keys.Store(&ring)
	r.init(mesh.NewNode(config, env{r}, machine.now(), rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())), log), machine.now)
	r.listener, err = r.transport.Listen(&tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: r.serverConfig}, quicConfig)
	if err == nil {
		err = r.begin(func() error { return attach(r.node) })
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	go r.accept()
	return r, nil
}

// Reconfigure gives the node a new configuration, as Node.Reconfigure does.
func (r *Runner) Reconfigure(config mesh.Config) error {
	ring, err := newKeyring(config.Keys)
	if err == nil {
		r.keys.Store(&ring)
		r.Do(func() { r.node.Reconfigure(config) })
	}
	return err
}

// Close stops the node, tells its peers, and waits for its steps and jobs. A
// step may not call it.
func (r *Runner) Close() {
	r.stop()
	for _, link := range r.links.Range {
		link.(*quicLink).closeNow(errors.New("it has shut down"))
	}
	_ = r.transport.Close() // nothing is left to lose
	_ = r.socket.Close()
	r.jobs.Wait()
}

// serve hands a connection to the node, and feeds it the incoming data until the link ends. It
// returns an error only if the node never got the link.
func (r *Runner) serverConfig(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	const quiet = time.Minute
	ring := *r.keys.Load()
	config, common := ring.server(hello.ServerName)
	if now := r.now(); !common && now >= mesh.Time(r.nextWarning.Load()) {
		r.nextWarning.Store(int64(now.Add(quiet)))
		from := hello.Conn.RemoteAddr()
		r.Do(func() {
			r.node.Warn("peer", "refused a link from %s: wrong mesh key: it has %.40q, and this node has %s", from, hello.ServerName, ring[0].fingerprint)
		})
	}
	return config, nil
}

func (r *Runner) accept() {
	for {
		conn, err := r.listener.Accept(context.Background())
		if err != nil {
			r.end(fmt.Errorf("the mesh's socket failed: %w", err))
			return
		}
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), mesh.HandshakeLimit)
			defer cancel()
			_ = r.serve(ctx, conn, "") // whoever dialled reports it
		}()
	}
}

func (r *Runner) dial(member mesh.Member) error {
	// The address may be a host name, and only one of our own family will do.
	network := "udp6"
	own := r.socket.LocalAddr().(*net.UDPAddr)
	if own.IP.To4() != nil {
		network = "udp4"
	}
	address, err := net.ResolveUDPAddr(network, member.Address)
	if err != nil {
		return mesh.Refusal(err.Error())
	}
	if own.IP.IsLoopback() && !address.IP.IsLoopback() {
		return mesh.Refusal(fmt.Sprintf("this node is at %s, which no other host reaches: put its LAN address in its node line", own))
	}
	ctx := context.Background()
	conn, err := r.transport.Dial(ctx, address, r.keys.Load().client(), quicConfig)
	if err != nil {
		return err
	}
	return r.serve(ctx, conn, member.Name)
}

// serve gives the node a connection and all that comes of it. It fails only before the node has it.
func (r *Runner) serve(ctx context.Context, conn *quic.Conn, dialed string) error {
	defer conn.CloseWithError(codeClosed, "") //nolint:errcheck // always nil
	open := conn.AcceptStream
	if dialed != "" {
		open = conn.OpenStreamSync
	}
	stream, err := open(ctx)
	if err != nil {
		return err
	}
	link, err := newQUICLink(r.socket, conn, stream, dialed != "")
	if err != nil {
		return err
	}
	r.Do(func() { link.conn = r.node.Opened(link, dialed) })
	r.links.Store(link.incoming.id, link)
	defer r.links.Delete(link.incoming.id)
	cause := explain(link.read(r.Do))
	r.Do(func() { link.conn.Closed(cause) })
	return nil
}

func (r *Runner) receiveBeat(packet []byte) {
	if found, ok := r.links.Load(linkID(packet[1:])); ok {
		link := found.(*quicLink)
		if beat, ok := link.incoming.open(packet); ok {
			// Bulk work, such as announcing many locks, must not look like a crash.
			if beat.Ask && r.busy() {
				link.Beat(mesh.Beat{})
			}
			r.Do(func() { link.conn.Heard(beat) })
		}
	}
}

// portUnreachable tells the links to an address that its port is closed. It is also called
// from quic-go's writers, which must not run steps, so it uses new goroutines.
func (r *Runner) portUnreachable(address netip.AddrPort) {
	for _, found := range r.links.Range {
		link := found.(*quicLink)
		if link.remote.Port == int(address.Port()) && link.remote.IP.Equal(address.Addr().AsSlice()) {
			go r.Do(func() { link.conn.Vacant() })
		}
	}
}

// env is a Runner as its node sees it.
type env struct{ *Runner }

func (e env) Wall() mesh.Wall { return e.wall() }

func (env) Unslewed() time.Duration { return rtc.Unslewed() }

func (e env) Dial(member mesh.Member) {
	go func() {
		if err := e.dial(member); err != nil {
			e.Do(func() { e.node.DialFailed(member.Name, explain(err)) })
		}
	}()
}

func (e env) Work(job, done func()) {
	e.jobs.Add(1)
	e.helpers.start(func() {
		defer e.jobs.Done()
		job()
		e.Do(done)
	})
}
