package api

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Package json passes over a value of a megabyte half a dozen times on its way from a client to a
// store. So the messages that carry keys and values are also written and read by hand, in their
// usual spelling: that of json.Marshal, with the fields in order and no spaces. Any other
// spelling, and every error, is left to package json.

// usualReader reads JSON in its usual spelling. After a failure, its results mean nothing.
type usualReader struct {
	rest   []byte
	failed bool
	// opened is true between an opening brace and the object's first member.
	opened bool
}

// done reports whether the whole text has been read.
func (r *usualReader) done() bool { return !r.failed && len(r.rest) == 0 }

func (r *usualReader) fail() {
	r.failed = true
	r.rest = nil
}

// skip passes over the given text, if that is next.
func (r *usualReader) skip(text string) bool {
	if len(r.rest) < len(text) || string(r.rest[:len(text)]) != text {
		return false
	}
	r.rest = r.rest[len(text):]
	return true
}

func (r *usualReader) expect(text string) {
	if !r.skip(text) {
		r.fail()
	}
}

func (r *usualReader) open() {
	r.expect("{")
	r.opened = true
}

func (r *usualReader) close() {
	r.expect("}")
	r.opened = false
}

// has passes over the name of a member, if that member is next.
func (r *usualReader) has(name string) bool {
	before := r.rest
	if (r.opened || r.skip(",")) && r.skip(`"`) && r.skip(name) && r.skip(`":`) {
		r.opened = false
		return true
	}
	r.rest = before
	return false
}

// readList reads an array that is not empty.
func readList[T any](r *usualReader, read func(*T, *usualReader)) (list []T) {
	r.expect("[")
	for more := true; more; more = r.skip(",") {
		list = append(list, *new(T))
		read(&list[len(list)-1], r)
	}
	r.expect("]")
	return list
}

// flag reads a member that is left out unless it is true.
func (r *usualReader) flag(name string) bool {
	if !r.has(name) {
		return false
	}
	r.expect("true")
	return true
}

// number returns the text of a number that has no exponent.
func (r *usualReader) number() []byte {
	start := r.rest
	digits := func() (count int) {
		for count < len(r.rest) && '0' <= r.rest[count] && r.rest[count] <= '9' {
			count++
		}
		r.rest = r.rest[count:]
		return count
	}
	r.skip("-")
	if !r.skip("0") && digits() == 0 || r.skip(".") && digits() == 0 {
		r.fail()
	}
	return start[:len(start)-len(r.rest)]
}

func (r *usualReader) check(err error) {
	if err != nil {
		r.fail()
	}
}

func (r *usualReader) unsigned() uint64 {
	n, err := strconv.ParseUint(string(r.number()), 10, 64)
	r.check(err)
	return n
}

func (r *usualReader) signed() int64 {
	n, err := strconv.ParseInt(string(r.number()), 10, 64)
	r.check(err)
	return n
}

func (r *usualReader) duration() (d Duration) {
	r.check(d.UnmarshalJSON(r.number()))
	return d
}

// unescaped passes over the bytes of a string that stand for themselves, and returns them.
func (r *usualReader) unescaped() []byte {
	text := r.rest
	end := 0
	for end < len(text) && text[end] >= ' ' && text[end] != '"' && text[end] != '\\' {
		end++
	}
	r.rest = text[end:]
	return text[:end:end]
}

// quoted reads a string. Unless it had escapes, the result is shared with the input.
func (r *usualReader) quoted() (text []byte, shared bool) {
	r.expect(`"`)
	text = r.unescaped()
	shared = true
	for r.skip(`\`) {
		text = append(utf8.AppendRune(text, r.escape()), r.unescaped()...)
		shared = false
	}
	r.expect(`"`)
	if !utf8.Valid(text) {
		r.fail()
	}
	return text, shared
}

// escape reads what follows a backslash. Halves of surrogate pairs are not usual.
func (r *usualReader) escape() rune {
	const letters, meanings, hexDigits = `"\nrtbf`, "\"\\\n\r\t\b\f", 4
	if r.skip("u") && len(r.rest) >= hexDigits {
		code, err := strconv.ParseUint(string(r.rest[:hexDigits]), 16, 16)
		if err == nil && utf8.ValidRune(rune(code)) {
			r.rest = r.rest[hexDigits:]
			return rune(code)
		}
		r.fail()
	}
	if len(r.rest) > 0 {
		if i := strings.IndexByte(letters, r.rest[0]); i >= 0 {
			r.rest = r.rest[1:]
			return rune(meanings[i])
		}
	}
	r.fail()
	return utf8.RuneError
}

// optional reads a member that is a string, and returns "" if that member is not next.
func (r *usualReader) optional(name string) string {
	if !r.has(name) {
		return ""
	}
	text, _ := r.quoted()
	return string(text)
}

// value reads a Value that is not nil.
func (r *usualReader) value() Value {
	if !r.skip(binaryOpening) {
		text, shared := r.quoted()
		if shared {
			return bytes.Clone(text)
		}
		return text
	}
	encoded := r.unescaped()
	r.expect(binaryClosing)
	decoded, err := base64.StdEncoding.AppendDecode(Value{}, encoded)
	r.check(err)
	return decoded
}

// usualWriter writes what json.Marshal would.
type usualWriter struct{ text []byte }

func (w *usualWriter) raw(text string) { w.text = append(w.text, text...) }

// name begins a member of an object.
func (w *usualWriter) name(name string) {
	if w.text[len(w.text)-1] != '{' {
		w.raw(",")
	}
	w.raw(`"`)
	w.raw(name)
	w.raw(`":`)
}

func (w *usualWriter) quoted(text string) {
	if isPlain(text) {
		w.text = appendQuoted(w.text, text)
		return
	}
	encoded, _ := json.Marshal(text) // Text always encodes.
	w.text = append(w.text, encoded...)
}

// optional writes a member that is left out if it is empty.
func (w *usualWriter) optional(name, text string) {
	if text != "" {
		w.name(name)
		w.quoted(text)
	}
}

// flag writes a member that is left out unless it is true.
func (w *usualWriter) flag(name string, set bool) {
	if set {
		w.name(name)
		w.raw("true")
	}
}

// writeList writes a member that is left out if its array is empty.
func writeList[T any](w *usualWriter, name string, list []T, write func(*T, *usualWriter)) {
	if len(list) == 0 {
		return
	}
	w.name(name)
	separator := "["
	for i := range list {
		w.raw(separator)
		write(&list[i], w)
		separator = ","
	}
	w.raw("]")
}
