package txn

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
)

func TestSyncsOfACommit(t *testing.T) {
	w := apart(t)
	w.Run(5 * time.Second)
	syncs := func(script string) (counts []int) {
		before := []int{w.disks[2].Syncs, w.disks[3].Syncs}
		w.once(script)
		w.requireClean()
		return []int{w.disks[2].Syncs - before[0], w.disks[3].Syncs - before[1]}
	}
	require.Equal(t, []int{0, 0}, syncs("get a:x; get b:x"))
	require.Equal(t, []int{1, 0}, syncs("get a:x; put a:x 1; put a:y 1"))
	require.Equal(t, []int{2, 2}, syncs("put a:x 1; put b:x 1"), "b's second one only forgets the decision")
}

func TestFailingDiskAcknowledgesNothing(t *testing.T) {
	for says, fail := range map[string]func(w *world){
		"no space left":      func(w *world) { w.disks[0].Capacity = 1 },
		"input/output error": func(w *world) { w.disks[0].FailSyncs = 1 },
	} {
		w := newWorld(t, 1, 1, defaultLimits)
		h := w.Hosts[0]
		w.Run(2 * time.Second)
		fail(w)
		lost := w.user(h).commit("put pad " + strings.Repeat("x", api.MaxValue) + "; add n 1")
		require.ErrorIs(t, lost.wait(), api.Unknown)
		refusal := w.user(h).commit("add n 1").wait()
		require.ErrorIs(t, refusal, api.Unavailable)
		require.ErrorContains(t, refusal, says)

		w.disks[0].Capacity = 0
		if says != "no space left" {
			w.powerCut()
		}
		w.awaitLeaders()
		outcome, err := w.outcome(h, lost.Receipt)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint(outcome.N+1), w.once("add n 1; get n"))
	}
}

// A transaction must read the same as a plain map would give, however it nests and wherever the
// pages of a prefix end.
func TestWorkspacesAgreeWithAMap(t *testing.T) {
	w := newWorld(t, 1, 1, defaultLimits)
	h := w.Hosts[0]
	committed := map[string]string{}
	padding := strings.Repeat(" ", pageSize/2)
	rapid.Check(t, func(t *rapid.T) {
		users := []*user{w.user(h)}
		models := []map[string]string{maps.Clone(committed)}
		defer users[0].die()
		for len(users) > 0 {
			top := len(users) - 1
			u := users[top]
			model := models[top]
			key := rapid.StringMatching(`[ab]{1,2}`).Draw(t, "key")
			switch op := rapid.IntRange(0, 8).Draw(t, "op"); op {
			case 0:
				model[key] = "1" + padding
				u.request([]api.Step{{Op: api.Put, Key: key, Value: api.Value(model[key])}}, "").text()
			case 1:
				n, _ := integer(key, api.Value("0"+model[key]))
				model[key] = fmt.Sprint(n + 2)
				require.Equal(t, model[key], u.do(fmt.Sprintf("add %s 2; get %[1]s", key)).text())
			case 2:
				delete(model, key)
				u.do("del " + key).text()
			case 3, 4:
				require.True(t, maps.Equal(under(model, key[1:]), u.readAll(key[1:])))
			case 5:
				users = append(users, u.nest(h))
				models = append(models, maps.Clone(model))
			case 8:
				maps.DeleteFunc(model, func(other, _ string) bool { return strings.HasPrefix(other, key[1:]) })
				u.do("del-prefix " + key[1:]).text()
			case 6:
				u.abort().text()
				users = users[:top]
				models = models[:top]
			default:
				u.commit("").text()
				if top == 0 {
					committed = model
				} else {
					models[top-1] = model
				}
				users = users[:top]
				models = models[:top]
			}
		}
	})
}

func under(model map[string]string, prefix string) map[string]string {
	some := maps.Clone(model)
	maps.DeleteFunc(some, func(key, _ string) bool { return !strings.HasPrefix(key, prefix) })
	return some
}

func (u *user) readAll(prefix string) map[string]string {
	all := map[string]string{}
	for after := ""; ; {
		page := u.request([]api.Step{{Op: api.Prefix, Key: prefix, After: after}}, "")
		require.NoError(u.w.t, page.wait())
		for _, p := range page.Reads[0].Pairs {
			all[p.Key] += string(p.Value)
		}
		after = page.Reads[0].Next
		if after == "" {
			return all
		}
	}
}

func (w *world) run(h *host, body func(*Tx)) {
	w.t.Helper()
	a := &answer{w: w, err: errPending}
	h.Do(func() { h.Services.Run(body, func(err error) { a.err = err }) })
	require.NoError(w.t, a.wait())
}

func TestOnlyServicesCanNameHiddenKeys(t *testing.T) {
	w := three(t)
	h := w.Hosts[0]
	reader := w.user(w.Hosts[1])
	reader.do("prefix").text()
	w.run(h, func(tx *Tx) {
		for i := range 5 {
			tx.Put("", fmt.Sprint(Hidden, i), make([]byte, pageSize))
		}
		tx.Del("", Hidden+"0")
		tx.Add("", Hidden+"n", 1)
		tx.Commit()
	})
	require.Equal(t, "-", reader.commit("prefix").text())
	require.Empty(t, w.log(h))
	w.run(h, func(tx *Tx) {
		tx.Prefix("", Hidden, func(pairs []api.Pair) {
			require.Len(t, pairs, 5)
			tx.Abort(nil)
		})
	})
	w.requireClean()
}

func TestWatchMissesNothingAcrossFailovers(t *testing.T) {
	w := newWorld(t, 1, 6, defaultLimits)
	h := w.Hosts[0]
	big := strings.Repeat("v", pageSize)
	w.once(fmt.Sprintf("put k1 %s; put k2 %[1]s; put k3 %[1]s", big))
	var seen []string
	var stop func()
	h.Do(func() {
		stop = h.Services.Watch(api.Span{Key: "k", Prefix: true}, func(update api.Update, err error) {
			require.NoError(t, err)
			for _, p := range update.Pairs {
				seen = append(seen, fmt.Sprint(p.Key, update.Listing))
			}
			for _, c := range update.Changes {
				seen = append(seen, string(c.New))
			}
		})
	})
	w.Run(100 * time.Millisecond)
	want := []string{"k1true", "k2true", "k3false"}
	for i := range 3 {
		w.once(strings.Repeat("add other 1;", quietSize/api.KeyOverhead))
		w.once("add k 1")
		leader := w.leader("")
		leader.Kill()
		w.once("add k 1")
		leader.Start()
		want = append(want, fmt.Sprint(2*i+1), fmt.Sprint(2*i+2))
	}
	w.Run(100 * time.Millisecond)
	require.Equal(t, want, seen)
	h.Do(stop)
	w.requireClean()
}

func TestHistoryIsBoundedAndAWatchThatLagsIsTold(t *testing.T) {
	w := newWorld(t, 1, 1, defaultLimits)
	h := w.Hosts[0]
	feed := h.Services.NewSession().Watch(api.WatchArgs{Span: api.Span{Key: "k"}})
	h.Do(func() { feed.Next(func(api.Update, bool, error) {}) })
	for range 6 {
		w.once("put k " + strings.Repeat("v", api.MaxValue))
	}
	require.Len(t, w.log(h), 4)
	_, err := collect(w, h, feed.Next)
	require.ErrorIs(t, err, api.Lost)
}

func (w *world) restore(s *Session, h *host, args api.RestoreArgs) error {
	a := &answer{w: w, err: errPending}
	h.Do(func() { s.Restore(args, func(err error) { a.err = err }) })
	return a.wait()
}

func TestRestoreIsAllOrNothing(t *testing.T) {
	w := apart(t)
	h := w.Hosts[0]
	w.once("put a:x 1; put b:y 1")
	w.run(h, func(tx *Tx) {
		tx.Put("a", Hidden+"h", nil)
		tx.Commit()
	})
	parts, err := collect(w, h, h.Services.Backup().Next)
	require.NoError(t, err)
	w.once("put a:x 2; put b:z 2")
	stage := func() *Session {
		s := h.Services.NewSession()
		for _, part := range parts {
			require.NoError(t, w.restore(s, h, api.RestoreArgs{BackupPart: part}))
		}
		return s
	}
	h.Do(stage().Close)
	w.requireClean()
	ousted := stage()
	second := stage()
	require.ErrorContains(t, w.restore(ousted, h, api.RestoreArgs{Commit: true}), "another restore")
	require.Equal(t, "x=2 y=1 z=2", w.once("prefix a:; prefix b:"))

	var watchErr error
	h.Do(func() {
		h.Services.Watch(api.Span{Store: "a", Key: "x"}, func(_ api.Update, err error) { watchErr = err })
	})
	w.Host("n3").Kill()
	w.Host("n3").Start()
	w.awaitLeaders()
	require.NoError(t, w.restore(second, h, api.RestoreArgs{Commit: true}))
	require.Equal(t, "x=1 y=1", w.once("prefix a:; prefix b:"))
	require.NotNil(t, w.data("a").keys.get(Hidden+"h"))
	require.ErrorIs(t, watchErr, api.Lost)
	require.Greater(t, uint64(h.Services.views.View().Epoch), parts[0].Head.Epoch+1<<16, "fencing tokens leap")
	w.requireClean()
}

func TestLateFailureOfAnAbandonedRestoreSparesTheNext(t *testing.T) {
	w := apart(t)
	h := w.Hosts[0]
	s := h.Services.NewSession()
	head := func(store string) api.RestoreArgs {
		return api.RestoreArgs{BackupPart: api.BackupPart{Head: &api.BackupHead{Stores: []string{store}}}}
	}
	part := func(store string) api.RestoreArgs {
		return api.RestoreArgs{BackupPart: api.BackupPart{Store: store, Pairs: []api.Pair{{Key: "x", Value: api.Value("1")}}}}
	}
	require.NoError(t, w.restore(s, h, head("b")))
	// A restore begins at a whole second, and the next one must begin before n3 is missed.
	w.Run(900 * time.Millisecond)
	w.Host("n3").PowerOff()
	late := &answer{w: w, err: errPending}
	h.Do(func() { s.Restore(part("b"), func(err error) { late.err = err }) })

	require.NoError(t, w.restore(s, h, head("a")))
	require.True(t, late.pending())
	require.Error(t, late.wait())
	require.NoError(t, w.restore(s, h, part("a")))
	require.NoError(t, w.restore(s, h, api.RestoreArgs{Commit: true}))
	w.Host("n3").Start()
	require.Equal(t, "x=1", w.once("prefix a:"))
}

func TestStoresAreAddedAndMovedOnReload(t *testing.T) {
	w := three(t)
	for i, nodes := range [][]string{{"n0"}, {"n2", "n1"}} {
		w.stores = []Placement{{"a", nodes}}
		for _, h := range w.Hosts {
			h.Do(func() { require.NoError(t, h.Services.Reload(w.stores)) })
		}
		w.Run(10 * time.Second)
		require.Contains(t, nodes, w.leader("a").Name)
		require.Equal(t, fmt.Sprint(i+1), w.once("add a:x 1; get a:x"))
	}
	h := w.Hosts[0]
	h.Do(func() { require.NoError(t, h.Services.Reload(nil)) })
	require.ErrorIs(t, w.user(h).commit("get a:x").wait(), api.Invalid)
}

// sampleEntries returns entries that together put something in every part of a store's data.
func sampleEntries() []*entry {
	writes := []write{{key: "k", value: api.Value{}}, {op: add, key: Hidden + "n", n: -3}, {key: "gone"}}
	id := func(n uint64) txnID { return txnID{Incarnation: 9, Sequence: n} }
	return []*entry{
		{op: fenceOp, fences: []api.Fence{{Name: "L", Token: 7}}},
		{op: commitOp, txn: id(1), requestID: id(5), stamp: 50, writes: writes, participants: []string{"a"}},
		{op: resolveOp, txn: id(2)},
		{op: prepareOp, txn: id(3), writes: writes, coordinator: "a", locks: []want{{span: span{"k", true}, mode: shared}}},
		{op: stageOp, txn: id(4)},
		{op: loadOp, txn: id(4), writes: writes[:1]},
		{format: format2, op: commitOp, txn: id(6), after: 51, stamp: 60, elapsed: time.Hour, origin: 3, author: api.Author{User: "u", Node: "n"}, writes: []write{
			{key: "brief", value: api.Value("1"), options: &writeOptions{ttl: time.Second}},
			{key: "owned", value: api.Value("1"), options: &writeOptions{owner: ownerID{"n", id(7), 2}}},
			{op: deletePrefix, key: "go"},
			{op: expire, key: "brief"},
		}},
	}
}

func FuzzSnapshot(f *testing.F) {
	d := newData(defaultLimits)
	for _, e := range sampleEntries() {
		_, err := d.apply(e)
		require.NoError(f, err)
	}
	f.Add(saved(f, d))
	f.Fuzz(func(t *testing.T, snapshot []byte) {
		if d, err := restore(snapshot, defaultLimits); err == nil {
			again, err := restore(saved(t, d), defaultLimits)
			require.NoError(t, err)
			require.Equal(t, saved(t, d), saved(t, again))
		}
	})
}

// FuzzEntry applies any entry that can be read to a store, and to one that began from that store's snapshot. The two must agree.
func FuzzEntry(f *testing.F) {
	for _, e := range sampleEntries() {
		f.Add(encode(func(c *coder) { c.entry(e) }))
	}
	f.Fuzz(func(t *testing.T, proposal []byte) {
		whole := newData(defaultLimits)
		for _, e := range sampleEntries() {
			_, err := whole.apply(e)
			require.NoError(t, err)
		}
		resumed, err := restore(saved(t, whole), defaultLimits)
		require.NoError(t, err)
		for _, d := range []*data{whole, resumed} {
			e := &entry{}
			if decode(proposal, func(c *coder) { c.entry(e) }) != nil {
				return
			}
			_, _ = d.apply(e) // A commit may be refused.
		}
		require.Equal(t, saved(t, whole), saved(t, resumed))
	})
}

func saved(t require.TestingT, d *data) []byte {
	var out bytes.Buffer
	require.NoError(t, d.snapshot()(&out))
	return out.Bytes()
}

func TestReplicaFromASnapshotKeepsInStep(t *testing.T) {
	whole := newData(limits{api.MaxStore, 1, 8, 300})
	resumed := newData(whole.limits)
	for _, e := range append(sampleEntries(), &entry{op: commitPreparedOp, txn: txnID{Incarnation: 9, Sequence: 3}}) {
		before := saved(t, whole)
		frozen := whole.snapshot()
		for _, d := range []*data{whole, resumed} {
			_, err := d.apply(e)
			require.NoError(t, err)
		}
		var late bytes.Buffer
		require.NoError(t, frozen(&late))
		require.Equal(t, before, late.Bytes(), "a snapshot is of the moment when it was asked for")
		var err error
		resumed, err = restore(saved(t, resumed), resumed.limits)
		require.NoError(t, err)
		require.Equal(t, saved(t, whole), saved(t, resumed))
		require.Equal(t, []any{whole.keys.size, whole.staged.size, whole.staging}, []any{resumed.keys.size, resumed.staged.size, resumed.staging})
	}
	require.Equal(t, "-6", string(resumed.keys.get(Hidden+"n")))
}

func FuzzMessage(f *testing.F) {
	for i, e := range sampleEntries() {
		r := &request{header: header{kind: lockKind + kind(i), call: 1}, first: true, entry: e, wants: []want{{read: true}}, action: lockAction(i)}
		f.Add(encode(func(c *coder) { c.request(r) }))
	}
	f.Add(encode(func(c *coder) { c.reply(&reply{err: errLeaderChanged, reads: []api.Read{{Next: "k"}}}) }))
	f.Fuzz(func(t *testing.T, payload []byte) {
		w := newWorld(t, 1, 1, defaultLimits)
		h := w.Hosts[0]
		h.Do(func() {
			_ = (*service)(h.Services).Receive(mesh.Message{From: "stranger", Payload: slices.Clone(payload)})
		})
		w.Run(time.Second)
		h.Do(func() { (*service)(h.Services).PeerDown(mesh.Peer{Member: mesh.Member{Name: "stranger"}}) })
		require.Equal(t, h.Name, w.leader("").Name)
	})
}

func FuzzLabel(f *testing.F) {
	f.Add("n0:1f:2:3")
	f.Fuzz(func(t *testing.T, text string) {
		if l, ok := parseLabel(text); ok {
			again, _ := parseLabel(l.text())
			require.Equal(t, l, again)
		}
	})
}
