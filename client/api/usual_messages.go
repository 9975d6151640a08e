package api

import (
	"encoding/json"
	"strconv"
)

// UsualDecoder is a message that can be decoded faster than package json does it.
type UsualDecoder interface {
	// DecodeUsual sets the message from a text that is spelled as json.Marshal spells it. For any
	// other text it may return false, and has then changed nothing.
	DecodeUsual(text []byte) bool
}

func decodeUsual[T any](message *T, text []byte, read func(*T, *usualReader)) bool {
	var decoded T
	r := &usualReader{rest: text}
	read(&decoded, r)
	if r.done() {
		*message = decoded
	}
	return r.done()
}

// Unmarshal is json.Unmarshal into an empty message, but quicker for a UsualDecoder.
func Unmarshal(text []byte, message any) error {
	if usual, ok := message.(UsualDecoder); ok && usual.DecodeUsual(text) {
		return nil
	}
	return json.Unmarshal(text, message)
}

// DecodeUsual implements UsualDecoder.
func (t *TxnRequest) DecodeUsual(text []byte) bool { return decodeUsual(t, text, (*TxnRequest).read) }

func (t *TxnRequest) read(r *usualReader) {
	r.open()
	t.Txn = Handle(r.optional("txn"))
	t.Parent = Handle(r.optional("parent"))
	t.Retry = Handle(r.optional("retry"))
	if r.has("fences") {
		t.Fences = readList(r, (*Fence).read)
	}
	if r.has("steps") {
		t.Steps = readList(r, (*Step).read)
	}
	t.End = End(r.optional("end"))
	t.Receipt = r.flag("receipt")
	r.close()
}

// AppendJSON appends what json.Marshal gives.
func (t *TxnRequest) AppendJSON(text []byte) []byte {
	w := &usualWriter{text}
	w.raw("{")
	w.optional("txn", string(t.Txn))
	w.optional("parent", string(t.Parent))
	w.optional("retry", string(t.Retry))
	writeList(w, "fences", t.Fences, (*Fence).write)
	writeList(w, "steps", t.Steps, (*Step).write)
	w.optional("end", string(t.End))
	w.flag("receipt", t.Receipt)
	w.raw("}")
	return w.text
}

func (f *Fence) read(r *usualReader) {
	r.open()
	f.Name = r.optional("name")
	if r.has("token") {
		f.Token = Token(r.unsigned())
	}
	r.close()
}

func (f *Fence) write(w *usualWriter) {
	w.raw(`{"name":`)
	w.quoted(f.Name)
	w.name("token")
	w.text = strconv.AppendUint(w.text, uint64(f.Token), 10)
	w.raw("}")
}

func (s *Step) read(r *usualReader) {
	r.open()
	s.Op = StepOp(r.optional("op"))
	s.Store = r.optional("store")
	s.Key = r.optional("key")
	if r.has("value") {
		s.Value = r.value()
	}
	if r.has("n") {
		s.N = r.signed()
	}
	if r.has("ttl") {
		s.TTL = r.duration()
	}
	s.Meta = r.flag("meta")
	s.After = r.optional("after")
	s.Exclusive = r.flag("exclusive")
	r.close()
}

func (s *Step) write(w *usualWriter) {
	w.raw(`{"op":`)
	w.quoted(string(s.Op))
	w.optional("store", s.Store)
	w.name("key")
	w.quoted(s.Key)
	if len(s.Value) > 0 {
		w.name("value")
		w.text = s.Value.appendJSON(w.text)
	}
	if s.N != 0 {
		w.name("n")
		w.text = strconv.AppendInt(w.text, s.N, 10)
	}
	if s.TTL != 0 {
		w.name("ttl")
		w.text = s.TTL.appendJSON(w.text)
	}
	w.flag("meta", s.Meta)
	w.optional("after", s.After)
	w.flag("exclusive", s.Exclusive)
	w.raw("}")
}

// DecodeUsual implements UsualDecoder, for the parts that follow the head.
func (p *BackupPart) DecodeUsual(text []byte) bool { return decodeUsual(p, text, (*BackupPart).read) }

func (p *BackupPart) read(r *usualReader) {
	r.open()
	p.Store = r.optional("store")
	if r.has("pairs") {
		p.Pairs = readList(r, (*Pair).read)
	}
	r.close()
}

func (p *Pair) read(r *usualReader) {
	r.open()
	p.Key = r.optional("key")
	if r.has("value") && !r.skip("null") {
		p.Value = r.value()
	}
	if r.has("revision") {
		p.Revision = r.unsigned()
	}
	if r.has("create_revision") {
		p.Created = r.unsigned()
	}
	if r.has("version") {
		p.Version = r.unsigned()
	}
	if r.has("ttl") {
		p.TTL = r.duration()
	}
	p.Owner = r.optional("owner")
	r.close()
}
