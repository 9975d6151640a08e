package wirejson_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/sys/wirejson"
)

func TestFieldThatIsGivenTwiceIsRefused(t *testing.T) {
	for _, text := range []string{
		`{"fences":[{"name":"x","token":1}],"Fences":[]}`,
		`{"fences":[{"name":"x","token":1}],"steps":[],"fences":null}`,
		`{"fences":[],"f\u0065nces":[]}`,
		`{"steps":[{"op":"get","key":"a\\"},{"op":"get","key":"\":{","KEY" : "b"}]}`,
	} {
		require.ErrorContains(t, wirejson.UnmarshalStrictly([]byte(text), new(api.TxnRequest)), "is given twice", text)
	}
}

func TestNamesMayRepeatInOtherObjectsAndDifferInCaseInAMap(t *testing.T) {
	require.NoError(t, wirejson.UnmarshalStrictly([]byte(`{"steps":[{"op":"get","key":"key"},{"op":"get","key":"\"key\":"}]}`), new(api.TxnRequest)))
	var many strings.Builder
	for i := range 100 {
		fmt.Fprintf(&many, `"n%d":"","N%[1]d":"",`, i)
	}
	var target struct {
		With map[string]string `json:"with"`
	}
	require.NoError(t, wirejson.UnmarshalStrictly([]byte(`{"with":{`+many.String()+`"with":""}}`), &target))
	require.Len(t, target.With, 201)
}

func TestErrorsNameThePlace(t *testing.T) {
	for text, want := range map[string]string{
		`{"steps":[{"op":"get","key":7}]}`: `at "/steps/0/key": found a number, where a string belongs`,
		`{"steps":[{"kye":"a"}]}`:          `unknown field "kye"`,
		`{"steps":[`:                       `at "/steps": unexpected EOF`,
	} {
		require.EqualError(t, wirejson.UnmarshalStrictly([]byte(text), new(api.TxnRequest)), want)
	}
}

func TestErrorsSpeakOfJSONAndNotOfGo(t *testing.T) {
	var target struct {
		ID    uint64   `json:"id,string"`
		Count int      `json:"count"`
		Wait  bool     `json:"wait"`
		Keys  []string `json:"keys"`
		Data  []byte   `json:"data"`
	}
	for text, want := range map[string]string{
		`[]`:             `found a list, where an object belongs`,
		`{"id":5}`:       `at "/id": found a number, where a number in quotes belongs`,
		`{"count":"5"}`:  `at "/count": found a string, where a number belongs`,
		`{"count":1.5}`:  `at "/count": 1.5 is not a whole number that this field can hold`,
		`{"wait":"yes"}`: `at "/wait": found a string, where true or false belongs`,
		`{"data":1}`:     `at "/data": found a number, where a string belongs`,
		`{"keys":"a"}`:   `at "/keys": found a string, where a list belongs`,
	} {
		require.EqualError(t, wirejson.UnmarshalStrictly([]byte(text), &target), want)
	}
}

// The released programs use encoding/json, so both must read and write the same.
func FuzzAgreesWithTheStandardPackage(f *testing.F) {
	f.Add([]byte(`{"Steps":[{"op":"put","key":"<a>","value":{"base64":"/w=="},"ttl":1.5}],"end":"commit","fences":null}`))
	f.Add([]byte(`{"changes":[{"stamp":1,"key":"\ud800","old":null,"new":""}],"store_id":"7"}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		agree[api.TxnRequest](t, text)
		agree[api.Update](t, text)
		agree[api.Status](t, text)
	})
}

func agree[Message any](t *testing.T, text []byte) {
	var ours, standard Message
	err := wirejson.Unmarshal(text, &ours)
	require.Equal(t, json.Unmarshal(text, &standard) == nil, err == nil, "%v", err)
	if err != nil {
		return
	}
	require.Equal(t, standard, ours)
	want, err := json.Marshal(standard)
	require.NoError(t, err)
	got, err := wirejson.Marshal(ours)
	require.NoError(t, err)
	require.JSONEq(t, string(want), string(got))
}
