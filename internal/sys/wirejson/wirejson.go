// Package wirejson is the JSON of the local socket and of backups. It spells everything as
// encoding/json does, but runs on that package's second version, which reads a text in one
// pass and can refuse a repeated name.
package wirejson

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

var (
	// The first version's errors would need a pass of their own over the text.
	lenient = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false))
	known   = json.JoinOptions(lenient, json.RejectUnknownMembers(true))
	strict  = json.JoinOptions(known, jsontext.AllowDuplicateNames(false))
)

// Raw is a value that stays encoded.
type Raw = jsontext.Value

// Marshal encodes a value.
func Marshal(value any) ([]byte, error) { return json.Marshal(value, lenient) }

// Unmarshal decodes a text, and ignores the fields that the target lacks.
func Unmarshal(text []byte, target any) error { return explain(json.Unmarshal(text, target, lenient)) }

// UnmarshalStrictly refuses unknown and repeated fields at any depth. Ignoring such a field
// could drop a condition from a write.
func UnmarshalStrictly(text []byte, target any) error {
	return explain(json.Unmarshal(text, target, strict))
}

// UnmarshalEnvelope refuses unknown fields, but repeated ones only where the target has a Once.
// It suits a text whose content is checked later.
func UnmarshalEnvelope(text []byte, target any) error {
	return explain(json.Unmarshal(text, target, known))
}

// Once is a field that may not be given twice.
type Once[T any] struct {
	Value T
	given bool
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (o *Once[T]) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if o.given {
		return jsontext.ErrDuplicateName
	}
	o.given = true
	return json.UnmarshalDecode(decoder, &o.Value)
}
