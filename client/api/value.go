package api

import (
	"bytes"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/ntpd-lite/ntpd-lite/internal/sys/wirejson"
)

// MainStore is the store that every mesh has. An empty name means it.
const MainStore = "main"

// The limits on data. A request past one fails with Invalid.
const (
	// MaxKey is the longest key, in bytes.
	MaxKey = 1 << 10
	// MaxValue is the longest value, in bytes.
	MaxValue = 1 << 20
	// MaxTxnBytes bounds the keys that a transaction names plus the values that
	// it writes, nested transactions included.
	MaxTxnBytes = 4 << 20
	// MaxTxnSteps bounds its reads and writes.
	MaxTxnSteps = 20_000
	// MaxNesting is how deep transactions nest.
	MaxNesting = 32
	// MaxStore bounds a store's keys and values, with KeyOverhead added for each key.
	MaxStore    = 1 << 30
	KeyOverhead = 64
	// LifetimeOverhead is added to that for a key that expires or has an owner.
	LifetimeOverhead = 128
	// MaxDelPrefixSteps bounds a transaction's DelPrefix steps, and MaxDelPrefixKeys the keys
	// that they delete from one store.
	MaxDelPrefixSteps = 64
	MaxDelPrefixKeys  = 200_000
	// MaxTTL is the longest time after which a key can expire.
	MaxTTL = Duration(3650 * 24 * time.Hour)
)

// CheckKey says why this may not be a key.
func CheckKey(key string) error {
	if key == "" || len(key) > MaxKey || !utf8.ValidString(key) || strings.ContainsFunc(key, unicode.IsControl) {
		return Errorf(Invalid, "%.40q is not a key: use 1 to %d bytes of UTF-8, without control characters", key, MaxKey)
	}
	return nil
}

// Value is the bytes under a key. It is nil if there is no such key, and an
// empty value is not nil. In JSON it is null, a string if it is UTF-8, or else
// {"base64": "..."}.
type Value []byte

type binaryValue struct {
	Base64 []byte `json:"base64"`
}

// MarshalJSON implements json.Marshaler.
func (v Value) MarshalJSON() ([]byte, error) {
	switch {
	case v == nil:
		return []byte("null"), nil
	case isPlain(v):
		return append(append(append(make([]byte, 0, len(v)+2), '"'), v...), '"'), nil
	}
	// Escapes can take six bytes for one, which would not fit a line.
	if utf8.Valid(v) {
		if text, err := wirejson.Marshal(string(v)); len(text) <= 2*MaxValue {
			return text, err
		}
	}
	return wirejson.Marshal(binaryValue{v})
}

// UnmarshalJSON implements json.Unmarshaler.
func (v *Value) UnmarshalJSON(text []byte) error {
	switch {
	case string(text) == "null":
		*v = nil
	case text[0] == '"' && bytes.IndexByte(text, '\\') < 0 && utf8.Valid(text):
		*v = bytes.Clone(text[1 : len(text)-1])
	case text[0] == '"':
		var s string
		if err := wirejson.Unmarshal(text, &s); err != nil {
			return err
		}
		*v = append(Value{}, s...)
	default:
		var b binaryValue
		if err := wirejson.UnmarshalStrictly(text, &b); err != nil && text[0] == '{' {
			return Errorf(Invalid, `a value is a string or {"base64": "..."}: %v`, err)
		}
		if b.Base64 == nil {
			return Errorf(Invalid, `a value is a string or {"base64": "..."}, not %.40q`, text)
		}
		*v = b.Base64
	}
	return nil
}

// isPlain reports whether JSON spells text as it is.
func isPlain(text []byte) bool {
	for _, b := range text {
		if b < ' ' || b > '~' || b == '"' || b == '\\' || b == '<' || b == '>' || b == '&' {
			return false
		}
	}
	return true
}

// Pair is a key with its value.
type Pair struct {
	Key   string `json:"key"`
	Value Value  `json:"value"`
	Meta
}

// Revisions place a key in its store's history, as in etcd. A store starts at revision 1, and each
// commit that changes any of its keys adds one. All are 0 for a missing key, and until every
// node of the mesh has been upgraded from release 0.1.0.
type Revisions struct {
	// Revision is that of the key's last change.
	Revision uint64 `json:"revision,omitempty"`
	// Created is the revision at which the key was last created.
	Created uint64 `json:"create_revision,omitempty"`
	// Version counts the writes since then, the first included.
	Version uint64 `json:"version,omitempty"`
}

// Meta is what a store knows of a key beside its value.
type Meta struct {
	Revisions
	// TTL is the time that is left to a key that expires.
	TTL Duration `json:"ttl,omitempty"`
	// Owner is set for an owned key, and names the node of the client that owns it.
	Owner string `json:"owner,omitempty"`
}
