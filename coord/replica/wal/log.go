// Package wal keeps a write-ahead log, and the snapshots that let it be compacted.
//
// A batch costs one write and one sync, and after a crash it is there whole or
// not at all. Opening drops a torn last batch, needs no free space, and changes
// nothing. It reports any other damage: a wrong checksum, a log that is shorter
// than it is known to have been, or snapshots without their log. A full disk
// refuses a batch and may take a later one. A failed sync ends all writing, since
// a second try can report success for data that is lost.
//
// The disk is trusted to keep what it has synced, and not to spoil one sector
// while it writes another.
//
// Read sector.go for the encoding, then log.go for appending and recovery, and end.go
// for how a truncated log is detected. The other files can be read in any order.
package wal

import (
	"errors"
	"fmt"
	"strings"
)

const (
	segmentPrefix = "log-"
	// segmentHeader is the first batch of each segment, with the number of its format.
	segmentHeader = "ntpd-lite log, format %d"
	// newestFormat is the latest that this release reads. The formats differ in
	// what their batches may hold, which is up to the log's user.
	newestFormat = 2
	// preallocation is how far a segment is filled with zeros at a time. Overwriting
	// them changes no metadata, which spares each sync a journal commit.
	preallocation = 256 << 10
	// keptBuffer bounds the memory that a large batch, or the reserve, leaves behind.
	keptBuffer = 64 << 10
)

var (
	// ErrDamaged means that synced data has changed or gone.
	ErrDamaged = errors.New("damaged")
	// ErrFormat means that a file was written by another release.
	ErrFormat = errors.New("in a format that this release of ntpd-lite does not know")
	// ErrBroken means that a sync failed, and that the log must be opened again.
	ErrBroken = errors.New("the disk failed to sync, and nothing more is written until the daemon restarts")
)

// Log is a sequence of batches, in numbered segments. One goroutine uses it at a time.
type Log struct {
	dir     Dir
	format  int
	segment uint64 // the last, or 0 if there is none
	file    File   // nil until the last segment has its header
	batches uint32 // in the last segment
	end     int64  // of the last batch
	zeroed  int64  // of the zeros after it
	dirty   bool   // part of a batch may lie after end
	broken  error
	buf     []byte
	// extents describes the segments so far, and endFile keeps that on the disk.
	extents []extent
	endFile endFile
}

func segmentName(n uint64) string { return fmt.Sprintf("%s%016x", segmentPrefix, n) }

// segmentNumbers picks the segments from a directory's files.
func segmentNumbers(files []string) (numbers []uint64) {
	for _, file := range files {
		var n uint64
		if _, err := fmt.Sscanf(file, segmentPrefix+"%x", &n); err == nil && file == segmentName(n) {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// Open gives replay every batch in dir, oldest first, and returns the log.
func Open(dir Dir, replay func(batch []byte) error) (*Log, error) {
	// The last process may have died between a write and its sync.
	if err := dir.Sync(); err != nil {
		return nil, err
	}
	names, err := dir.List()
	if err != nil {
		return nil, err
	}
	l := &Log{dir: dir, format: 1, endFile: endFile{dir: dir}}
	for _, n := range segmentNumbers(names) {
		if err := l.load(n, replay); err != nil {
			_ = l.closeSegment() // All that was written to it has been synced.
			return nil, fmt.Errorf("%s: %w", dir.Path(segmentName(n)), err)
		}
		l.extents = append(l.extents, extent{Segment: n, Batches: l.batches})
	}
	if err := checkComplete(dir, names, l.extents); err != nil {
		_ = l.closeSegment() // All that was written to it has been synced.
		return nil, err
	}
	return l, nil
}

func (l *Log) load(segment uint64, replay func([]byte) error) error {
	file, err := l.dir.Open(segmentName(segment))
	if err != nil {
		return err
	}
	_ = l.closeSegment() // All that was written to it has been synced.
	l.segment = segment
	l.file = file
	l.batches = 0
	if err := errors.Join(file.Sync(), file.Uncache()); err != nil {
		return err
	}
	data, err := readAll(file)
	if err != nil {
		return err
	}
	batches, end, err := scan(data)
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	case len(batches) == 0:
		return l.closeSegment()
	}
	format, err := parseHeader(batches[0])
	if err != nil {
		return err
	}
	l.format = max(l.format, format)
	l.batches = uint32(len(batches))
	l.end = end
	l.dirty = true
	for _, batch := range batches[1:] {
		if err := replay(batch); err != nil {
			return err
		}
	}
	return nil
}

// Append adds a batch, which must not be empty, and returns once it is durable.
func (l *Log) Append(batch []byte) error {
	if l.file == nil {
		if err := l.Rotate(); err != nil {
			return err
		}
	}
	if err := l.truncateTornTail(); err != nil {
		return err
	}
	l.buf = appendSectors(l.buf[:0], l.batches, batch)
	end := l.end + int64(len(l.buf))
	// After a large batch, the next is likely to outgrow the zeros too.
	if end > l.zeroed && len(l.buf) < preallocation/2 {
		l.buf = append(l.buf, make([]byte, preallocation)...)
	}
	written, err := l.file.WriteAt(l.buf, l.end)
	if cap(l.buf) > keptBuffer {
		l.buf = nil
	}
	if err != nil {
		l.dirty = true
		return err
	}
	if err := l.noteSyncError(l.file.Sync()); err != nil {
		return err
	}
	l.zeroed = max(l.zeroed, l.end+int64(written))
	l.end = end
	l.batches++
	l.recordEnd()
	return nil
}

// recordEnd notes how far the log has been synced. A failure leaves the last
// record, which is still true, and so must not fail a batch that is durable.
func (l *Log) recordEnd() {
	if last := len(l.extents) - 1; last >= 0 && l.extents[last].Segment == l.segment {
		l.extents = l.extents[:last]
	}
	l.extents = append(l.extents, extent{Segment: l.segment, Batches: l.batches})
	l.extents = l.extents[max(len(l.extents)-maxExtents, 0):]
	_ = l.endFile.write(l.extents)
}

// truncateTornTail removes the remains of a torn batch, which could otherwise be mistaken for
// part of the next one.
func (l *Log) truncateTornTail() error {
	if l.broken != nil || !l.dirty {
		return l.broken
	}
	if err := l.file.Truncate(l.end); err != nil {
		return err
	}
	l.dirty = false
	l.zeroed = l.end
	return l.noteSyncError(l.file.Sync())
}

// noteSyncError marks the log as broken if a sync has failed, and returns the error that broke
// it, if any.
func (l *Log) noteSyncError(syncErr error) error {
	if syncErr != nil {
		l.broken = fmt.Errorf("%w (%s: %w)", ErrBroken, l.dir.Path(segmentName(l.segment)), syncErr)
	}
	return l.broken
}

// Rotate sends later batches to a new segment.
func (l *Log) Rotate() error {
	if err := l.truncateTornTail(); err != nil {
		return err
	}
	// A segment that lacks its header is made again.
	if l.file != nil || l.segment == 0 {
		_ = l.closeSegment() // All that was written to it has been synced.
		l.segment++
	}
	file, err := l.dir.Create(segmentName(l.segment))
	if err != nil {
		return err
	}
	_, err = file.WriteAt(headerSector(l.format), 0)
	if err == nil {
		err = l.noteSyncError(errors.Join(file.Sync(), l.dir.Sync()))
	}
	if err != nil {
		file.Close()
		return err
	}
	l.file = file
	l.batches = 1
	l.end = sectorSize
	l.zeroed = sectorSize
	return nil
}

// Close makes the record of the log's end durable, and releases the files.
// It writes nothing if nothing was appended.
func (l *Log) Close() error { return errors.Join(l.endFile.close(), l.closeSegment()) }

func (l *Log) closeSegment() error {
	file := l.file
	if file == nil {
		return nil
	}
	l.file = nil
	l.dirty = false
	return file.Close()
}

// Prune removes every segment but the last, and every snapshot that is not
// named in keep. It may run beside Append, but not beside Rotate or WriteSnapshot.
func Prune(dir Dir, keep map[string]bool) error {
	names, err := dir.List()
	if err != nil {
		return err
	}
	var segment string
	for _, name := range names {
		switch {
		case strings.HasPrefix(name, segmentPrefix) && len(name) == len(segmentName(0)):
			if segment != "" {
				err = errors.Join(err, dir.Remove(segment))
			}
			segment = name
		case strings.HasPrefix(name, snapshotPrefix) && !keep[strings.TrimPrefix(name, snapshotPrefix)]:
			err = errors.Join(err, dir.Remove(name))
		}
	}
	return err
}

func headerSector(format int) []byte {
	return appendSectors(nil, 0, fmt.Appendf(nil, segmentHeader, format))
}

func parseHeader(batch []byte) (format int, err error) {
	for format := 1; format <= newestFormat; format++ {
		if string(batch) == fmt.Sprintf(segmentHeader, format) {
			return format, nil
		}
	}
	return 0, ErrFormat
}

// Format is the newest format of any segment. A new log has format 1.
func (l *Log) Format() int { return l.format }

// Upgrade durably marks the log as of the given format, unless it is that new
// already. A release that does not know the format then refuses the whole log.
// The header is one sector, so a crash leaves either the old one or the new.
func (l *Log) Upgrade(format int) error {
	if format <= l.format {
		return nil
	}
	if l.file != nil {
		if err := l.truncateTornTail(); err != nil {
			return err
		}
		if _, err := l.file.WriteAt(headerSector(format), 0); err != nil {
			return err
		}
		if err := l.noteSyncError(l.file.Sync()); err != nil {
			return err
		}
	}
	l.format = format
	return nil
}
