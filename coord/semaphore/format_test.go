package semaphore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

func FuzzStoredSlot(f *testing.F) {
	f.Add(holders{{Node: "a", User: "root", Limit: 2, Since: 1e9}, {Node: "b", Limit: 3}}.encode())
	f.Fuzz(func(t *testing.T, stored []byte) {
		h, err := decodeHolders("s", stored)
		if err != nil {
			require.ErrorIs(t, err, api.Failed)
			return
		}
		again, err := decodeHolders("s", h.encode())
		require.NoError(t, err)
		require.Equal(t, h.public("s"), again.public("s"))
	})
}
