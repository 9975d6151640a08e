package client

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

func readParts(backup []byte) (parts []encodedPart, err error) {
	err = readBackup(bytes.NewReader(backup), true, func(part encodedPart) error {
		parts = append(parts, part)
		return nil
	})
	return parts, err
}

// FuzzBackup gives any lines the right checksum, and then changes one byte of the file.
func FuzzBackup(f *testing.F) {
	const head = `{"head":{"epoch":3,"stores":["main"],"mesh":"7"}}` + "\n"
	f.Add(head, uint(0), byte(1))
	f.Add(head+`{"store":"main","pairs":[{"key":"k","value":"v","revision":2,"ttl":1.5},{"key":"b","value":{"base64":"/w=="}}]}`+"\n", uint(120), byte(4))
	f.Fuzz(func(t *testing.T, lines string, place uint, flipped byte) {
		content := backupHeader + "\n" + lines
		backup := fmt.Appendf(nil, "%s{\"sha256\":\"%x\"}\n", content, sha256.Sum256([]byte(content)))
		parts, err := readParts(backup)
		if err != nil {
			require.ErrorIs(t, err, api.Invalid)
			return
		}
		require.NotNil(t, parts[0].Head)
		if strings.Contains(lines, "sha256") {
			return // The backup may end among the lines.
		}
		_, err = readParts(backup[:place%uint(len(backup)-1)])
		require.ErrorIs(t, err, api.Invalid, "a backup that was cut short")
		backup[place%uint(len(backup))] ^= flipped
		if again, err := readParts(backup); err == nil {
			require.Equal(t, parts, again, "a damaged backup")
		}
	})
}
