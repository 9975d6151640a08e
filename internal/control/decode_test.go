package control

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

func TestUnknownFieldIsRefusedByName(t *testing.T) {
	server, dial := serveForTest(t)
	server.Handle(api.OpTxn, Anyone, Blocking(func(context.Context, api.TxnRequest) (any, error) { return nil, nil }))
	w := dial()
	for field, line := range map[string]string{
		"arg":    `{"id":7,"op":"txn","arg":{}}`,
		"fence":  `{"id":7,"op":"txn","args":{"fence":[{"name":"x","token":1}]}}`,
		"tokn":   `{"id":7,"op":"txn","args":{"fences":[{"name":"x","tokn":1}]}}`,
		"val":    `{"id":7,"op":"txn","args":{"steps":[{"op":"put","key":"k","val":"7"}]}}`,
		"gzip":   `{"id":7,"op":"txn","args":{"steps":[{"op":"put","key":"k","value":{"base64":"","gzip":true}}]}}`,
		"within": `{"id":7,"op":"hang","args":{"within":1}}`,
	} {
		response := w.send(line).receive()
		require.EqualValues(t, 7, response.ID, line)
		require.ErrorIs(t, response.Error, api.Invalid, line)
		require.ErrorContains(t, response.Error, `unknown field "`+field+`"`)
	}
	require.Nil(t, w.send(`{"id":7,"op":"txn","args":{"end":"commit"}}`).receive().Error, "the connection stays open")
}

func TestLineThatCannotBeAnsweredEndsTheConnection(t *testing.T) {
	_, dial := serveForTest(t)
	for _, line := range []string{
		`{"id":1,"op":"cancel","force":true}`,
		`{"id":1,"op":"cancel","args":{"force":true}}`,
		`{"id":1,"op":"double","args":1} {"id":2}`,
	} {
		response := dial().send(line).receive()
		require.Zero(t, response.ID, line)
		require.ErrorIs(t, response.Error, api.Invalid, line)
	}
}

func TestRepeatedFieldIsRefusedByName(t *testing.T) {
	server, dial := serveForTest(t)
	server.Handle(api.OpTxn, Anyone, Blocking(func(context.Context, api.TxnRequest) (any, error) { return nil, nil }))
	w := dial()
	for field, line := range map[string]string{
		"ARGS": `{"id":7,"op":"txn","args":{"end":"abort"},"ARGS":{}}`,
		"args": `{"id":7,"op":"txn","args":null,"args":{}}`,
		"op":   `{"id":7,"op":"hang","op":"txn"}`,
		"end":  `{"id":7,"op":"txn","args":{"end":"abort","end":"commit"}}`,
	} {
		response := w.send(line).receive()
		require.EqualValues(t, 7, response.ID, line)
		require.ErrorContains(t, response.Error, `the field "`+field+`" is given twice`)
	}
}
