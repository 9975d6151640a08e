package api

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// Making messages by reflection shows any field that is added to a type but not to its reader or writer.
func TestRequestsAreWrittenAndReadAsPackageJSONDoesIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		request := rapid.Make[TxnRequest]().Draw(t, "request")
		for i := range request.Steps {
			if rapid.Bool().Draw(t, "text") {
				request.Steps[i].Value = Value(rapid.String().Draw(t, "value"))
			}
		}
		text, err := json.Marshal(request)
		require.NoError(t, err)
		require.Equal(t, string(text), string(request.AppendJSON(nil)))
		require.True(t, requireUsualAgrees[TxnRequest](t, text), "%s", text)
	})
}

func TestPartsOfABackupAreReadAsPackageJSONDoesIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		part := rapid.Make[BackupPart]().Draw(t, "part")
		text, err := json.Marshal(part)
		require.NoError(t, err)
		require.Equal(t, part.Head == nil, requireUsualAgrees[BackupPart](t, text), "%s", text)
	})
}

// requireUsualAgrees reports whether DecodeUsual takes a text. If so, a strict decoder must give the same.
func requireUsualAgrees[T any](t require.TestingT, text []byte) bool {
	var quick, strict T
	input := bytes.Clone(text)
	if !any(&quick).(UsualDecoder).DecodeUsual(input) {
		require.Zero(t, quick)
		return false
	}
	require.Equal(t, text, input)
	clear(input) // The message must not share the input's memory.
	require.True(t, json.Valid(text))
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(&strict))
	require.True(t, reflect.DeepEqual(strict, quick), "%#v\n%#v", strict, quick)
	return true
}

func FuzzDecodeUsual(f *testing.F) {
	for _, seed := range []string{
		`{"txn":"a","parent":"b","retry":"c","fences":[{"name":"x","token":7}],"end":"commit","receipt":true}`,
		`{"steps":[{"op":"put","store":"s","key":"k","value":"","n":-1,"ttl":0.5,"meta":true,"after":"j","exclusive":true},{}]}`,
		`{"store":"main","pairs":[{"key":"\u0000k","value":{"base64":"/w=="},"revision":3,"create_revision":2,"version":1,"ttl":1,"owner":"n"}]}`,
		`{"steps":[{"n":01}]}`, `{"steps":[{"ttl":1.}]}`, `{"steps":[{"key":"a","key":"b"}]}`, `{"steps":[{},]}`, `{,"end":"x"}`, `{}{}`,
		`{"end":"é\n\"\\\u00e9"}`, `{"end":"\ud83d\ude00"}`, `{"end":"\u+123"}`, "{\"end\":\"\xff\"}", "{\"end\":\"\t\"}", `"a\/\t\u2028"`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		requireUsualAgrees[TxnRequest](t, text)
		requireUsualAgrees[BackupPart](t, text)
		// Value's own decoder also takes the quick way, so it is compared with a plain string.
		var value Value
		var plain string
		if bytes.HasPrefix(text, []byte(`"`)) && json.Unmarshal(text, &plain) == nil {
			require.NoError(t, json.Unmarshal(text, &value))
			require.Equal(t, plain, string(value))
		}
	})
}
