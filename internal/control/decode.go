package control

import (
	"encoding/json"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/sys/wirejson"
)

// Refusable is implemented by the arguments of an operation whose handler may have to run even if they are
// invalid. For example, an invalid request must abort the transaction that it names.
type Refusable interface {
	// Refuse is given the invalid JSON and the error. If it returns true, the handler runs, and must
	// finish the call with that error.
	Refuse(text []byte, refusal error) bool
}

// decodeRequest leaves the arguments unchecked, since a Refusable must get to see wrong ones.
func decodeRequest(line []byte) (api.Request, error) {
	var envelope struct {
		ID   wirejson.Once[uint64]          `json:"id"`
		Op   wirejson.Once[api.Op]          `json:"op"`
		Args wirejson.Once[json.RawMessage] `json:"args"`
	}
	err := wirejson.UnmarshalEnvelope(line, &envelope)
	return api.Request{ID: envelope.ID.Value, Op: envelope.Op.Value, Args: envelope.Args.Value}, err
}

// parseRequest decodes a request line. For an invalid line it returns an error. If answerable is true,
// that error can be sent as the response to the request's id. Otherwise the connection must be closed.
func parseRequest(line []byte) (request api.Request, refusal *api.Error, answerable bool) {
	request, err := decodeRequest(line)
	if err == nil && request.Op == api.OpCancel && len(request.Args) > 0 {
		err = wirejson.UnmarshalStrictly(request.Args, new(struct{}))
	}
	if err == nil {
		return request, nil, true
	}
	// A cancellation cannot be answered, because its id is that of another request.
	if wirejson.Unmarshal(line, &request) != nil || request.Op == api.OpCancel {
		return request, api.Errorf(api.Invalid, "not a request: %.200v", err), false
	}
	return request, api.Errorf(api.Invalid, "wrong request: %.200v", err), true
}
