package txn

import (
	"bytes"
	"cmp"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
)

// replaceStep is the step that commits a restore. Its key names the staged tree.
const replaceStep api.StepOp = "replace"

// operation describes a kind of step.
type operation struct {
	// These say which fields it takes.
	value, n, ttl, after bool
	// protocol is the first that has it, or 0 if all do.
	protocol int
}

var operations = map[api.StepOp]operation{
	api.Get:         {},
	api.Prefix:      {after: true},
	api.Put:         {value: true},
	api.Add:         {n: true},
	api.Del:         {},
	api.IfAbsent:    {protocol: mesh.Protocol2},
	api.IfValue:     {value: true, protocol: mesh.Protocol2},
	api.IfRevision:  {n: true, protocol: mesh.Protocol2},
	api.PutExpiring: {value: true, ttl: true, protocol: mesh.Protocol2},
	api.PutOwned:    {value: true, protocol: mesh.Protocol2},
	api.DelPrefix:   {protocol: mesh.Protocol2},
	replaceStep:     {},
}

func spanOf(step api.Step) span { return span{step.Key, step.IsPrefix()} }

func checkSpan(s span, trusted bool) error {
	key := s.key
	if trusted && isHidden(key) {
		key = cmp.Or(key[len(Hidden):], "hidden")
	}
	if s.prefix && key == "" {
		return nil
	}
	return api.CheckKey(key)
}

func checkStep(step api.Step, trusted bool) error {
	takes, known := operations[step.Op]
	switch {
	case !known || step.Op == replaceStep && !trusted:
		return api.Errorf(api.Invalid, "%.20q is not a step: use get, prefix, put, add, del, "+
			"put-expiring, put-owned, del-prefix, if-absent, if-value or if-revision", step.Op)
	case len(step.Value) > 0 && !takes.value:
		return api.Errorf(api.Invalid, `the step %s takes no field "value": only the puts and if-value do`, step.Op)
	case step.N != 0 && !takes.n:
		return api.Errorf(api.Invalid, `the step %s takes no field "n": only add and if-revision do`, step.Op)
	case step.After != "" && !takes.after:
		return api.Errorf(api.Invalid, `the step %s takes no field "after": only prefix does`, step.Op)
	case step.TTL != 0 && !takes.ttl:
		return api.Errorf(api.Invalid, `the step %s takes no field "ttl": only put-expiring does`, step.Op)
	case takes.ttl && (step.TTL <= 0 || step.TTL > api.MaxTTL):
		return api.Errorf(api.Invalid, "a key's time to live must be more than 0 and at most %v, not %v", api.MaxTTL, step.TTL)
	case step.Op == api.IfRevision && step.N < 0:
		return api.Errorf(api.Invalid, "%d is not a revision", step.N)
	case len(step.Value) > api.MaxValue:
		return api.Errorf(api.Invalid, "the value of %.40q takes %d bytes, and the limit is %d", step.Key, len(step.Value), api.MaxValue)
	case len(step.After) > api.MaxKey+len(Hidden):
		return api.CheckKey(step.After)
	}
	return checkSpan(spanOf(step), trusted)
}

// requireProtocol refuses a step that some node of the mesh would not understand.
func requireProtocol(node *mesh.Node, step api.Step) error {
	protocol := operations[step.Op].protocol
	// Require would do, but every step would pay for putting its name together.
	if node.Uses(protocol) {
		return nil
	}
	return node.Require(protocol, "the step "+string(step.Op))
}

// appendWants adds the locks that a step needs.
func appendWants(wants []want, step api.Step) []want {
	w := want{span: spanOf(step), mode: exclusive, read: !step.Writes(), after: step.After}
	switch {
	case step.Op == replaceStep:
		return append(wants, want{span: everything[0], mode: exclusive}, want{span: everything[1], mode: exclusive})
	case step.Op == api.Add:
		w.mode = additive
	case w.read && !step.Exclusive:
		w.mode = shared
	}
	return append(wants, w)
}

// writeOf returns a step's write. That of an owned key still lacks its owner.
func writeOf(step api.Step) write {
	switch step.Op {
	case replaceStep:
		return write{op: replace, key: step.Key}
	case api.Add:
		return write{op: add, key: step.Key, n: step.N}
	case api.Del:
		return write{op: set, key: step.Key}
	case api.DelPrefix:
		return write{op: deletePrefix, key: step.Key}
	}
	w := write{op: set, key: step.Key, value: step.Value}
	if w.value == nil {
		w.value = api.Value{}
	}
	if step.TTL != 0 {
		w.options = &writeOptions{ttl: step.TTL.Std()}
	}
	return w
}

// checkCondition says why a condition does not hold for what its key has.
func checkCondition(step api.Step, found api.Read) error {
	// As in etcd, a missing key has revision 0.
	wantsNone := step.Op == api.IfAbsent || step.Op == api.IfRevision && step.N == 0
	switch {
	case wantsNone && found.Value != nil:
		return api.Errorf(api.Unmet, "the key %.80q exists", step.Key)
	case wantsNone:
	case found.Value == nil:
		return api.Errorf(api.Unmet, "there is no key %.80q", step.Key)
	case step.Op == api.IfValue && !bytes.Equal(found.Value, step.Value):
		return api.Errorf(api.Unmet, "the key %.80q has another value", step.Key)
	case step.Op == api.IfRevision && found.Revision != uint64(step.N):
		return api.Errorf(api.Unmet, "the key %.80q is at revision %d, not %d", step.Key, found.Revision, step.N)
	}
	return nil
}

// dropMeta leaves out of a read what its client has not asked for.
func dropMeta(read *api.Read) {
	read.Meta = api.Meta{}
	for i := range read.Pairs {
		read.Pairs[i].Meta = api.Meta{}
	}
}
