package client

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/sys/wirejson"
)

// A backup is lines of JSON: backupHeader, each api.BackupPart, and a SHA-256 of all those lines.
const backupHeader = `{"format":"ntpd-lite backup","version":1}`

// restoreWindow is how many parts of a backup are sent ahead of their answers, so that reading,
// replicating and syncing overlap.
const restoreWindow = 4

// encodedPart is an api.BackupPart whose pairs stay encoded. Only the daemon needs their content.
type encodedPart struct {
	Head  *api.BackupHead `json:"head,omitempty"`
	Store string          `json:"store,omitempty"`
	Pairs []wirejson.Raw  `json:"pairs,omitempty"`
}

type backupLine struct {
	encodedPart
	Format string `json:"format,omitempty"`
	Sum    string `json:"sha256,omitempty"`
}

// BackupSummary says what a backup holds.
type BackupSummary struct {
	Stores []string `json:"stores"`
	// Keys includes those that hold the state of workflows.
	Keys int `json:"keys"`
	// Warning is set if the backup was made from damaged state.
	Warning string `json:"warning,omitempty"`
}

func (s *BackupSummary) count(part encodedPart) {
	s.Keys += len(part.Pairs)
	if part.Head != nil {
		s.Stores = part.Head.Stores
		s.Warning = part.Head.Warning
	}
}

// Backup writes every store of the mesh, as of one instant, or fails. Transactions go on meanwhile.
func (c *Client) Backup(ctx context.Context, w io.Writer) (BackupSummary, error) {
	return c.BackupOf(ctx, w, api.BackupArgs{})
}

// BackupOf is Backup of chosen stores, or of the node's own copies.
func (c *Client) BackupOf(ctx context.Context, w io.Writer, what api.BackupArgs) (summary BackupSummary, err error) {
	parts := stream[encodedPart](ctx, c, api.OpBackup, nil)
	if what.Stale || len(what.Stores) > 0 {
		parts = stream[encodedPart](ctx, c, api.OpBackupOf, what)
	}
	sum := sha256.New()
	out := io.MultiWriter(w, sum)
	if _, err := io.WriteString(out, backupHeader+"\n"); err != nil {
		return summary, err
	}
	for part, err := range parts {
		if err == nil {
			err = writeLine(out, part)
		}
		if err != nil {
			return summary, err
		}
		summary.count(part)
	}
	return summary, writeLine(w, backupLine{Sum: hex.EncodeToString(sum.Sum(nil))})
}

func writeLine(w io.Writer, value any) error {
	text, err := wirejson.Marshal(value)
	if err != nil {
		return err
	}
	_, err = w.Write(append(text, '\n'))
	return err
}

// Restore replaces the content of the backup's stores, all or nothing. With
// newMesh, this node first becomes the only voter of a new mesh, for when most
// voters are gone for good. A damaged backup is refused before anything is done.
// It needs root or the daemon's user. After an *UnknownError, restore again.
func (c *Client) Restore(ctx context.Context, backup io.ReadSeeker, newMesh bool) (summary BackupSummary, err error) {
	// The daemon founds a new mesh before it sees any pair, so in that case they are checked here first.
	if err := readBackup(backup, newMesh, func(encodedPart) error { return nil }); err != nil {
		return summary, err
	}
	parts := pipeline{client: c, window: restoreWindow}
	defer parts.abandon()
	err = readBackup(backup, false, func(part encodedPart) error {
		summary.count(part)
		if part.Head != nil {
			return c.do(ctx, api.OpRestore, api.RestoreArgs{BackupPart: api.BackupPart{Head: part.Head}, NewMesh: newMesh})
		}
		return parts.send(ctx, api.OpRestore, part)
	})
	if err != nil {
		return summary, err
	}
	if err := parts.await(ctx, 0); err != nil {
		return summary, err
	}
	_, err = c.exchange(ctx, api.OpRestore, api.RestoreArgs{Commit: true}, true, "")
	return summary, err
}

// readBackup reads a backup from its start. With checkPairs, it also decodes every pair.
func readBackup(backup io.ReadSeeker, checkPairs bool, take func(encodedPart) error) error {
	if _, err := backup.Seek(0, io.SeekStart); err != nil {
		return err
	}
	lines := bufio.NewScanner(backup)
	sum := sha256.New()
	lines.Buffer(nil, api.MaxLine)
	for number := 1; lines.Scan(); number++ {
		var line backupLine
		err := wirejson.Unmarshal(lines.Bytes(), &line)
		if err == nil && checkPairs && len(line.Pairs) > 0 {
			err = wirejson.UnmarshalStrictly(lines.Bytes(), new(api.BackupPart))
		}
		switch {
		case number == 1 && lines.Text() == backupHeader:
		case number == 1 && line.Format == "ntpd-lite backup":
			return api.Errorf(api.Invalid, "the backup is from a newer release of ntpd-lite")
		case number == 1:
			return api.Errorf(api.Invalid, "this is not a backup of ntpd-lite")
		case err != nil || (number == 2) != (line.Head != nil):
			return api.Errorf(api.Invalid, "the backup is damaged at line %d", number)
		case line.Sum == "":
			if err := take(line.encodedPart); err != nil {
				return err
			}
		case line.Sum != hex.EncodeToString(sum.Sum(nil)):
			return api.Errorf(api.Invalid, "the backup is damaged: its checksum is wrong")
		case lines.Scan() && len(lines.Bytes()) > 0:
			return api.Errorf(api.Invalid, "the backup goes on after its end, at line %d", number+1)
		default:
			return nil
		}
		sum.Write(lines.Bytes())
		sum.Write([]byte{'\n'})
	}
	if err := lines.Err(); err != nil {
		return api.Errorf(api.Invalid, "cannot read the backup: %v", err)
	}
	return api.Errorf(api.Invalid, "the backup is incomplete")
}
