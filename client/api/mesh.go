package api

import (
	"time"
)

// The operations on the mesh. They take no arguments.
const (
	// OpPeers returns Peers, to anyone.
	OpPeers Op = "peers"
	// OpElect holds an election and returns an Election. It needs the daemon's group.
	OpElect Op = "elect"
	// OpEvents returns Events. It needs the daemon's group.
	OpEvents Op = "events"
)

// Peers is the mesh as one node sees it.
type Peers struct {
	// Name is that node's.
	Name string `json:"name"`
	// Master keeps the LAN's time, and Coordinator leads the voters. Each is
	// empty while this node has none.
	Master      string `json:"master"`
	Coordinator string `json:"coordinator"`
	// Epoch numbers the view: the set of nodes that may hold locks.
	Epoch uint64 `json:"epoch"`
	// Protocol is the version that the mesh uses. It rises once every node speaks a newer one.
	Protocol int `json:"protocol"`
	// Election is "bully" or "ring".
	Election string `json:"election"`
	// Peers holds every node, this one too, in order of name.
	Peers    []Peer    `json:"peers"`
	Warnings []Problem `json:"warnings"`
}

// Peer is one node of the mesh.
type Peer struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Rank    int    `json:"rank"`
	Up      bool   `json:"up"`
	Voter   bool   `json:"voter"`
	// Age is how long it has been up or down, and Reason why it is down.
	Age    Duration `json:"age"`
	Reason string   `json:"reason,omitempty"`
	// Version is its program's, and Protocol the one spoken with it.
	Version  string `json:"version"`
	Protocol int    `json:"protocol"`
	// Keys are the fingerprints of its mesh keys, the preferred one first.
	Keys []string `json:"keys"`
}

// Event is one line of a node's history.
type Event struct {
	// Lamport and Node order events: a cause comes before its effect.
	Lamport uint64 `json:"lamport"`
	Node    string `json:"node"`
	// Time is what that node's clock said, however wrong.
	Time time.Time `json:"time"`
	Kind string    `json:"kind"`
	Text string    `json:"text"`
}

// Events is the recent history of the mesh.
type Events struct {
	// Events are in causal order.
	Events []Event `json:"events"`
	// Missing names the nodes that could not be asked.
	Missing []string `json:"missing"`
}

// Election is the course of one election.
type Election struct {
	Algorithm string `json:"algorithm"`
	// Master is empty if the node that called cannot reach the winner.
	Master string `json:"master"`
	// Messages are what each node sent, in causal order.
	Messages []Event `json:"messages"`
}

// MeshStatus is a node's part in its mesh, in numbers.
type MeshStatus struct {
	// Master and Coordinator are as in Peers.
	Master      string `json:"master"`
	Coordinator string `json:"coordinator"`
	Epoch       uint64 `json:"epoch"`
	// These count this node too.
	Nodes    int `json:"nodes"`
	NodesUp  int `json:"nodes_up"`
	Voters   int `json:"voters"`
	VotersUp int `json:"voters_up"`

	Locks        LockCounts `json:"locks"`
	Transactions TxnCounts  `json:"transactions"`
	// StoreLeaders names, for each store, the node that leads it, or "" if none is in reach.
	StoreLeaders map[string]string `json:"store_leaders,omitempty"`
	// StalledRuns counts the workflow runs that wait for a node or an agent that is away.
	StalledRuns int `json:"stalled_runs"`
	// StuckRuns counts those in which an undo has failed.
	StuckRuns int `json:"stuck_runs"`
	// FailedRuns counts those that ended as undone or stopped, and still have their history.
	FailedRuns int `json:"failed_runs"`
	// FailedFlows counts the flows whose latest ended run is among those.
	FailedFlows int `json:"failed_flows"`

	Memory    MemoryStatus `json:"memory"`
	DiskSyncs SyncTimes    `json:"disk_syncs"`
}

// MeshProcess is about the daemon's second process, which runs the mesh.
type MeshProcess struct {
	// Running says that it has started, and responds.
	Running bool `json:"running"`
	// PID is 0 between two runs.
	PID int `json:"pid"`
	// Failures counts how often it has died or been killed since the daemon
	// started, and LastFailure says why it last did.
	Failures    uint64 `json:"failures"`
	LastFailure string `json:"last_failure,omitempty"`
	// Goroutines and HeapGoal are 0 unless it is running. HeapGoal is the size of
	// its heap, in bytes, at which it next collects garbage.
	Goroutines int    `json:"goroutines"`
	HeapGoal   uint64 `json:"heap_goal"`
}

// MemoryStatus is about the memory of the mesh's process, in bytes.
type MemoryStatus struct {
	// Used is what the process has taken from the system, garbage included.
	Used  int64 `json:"used"`
	Limit int64 `json:"limit"`
	// These are reserved for clients. Held is for their locks, watches and open transactions.
	Requests int64 `json:"requests"`
	Replies  int64 `json:"replies"`
	Held     int64 `json:"held"`
	// Stores are those of which this node has a replica.
	Stores []StoreSize `json:"stores,omitempty"`
}

// StoreSize is the bytes of a store's keys and values, with KeyOverhead added for each key.
type StoreSize struct {
	Name string `json:"name"`
	Used int64  `json:"used"`
	// Limit follows from the memory of its smallest replica, and is at most MaxStore.
	Limit int64 `json:"limit"`
}

// LockCounts is about the locks of this node's own clients.
type LockCounts struct {
	Held    int `json:"held"`
	Awaited int `json:"awaited"`
	// Granted counts since the mesh started on this node, as does Lost, which
	// counts the locks that ended because the lease did.
	Granted uint64 `json:"granted"`
	Lost    uint64 `json:"lost"`
}

// TxnCounts is about the top-level transactions of this node's own clients,
// since the mesh started on it. Each attempt counts.
type TxnCounts struct {
	Open      int    `json:"open"`
	Committed uint64 `json:"committed"`
	// Conflicted ones lost to another transaction, and Aborted ones ended uncommitted in any other way.
	Conflicted uint64 `json:"conflicted"`
	Aborted    uint64 `json:"aborted"`
	// Unknown ones asked to commit, and did not learn the outcome.
	Unknown uint64 `json:"unknown"`
}
