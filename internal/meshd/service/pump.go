package service

import (
	"cmp"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/budget"
	"github.com/ntpd-lite/ntpd-lite/coord/txn"
	"github.com/ntpd-lite/ntpd-lite/internal/control"
	"github.com/ntpd-lite/ntpd-lite/internal/sys/wirejson"
)

// streamCost is what a stream holds between its results: its state here and at
// the store's leader, and one short result.
const streamCost = 2<<10 + txn.ShortReply

// source yields results one at a time, as steps.
type source[Result any] interface {
	Next(func(result Result, last bool, err error))
	Close()
}

// sharer is a source whose results may go to several clients.
type sharer interface {
	// Shared returns the function that encodes the latest result for all of them, or nil.
	Shared() func() []byte
}

// pump streams results as fast as the client reads them. It encodes large ones outside the node.
func pump[Result any](m *Mesh, call *Call, from source[Result]) { pumpReserved(m, call, from, 0) }

// pumpPages is pump for a source that yields pages of a store, without ever waiting for long.
func pumpPages[Result any](m *Mesh, call *Call, from source[Result]) {
	pumpReserved(m, call, from, txn.PageCost)
}

// pumpReserved is pump, and reserves so many bytes before it asks for each result.
func pumpReserved[Result any](m *Mesh, call *Call, from source[Result], size int) {
	if err := call.Hold(streamCost, "another watch or scan"); err != nil {
		from.Close()
		call.Finish(nil, err)
		return
	}
	s := &stream[Result]{mesh: m, call: call, from: from, size: size, room: call.Conn.Account().Reserve(budget.Replies)}
	s.next()
	call.OnCancel(func() { m.step(call.Conn, 0, s.cancel) })
}

// stream is the state of a pump. Only steps use it.
type stream[Result any] struct {
	mesh *Mesh
	call *Call
	from source[Result]
	size int
	room *budget.Reservation
	// waiting says that there is no room for the next result yet.
	waiting bool
}

func (s *stream[Result]) next() {
	s.waiting = true
	if s.size == 0 || s.room.Wait(s.size, func() { s.mesh.post(s.call.Conn, s.fetch) }) {
		s.fetch()
	}
}

func (s *stream[Result]) fetch() {
	if s.waiting {
		s.waiting = false
		s.from.Next(s.pass)
	}
}

// cancel leaves it to the source to end a result that it has been asked for.
func (s *stream[Result]) cancel() {
	if s.waiting {
		s.waiting = false
		s.end(control.ErrCanceled)
	} else {
		s.from.Close()
	}
}

func (s *stream[Result]) end(err error) {
	s.from.Close()
	s.room.Release()
	s.call.Finish(nil, err)
}

func (s *stream[Result]) pass(result Result, last bool, err error) {
	if err != nil {
		s.end(err)
		return
	}
	var shared func() []byte
	if from, ok := s.from.(sharer); ok {
		shared = from.Shared()
	}
	// A short update is sent at once, since starting a goroutine would cost more than the write.
	if _, isUpdate := any(result).(api.Update); isUpdate && !isBulk(result) {
		s.write(result, shared, last)
	} else {
		go s.write(result, shared, last)
	}
}

// write encodes and sends a result. It blocks only for one that is bulk.
func (s *stream[Result]) write(result Result, shared func() []byte, last bool) {
	conn := s.call.Conn
	if update, ok := any(&result).(*api.Update); ok && conn.Rights() != nil {
		visible, filtered := visibleUpdate(conn.Rights(), *update)
		if filtered {
			*update = visible
			shared = nil
		}
	}
	var encoded []byte
	var err error
	encode := func() { encoded, err = wirejson.Marshal(result) }
	switch {
	case shared != nil:
		encoded = shared()
	case isBulk(result):
		control.InTurn(encode)
	default:
		encode()
	}
	proceed := func() {
		if err != nil || last || conn.Broken() {
			s.mesh.step(conn, 0, func() { s.end(cmp.Or[error](err, control.ErrCanceled)) })
		} else {
			s.mesh.step(conn, 0, s.next)
		}
	}
	response := control.Encoded{Result: encoded, Shared: shared != nil, Last: last}
	s.room.Release() // From here on the outbox accounts for the result.
	if err != nil || s.call.SendEncoded(response, proceed) {
		proceed()
	}
}

// isBulk reports whether a result is a large page of a store.
func isBulk(result any) bool {
	switch page := result.(type) {
	case api.Update:
		return txn.UpdateSize(page) > control.BulkSize
	case api.BackupPart:
		return true
	}
	return false
}
