package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

// Refusable is implemented by the arguments of an operation whose handler may have to run even if they are
// invalid. For example, an invalid request must abort the transaction that it names.
type Refusable interface {
	// Refuse is given the invalid JSON and the error. If it returns true, the handler runs, and must
	// finish the call with that error.
	Refuse(text []byte, refusal error) bool
}

// strictDecoder is a JSON decoder that rejects unknown fields, and that can be reused for many inputs.
type strictDecoder struct {
	text    bytes.Reader
	decoder *json.Decoder
}

// strictDecoders pools the decoders, because a new one allocates more than the rest of a short request
// does.
var strictDecoders = sync.Pool{New: func() any {
	d := &strictDecoder{}
	d.decoder = json.NewDecoder(&d.text)
	d.decoder.DisallowUnknownFields()
	return d
}}

// decodeStrictly is like json.Unmarshal, but rejects unknown and repeated fields at any depth. Ignoring
// such a field could drop a condition from a write.
func decodeStrictly(text []byte, target any) error {
	text = bytes.Trim(text, " \t\r\n")
	d := strictDecoders.Get().(*strictDecoder)
	d.text.Reset(text)
	before := d.decoder.InputOffset()
	if err := d.decoder.Decode(target); err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
	if d.decoder.InputOffset()-before != int64(len(text)) {
		return errors.New("text follows the JSON value")
	}
	// A decoder can be reused only if it has consumed all its input. One with a large buffer is dropped to
	// free that memory.
	if len(text) <= shortLine {
		d.text.Reset(nil)
		strictDecoders.Put(d)
	}
	return checkRepeatedFields(text, reflect.TypeOf(target))
}

// parseUsualRequest reads a request that is spelled as the Go client spells it, with one pass over
// its arguments and no reflection. It returns false for any other text.
func parseUsualRequest(line []byte) (request api.Request, ok bool) {
	rest, opened := bytes.CutPrefix(line, []byte(`{"id":`))
	rest, closed := bytes.CutSuffix(rest, []byte("}\n"))
	digits, rest, _ := bytes.Cut(rest, []byte(`,"op":"`))
	op, rest, quoted := bytes.Cut(rest, []byte(`"`))
	if !opened || !closed || !quoted || bytes.HasPrefix(digits, []byte("0")) || bytes.ContainsFunc(op, needsDecoding) {
		return api.Request{}, false
	}
	id, err := strconv.ParseUint(string(digits), 10, 64)
	if err != nil {
		return api.Request{}, false
	}
	if len(rest) == 0 {
		return api.Request{ID: id, Op: api.Op(op)}, true
	}
	args, named := bytes.CutPrefix(rest, []byte(`,"args":`))
	isObject := bytes.HasPrefix(args, []byte("{")) && bytes.HasSuffix(args, []byte("}"))
	if !named || !isObject || !json.Valid(args) {
		return api.Request{}, false
	}
	return api.Request{ID: id, Op: api.Op(op), Args: bytes.Clone(args)}, true
}

// needsDecoding reports whether a character in a JSON string may stand for another, or be invalid.
func needsDecoding(r rune) bool { return r < ' ' || r > '~' || r == '\\' }

// parseRequest decodes a request line. For an invalid line it returns an error. If answerable is true,
// that error can be sent as the response to the request's id. Otherwise the connection must be closed.
func parseRequest(line []byte) (request api.Request, refusal *api.Error, answerable bool) {
	var err error
	request, usual := parseUsualRequest(line)
	if !usual {
		err = decodeStrictly(line, &request)
	}
	if err == nil && request.Op == api.OpCancel && len(request.Args) > 0 {
		err = decodeStrictly(request.Args, new(struct{}))
	}
	if err == nil {
		return request, nil, true
	}
	// A cancellation cannot be answered, because its id is that of another request.
	if json.Unmarshal(line, &request) != nil || request.Op == api.OpCancel {
		return request, api.Errorf(api.Invalid, "not a request: %.200v", err), false
	}
	return request, api.Errorf(api.Invalid, "wrong request: %.200v", err), true
}
