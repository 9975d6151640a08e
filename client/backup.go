package client

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

// A backup is lines of JSON: backupHeader, each api.BackupPart, and a SHA-256 of all those lines.
const backupHeader = `{"format":"ntpd-lite backup","version":1}`

type backupLine struct {
	api.BackupPart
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

func (s *BackupSummary) count(part api.BackupPart) {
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
	parts := stream[api.BackupPart](ctx, c, api.OpBackup, nil)
	if what.Stale || len(what.Stores) > 0 {
		parts = stream[api.BackupPart](ctx, c, api.OpBackupOf, what)
	}
	sum := sha256.New()
	out := io.MultiWriter(w, sum)
	if _, err := io.WriteString(out, backupHeader+"\n"); err != nil {
		return summary, err
	}
	lines := json.NewEncoder(out)
	for part, err := range parts {
		if err == nil {
			err = lines.Encode(part)
		}
		if err != nil {
			return summary, err
		}
		summary.count(part)
	}
	return summary, lines.Encode(backupLine{Sum: hex.EncodeToString(sum.Sum(nil))})
}

// Restore replaces the content of the backup's stores, all or nothing. With
// newMesh, this node first becomes the only voter of a new mesh, for when most
// voters are gone for good. The whole backup is checked before anything is done.
// It needs root or the daemon's user. After an *UnknownError, restore again.
func (c *Client) Restore(ctx context.Context, backup io.ReadSeeker, newMesh bool) (summary BackupSummary, err error) {
	if err := readBackup(backup, func(api.BackupPart) error { return nil }); err != nil {
		return summary, err
	}
	err = readBackup(backup, func(part api.BackupPart) error {
		summary.count(part)
		return c.do(ctx, api.OpRestore, api.RestoreArgs{BackupPart: part, NewMesh: newMesh && part.Head != nil})
	})
	if err != nil {
		return summary, err
	}
	_, err = c.exchange(ctx, api.OpRestore, api.RestoreArgs{Commit: true}, true, "")
	return summary, err
}

// readBackup reads a backup from its start.
func readBackup(backup io.ReadSeeker, take func(api.BackupPart) error) error {
	if _, err := backup.Seek(0, io.SeekStart); err != nil {
		return err
	}
	lines := bufio.NewScanner(backup)
	sum := sha256.New()
	lines.Buffer(nil, api.MaxLine)
	for number := 1; lines.Scan(); number++ {
		var line backupLine
		err := json.Unmarshal(lines.Bytes(), &line)
		switch {
		case number == 1 && lines.Text() == backupHeader:
		case number == 1 && line.Format == "ntpd-lite backup":
			return api.Errorf(api.Invalid, "the backup is from a newer release of ntpd-lite")
		case number == 1:
			return api.Errorf(api.Invalid, "this is not a backup of ntpd-lite")
		case err != nil || (number == 2) != (line.Head != nil):
			return api.Errorf(api.Invalid, "the backup is damaged at line %d", number)
		case line.Sum == "":
			if err := take(line.BackupPart); err != nil {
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
