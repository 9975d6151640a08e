package samplelog

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/ntpd-lite/ntpd-lite/rtc"
)

// The fields of a line of chrony's tracking log, after the date and the time.
const (
	trackedSource    = 2
	trackedStratum   = 3
	trackedFrequency = 4
	trackedOffset    = 6
	trackedLeap      = 7
)

// largestExactOffset is the largest update whose four digits are enough to undo it.
const largestExactOffset = 100 * time.Millisecond

// Tracking undoes chrony's steering, with the help of its tracking log. chrony measures
// against its own estimate of the time, which jumps at each update. Left in the samples,
// those jumps would look like a very poor oscillator.
type Tracking struct {
	lines *lineReader
	// next is the first update that has not been applied, unless the log has ended.
	next  *update
	ended bool
	// chrony's time led the oscillator by correction at since, and the oscillator
	// has gained frequency on it from then.
	since      rtc.Instant
	correction time.Duration
	frequency  float64
	// breaks counts the updates across which the oscillator cannot be followed.
	breaks int64
	// sampled is set at the first record, and overlaps at the first update after that.
	sampled, overlaps bool
}

// update is a line of the tracking log.
type update struct {
	at     rtc.Instant
	source string
	// chrony found its time ahead by offset, and the oscillator fast by frequency.
	offset    time.Duration
	frequency float64
	// synchronized is false at each start, which may follow a reboot.
	synchronized bool
}

// NewTracking returns a Tracking that reads a tracking log as far as it is needed.
func NewTracking(log io.Reader) *Tracking { return &Tracking{lines: newLineReader(log)} }

// Unsteer moves a record of the measurements log to the oscillator's scale, and sets its
// Correction. Records must come in the order of that log.
func (t *Tracking) Unsteer(record Record) (Record, error) {
	at := record.At()
	// Both logs give whole seconds. An update in the sample's own second is taken to follow it.
	err := t.applyWhile(func(u *update) bool { return u.at.Add(time.Second/2) < at })
	if err != nil {
		return Record{}, err
	}
	t.sampled = true
	record.Run += t.breaks
	record.Correction = t.correctionAt(at)
	record.Sent = record.Sent.Add(-record.Correction)
	record.Received = record.Received.Add(-record.Correction)
	// The update that this sample caused comes before any other source's next sample.
	err = t.applyWhile(func(u *update) bool { return u.source == record.Source && u.at < at.Add(time.Second/2) })
	return record, err
}

// Overlaps reports whether any update fell among the records so far. If none did, as with
// logs of different weeks, nothing has been undone.
func (t *Tracking) Overlaps() bool { return t.overlaps }

func (t *Tracking) correctionAt(at rtc.Instant) time.Duration {
	return t.correction - time.Duration(math.Round(t.frequency*float64(at.Sub(t.since))))
}

func (t *Tracking) applyWhile(due func(*update) bool) error {
	for {
		if err := t.readNext(); err != nil {
			return err
		}
		if t.ended || !due(t.next) {
			return nil
		}
		t.apply(t.next)
		t.next = nil
	}
}

func (t *Tracking) apply(u *update) {
	if t.since == 0 || !u.synchronized || u.offset.Abs() > largestExactOffset {
		t.breaks++
		t.correction = 0
	} else {
		t.correction = t.correctionAt(u.at) - u.offset
	}
	t.overlaps = t.sampled
	t.since = u.at
	t.frequency = u.frequency
}

func (t *Tracking) readNext() error {
	if t.next != nil || t.ended {
		return nil
	}
	var err error
	if t.lines.next() {
		t.next, err = parseUpdate(t.lines.fields)
		if err != nil {
			err = t.lines.locate(err)
		}
	} else {
		t.ended = true
		err = t.lines.err()
	}
	if err != nil {
		return fmt.Errorf("in the tracking log, %w", err)
	}
	return nil
}

func parseUpdate(f fields) (*update, error) {
	if len(f) <= trackedLeap {
		return nil, fmt.Errorf("has %d fields, and a line of tracking.log has at least 8", len(f))
	}
	at, timeErr := f.chronyTime()
	_, stratumErr := f.integer(trackedStratum, math.MaxUint8)
	ppm, frequencyErr := parseNumber(f[trackedFrequency], -1e6, 1e6)
	offset, offsetErr := f.seconds(trackedOffset)
	if err := cmp.Or(timeErr, stratumErr, f.mistake(trackedFrequency, frequencyErr), offsetErr); err != nil {
		return nil, err
	}
	_, synchronized := chronyLeaps[f[trackedLeap]]
	return &update{at: at, source: f[trackedSource], offset: offset, frequency: ppm / 1e6, synchronized: synchronized}, nil
}
