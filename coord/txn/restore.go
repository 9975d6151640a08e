package txn

import (
	"cmp"
	"slices"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/view"
)

// restoration is a backup on its way into the stores, beside their keys.
type restoration struct {
	id     txnID
	stores []*store
	// newMesh says that the mesh was founded anew for it.
	newMesh bool
	once    onceRecords
}

func stagingName(id txnID) string { return label{place: "restore", id: id}.text() }

func (d *data) checkStaged(name string) error {
	if d.staging != name {
		return api.Errorf(api.Failed, "another restore has taken the place of this one, or it stood still for too long")
	}
	return nil
}

func (d *data) stage(e *entry) error {
	name := stagingName(e.txn)
	if slices.ContainsFunc(d.prepared, func(p *entry) bool { return len(p.writes) > 0 && p.writes[0].op == replace }) {
		return api.Errorf(api.Conflict, "another restore is being committed")
	}
	if e.op == stageOp {
		d.staging = name
		d.staged = newTree()
	}
	if err := d.checkStaged(name); err != nil {
		return err
	}
	for _, w := range e.writes {
		revisions := firstRevisions
		if w.options != nil && w.options.revisions.Revision != 0 {
			revisions = w.options.revisions
			d.staged.revision = max(d.staged.revision, revisions.Revision)
		}
		d.staged.load(w.key, newRecord(revisions, w.value))
		d.staged.setLifetime(w.key, w.lifetime(d.keys.elapsed))
	}
	err := d.checkSize(d.staged.size)
	if err != nil || e.op == unstageOp {
		d.staging = ""
		d.staged = newTree()
	}
	return err
}

// Restore takes the next part of a backup.
func (s *Session) Restore(args api.RestoreArgs, done func(error)) {
	r := s.restore
	finish := func(err error) {
		// A part's answer may come after the client has given up and begun another restore.
		superseded := args.Head == nil && s.restore != r
		if !superseded && (err != nil || s.closed) {
			s.dropRestore()
		}
		s.manager.node.Defer(func() { done(err) })
	}
	switch {
	case args.Head != nil:
		s.dropRestore()
		s.beginRestore(*args.Head, args.NewMesh, finish)
	case r == nil:
		finish(api.Errorf(api.Invalid, "a restore begins with the backup's head"))
	case args.Commit:
		s.manager.Run(func(tx *Tx) { r.commit(tx, s.manager.node.Wall().Time) }, func(err error) {
			if err == nil {
				if s.restore == r {
					s.restore = nil
				}
				s.manager.node.Event("restore", "a backup of %d stores was restored", len(r.stores))
			}
			finish(err)
		})
	default:
		r.load(args.BackupPart, finish)
	}
}

func (s *Session) beginRestore(head api.BackupHead, newMesh bool, done func(error)) {
	m := s.manager
	r := &restoration{id: m.serials.newID(), newMesh: newMesh, once: onceRecords{}}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(head.Stores))) {
		store, err := m.openForBackup(name)
		if err != nil {
			done(err)
			return
		}
		r.stores = append(r.stores, store)
	}
	if len(r.stores) == 0 || head.Epoch > view.MaxRestoredEpoch {
		done(api.Errorf(api.Invalid, "the backup's head is wrong"))
		return
	}
	if newMesh {
		if err := m.OpenKeptStores(); err != nil {
			done(err)
			return
		}
	}
	stage := func(err error) {
		if err != nil {
			done(err)
			return
		}
		s.restore = r
		forEachStore(r.stores, func(store *store, answered func(*reply)) { store.submit(&entry{op: stageOp, txn: r.id}, answered) }, done)
	}
	if newMesh {
		recovery := view.Recovery{Restoring: head.Stores, Epoch: view.Epoch(head.Epoch), Mesh: head.Mesh}
		m.views.Recover(recovery, func(_ view.Recovered, err error) { stage(err) })
	} else {
		m.views.Leap(view.Epoch(head.Epoch), stage)
	}
}

// OpenKeptStores opens every store that has left data on this node, with or
// without a line, so that a recovery takes them all along.
func (m *Manager) OpenKeptStores() error {
	for _, name := range m.allStores() {
		if !m.views.KeepsStore(name) {
			continue
		}
		if _, err := m.openStore(name); err != nil {
			return err
		}
	}
	return nil
}

func (r *restoration) load(part api.BackupPart, done func(error)) {
	i := slices.IndexFunc(r.stores, func(s *store) bool { return s.name == part.Store })
	if i < 0 {
		done(api.Errorf(api.Invalid, "the backup's head names no store %.64q", part.Store))
		return
	}
	e := &entry{op: loadOp, txn: r.id, writes: make([]write, 0, len(part.Pairs))}
	for _, p := range part.Pairs {
		w, err := r.stores[i].restoredWrite(p)
		if err != nil {
			done(err)
			return
		}
		e.writes = append(e.writes, w)
	}
	if part.Store == api.MainStore {
		r.once.note(part.Pairs)
	}
	r.stores[i].submit(e, func(answer *reply) { done(answer.err) })
}

// restoredWrite checks a pair of a backup. The key keeps its revisions, and the time that it had left.
func (s *store) restoredWrite(p api.Pair) (write, error) {
	step := api.Step{Op: api.Put, Key: p.Key, Value: p.Value, TTL: p.TTL}
	if p.TTL != 0 {
		step.Op = api.PutExpiring
	}
	if err := cmp.Or(checkStep(step, true), requireProtocol(s.node, step)); err != nil {
		return write{}, err
	}
	if p.Created > p.Revision || p.Revision >= maxRevision {
		return write{}, api.Errorf(api.Invalid, "the backup gives %.40q a wrong revision", p.Key)
	}
	w := writeOf(step)
	if p.Revision != 0 {
		w.options = &writeOptions{ttl: p.TTL.Std(), revisions: p.Revisions}
	}
	return w, nil
}

// dropRestore frees what a restore has staged. If that fails, the leader does it later.
func (s *Session) dropRestore() {
	if r := s.restore; r != nil {
		s.restore = nil
		for _, store := range r.stores {
			store.submit(&entry{op: unstageOp, txn: r.id}, func(*reply) {})
		}
	}
}
