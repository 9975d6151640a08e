package replica

import (
	"encoding/binary"
	"errors"
	"fmt"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
)

// A message is its kind (1 byte), the length of its group's name (a varint),
// that name, and a body: Raft's own protobuf, or else CBOR.
type kind byte

const (
	raftKind kind = iota
	statusKind
	fetchKind
	chunkKind
	// progressKind is sent only to peers that speak protocol 2.
	progressKind
)

// replicaStatus is what a node tells every peer of its replica, whenever it changes.
type replicaStatus struct {
	ID     uint64 `cbor:"1,keyasint"`
	Origin uint64 `cbor:"2,keyasint"`
	Term   uint64 `cbor:"3,keyasint"`
	// Lead is the replica that this one follows, which may be itself, or 0.
	Lead uint64 `cbor:"4,keyasint"`
	// Leading is set if the replica is the leader and accepts proposals and reads.
	Leading bool `cbor:"5,keyasint"`
	// CannotWrite is set if the replica cannot store entries, as when its disk has failed.
	CannotWrite bool       `cbor:"6,keyasint"`
	Membership  membership `cbor:"7,keyasint"`
	// RolledBack says that it has lost entries, and does not vote until it has caught up.
	RolledBack bool `cbor:"8,keyasint,omitempty"`
	// Idle is set if the replica is set aside or suspended. It then has no ID, and CannotWrite
	// is set.
	Idle bool `cbor:"9,keyasint,omitempty"`
	// HadMesh says that its node has set earlier state aside, or has lost it.
	HadMesh bool `cbor:"10,keyasint,omitempty"`
}

func header(k kind, group string, room int) []byte {
	out := append(make([]byte, 0, 1+binary.MaxVarintLen16+len(group)+room), byte(k))
	return append(binary.AppendUvarint(out, uint64(len(group))), group...)
}

func encode(k kind, group string, body any) []byte {
	encoded := mesh.Encode(body)
	return append(header(k, group, len(encoded)), encoded...)
}

func encodeRaft(group string, m *pb.Message) []byte {
	room := 64
	for _, e := range m.GetEntries() {
		room += len(e.GetData()) + 24
	}
	out, err := proto.MarshalOptions{}.MarshalAppend(header(raftKind, group, room), m)
	if err != nil {
		panic(fmt.Sprintf("replica: cannot encode Raft's message: %v", err))
	}
	return out
}

func split(payload []byte) (k kind, group, body []byte, err error) {
	if len(payload) > 0 {
		length, n := binary.Uvarint(payload[1:])
		if n > 0 && length <= uint64(len(payload)-1-n) {
			rest := payload[1+n:]
			return kind(payload[0]), rest[:length], rest[length:], nil
		}
	}
	return 0, nil, nil, errors.New("a message names no group")
}

// service is a Host as the mesh sees it.
type service Host

func (s *service) PeerUp(peer mesh.Peer) {
	s.peers[peer.Name] = map[string]replicaStatus{}
	s.progress[peer.Name] = map[string]progress{}
	for _, g := range s.groups {
		g.reporter.sendInitialStatus(peer)
		g.review()
	}
}

func (s *service) PeerDown(peer mesh.Peer) {
	statuses := s.peers[peer.Name]
	delete(s.peers, peer.Name)
	delete(s.progress, peer.Name)
	for _, g := range s.groups {
		delete(g.guard.lagging, peer.Name)
		g.peerLost(peer.Name, statuses[g.name].ID)
	}
}

func (s *service) Receive(m mesh.Message) error {
	k, name, body, err := split(m.Payload)
	if err != nil {
		return err
	}
	if k == progressKind {
		return (*Host)(s).receiveProgress(m.From, string(name), body)
	}
	g := (*Host)(s).group(string(name))
	if k == statusKind {
		// It is kept even for a group that is opened here only later.
		var now replicaStatus
		if err := mesh.Decode(body, &now); err != nil {
			return err
		}
		before := s.peers[m.From][string(name)]
		s.peers[m.From][string(name)] = now
		if g != nil {
			g.peerStatusChanged(m.From, before, now)
		}
		return nil
	}
	switch {
	case g == nil || g.raft == nil:
		return nil
	case k == raftKind:
		return g.receive(m.From, body)
	case k == fetchKind:
		return g.transfers.serveFetch(m.From, body)
	case k == chunkKind:
		return g.transfers.receiveChunk(m.From, body)
	}
	return nil
}

func (g *Group) receive(from string, body []byte) error {
	m := &pb.Message{}
	if err := proto.Unmarshal(body, m); err != nil {
		return err
	}
	if m.GetTo() != g.store.self.ID || g.route[m.GetFrom()] != from || raft.IsLocalMsg(m.GetType()) {
		return nil
	}
	if !g.guard.allowMessage(from, m) {
		return nil
	}
	if m.GetType() == pb.MsgApp {
		g.host.port.Expect(from) // A leader follows each append with another, or with a heartbeat.
	}
	switch m.GetType() {
	case pb.MsgApp, pb.MsgVote, pb.MsgPreVote, pb.MsgTimeoutNow:
		// The answers would pile up behind the disk.
		if g.host.fault != nil {
			return nil
		}
		if m.GetType() == pb.MsgVote && g.election.timer.Pending() {
			g.election.scheduleCampaign() // Let this candidate finish.
		}
	case pb.MsgSnap:
		return g.transfers.receiveOffer(from, m)
	}
	g.step(m)
	return nil
}
