package txn

import (
	"cmp"
	"slices"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/budget"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/coord/view"
)

var errCanceled = api.Errorf(api.Canceled, "the request was cancelled")

// Placement is a further store, and the nodes that it lives on.
type Placement struct {
	Name  string
	Nodes []string
}

// Manager is a node's part in all transactions. It opens the stores, and holds the parts that they
// share with the node's sessions.
type Manager struct {
	node   *mesh.Node
	views  *view.Views
	limits limits
	stores []*store
	// watchers are told of each change of leader.
	watchers []func()
	// reports has what each node has last said of its memory, this one included.
	reports map[string]memoryReport
	// background is for bulk work that is no one client's.
	background *mesh.Queue

	clock        *clock
	serials      *serials
	messenger    *messenger
	transactions *transactionTable
	proxies      *proxyTable
	accounts     *accounts
	fetcher      *fetcher
	owners       *owners
}

// New attaches the service, and opens the main store and the given ones.
func New(node *mesh.Node, views *view.Views, stores []Placement) (*Manager, error) {
	return newManager(node, views, stores, defaultLimits)
}

func newManager(node *mesh.Node, views *view.Views, stores []Placement, limits limits) (*Manager, error) {
	m := &Manager{node: node, views: views, limits: limits, reports: map[string]memoryReport{}, background: node.NewQueue()}
	m.clock = &clock{node: node, offsets: map[string]int64{}, announce: func(wall uint64) {
		m.messenger.broadcast(m.clockMessage(wall))
	}}
	m.serials = &serials{node: node}
	m.messenger = &messenger{node: node, port: node.Attach(mesh.Txn, (*service)(m)), clock: m.clock, serials: m.serials, calls: map[uint64]call{}}
	m.transactions = &transactionTable{
		node: node, background: m.background, open: map[uint64]*transaction{},
		largeCommits: newBulkWindow(node), largeBlindCommits: newBulkWindow(node),
	}
	m.proxies = &proxyTable{manager: m, sessions: map[sessionID]*Session{}}
	m.accounts = &accounts{node: node, sessions: map[sessionID]*sessionAccount{}, peers: map[string]*budget.Account{}}
	m.fetcher = &fetcher{largeReplies: newBulkWindow(node)}
	m.owners = &owners{node: node, views: views, messenger: m.messenger, live: map[txnID]*ownership{}}
	views.OnLeaseLost(m.owners.endAll)
	review := func() { node.Defer(m.reviewLeaders) }
	views.OnChange(review)
	node.OnUpgrade(review)
	return m, m.Reload(stores)
}

// Reload opens new stores and moves others. One that is left out keeps its data,
// and takes no new requests from this node's clients.
func (m *Manager) Reload(stores []Placement) error {
	for _, s := range m.stores {
		s.listed = false
	}
	for _, p := range append([]Placement{{Name: api.MainStore}}, stores...) {
		s, err := m.openStore(p.Name)
		if err != nil {
			return err
		}
		s.listed = true
		if p.Name != api.MainStore {
			s.group.Place(slices.Sorted(slices.Values(p.Nodes)))
		}
	}
	m.reviewMemory()
	return nil
}

// openStore returns a store, which it opens if need be.
func (m *Manager) openStore(name string) (s *store, err error) {
	s = m.opened(name)
	if s != nil {
		return s, nil
	}
	s = &store{Manager: m, name: name, data: newData(m.limits), watches: map[watchPoint]*sharedPoll{}, clockRead: m.node.Unslewed()}
	s.group, err = m.views.OpenStore(name, name == api.MainStore, s)
	if err != nil {
		return nil, err
	}
	s.group.OnChange(s.review)
	m.stores = append(m.stores, s)
	return s, nil
}

// reviewLeaders has each store that this node leads react to a new view or protocol.
func (m *Manager) reviewLeaders() {
	for _, s := range m.stores {
		if s.leading != nil {
			s.leading.proposer.recordOrigin()
			s.leading.repairTokens()
			s.leading.expiry.viewChanged()
		}
	}
}

// Leader is the node that leads a store, or "" if none is in reach.
func (m *Manager) Leader(store string) string {
	if s := m.opened(store); s != nil {
		return s.leader
	}
	return ""
}

// OnChange has changed called after any store's Leader has changed.
func (m *Manager) OnChange(changed func()) { m.watchers = append(m.watchers, changed) }

// Counts counts the outermost transactions that began on this node.
func (m *Manager) Counts() api.TxnCounts { return m.transactions.counts }

func (m *Manager) opened(name string) *store {
	for _, s := range m.stores {
		if s.name == cmp.Or(name, api.MainStore) {
			return s
		}
	}
	return nil
}

func (m *Manager) find(name string) (*store, error) {
	if s := m.opened(name); s != nil && s.listed {
		return s, nil
	}
	return nil, errNoStore(name)
}

func errNoStore(name string) error {
	return api.Errorf(api.Invalid, "there is no store %.64q: a store line on every host makes one", name)
}

// serials numbers a node's transactions, sessions, readers, owners and calls.
type serials struct {
	node *mesh.Node
	last uint64
}

func (s *serials) next() uint64 {
	s.last++
	return s.last
}

func (s *serials) newID() txnID {
	return txnID{Incarnation: uint64(s.node.Incarnation()), Sequence: s.next()}
}

// Leaders names the leader of each store in the configuration, or "" for one that has none in reach.
func (m *Manager) Leaders() map[string]string {
	leaders := map[string]string{}
	for _, s := range m.stores {
		if s.listed {
			leaders[s.name] = s.leader
		}
	}
	return leaders
}
