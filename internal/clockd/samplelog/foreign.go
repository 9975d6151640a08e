package samplelog

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/ntpd-lite/ntpd-lite/ntp"
)

// Format says which daemon wrote a log.
type Format string

// The formats that ReadAny knows.
const (
	Own          Format = "ntpd-lite's sample log"
	Rawstats     Format = "ntpd's rawstats"
	Measurements Format = "chrony's measurements log"
)

// The other daemons' logs have no version or name, so they are known by how a line begins.
const (
	rawstatsStart     = `^\d{5}\s+\d+\.\d+\s`
	measurementsStart = `^(=====|Date \(UTC\)|\d{4}-\d\d-\d\d\s+\d\d:\d\d:\d\d\s)`
)

// Limits on the time between two records of one run.
const (
	LongestGap = 7 * 24 * time.Hour
	// Disorder is how far time may go back, since exchanges that overlap are logged as they end.
	Disorder = time.Minute
)

// Detect tells the format of a log from its first line, without consuming any of it.
func Detect(log *bufio.Reader) Format {
	// A short log gives fewer bytes and an error, which the reading that follows meets again.
	head, _ := log.Peek(1024)
	start := strings.TrimLeft(string(head), "\ufeff \t\r\n")
	switch {
	case regexp.MustCompile(rawstatsStart).MatchString(start):
		return Rawstats
	case regexp.MustCompile(measurementsStart).MatchString(start):
		return Measurements
	}
	return Own
}

// ReadAny is like Read, but also takes ntpd's rawstats and chrony's measurements log.
// It leaves out the lines of those that give no sample, such as requests and refused answers.
func ReadAny(log io.Reader, visit func(Record) error) error {
	buffered := bufio.NewReader(log)
	switch Detect(buffered) {
	case Rawstats:
		return readForeign(buffered, parseRawstats, visit)
	case Measurements:
		return readForeign(buffered, parseMeasurement, visit)
	default:
		return Read(buffered, visit)
	}
}

// errNoSample marks a well-formed line that gives no sample.
var errNoSample = errors.New("no sample")

// readForeign reads another daemon's log. That does not mark restarts and steps, so a
// new run begins wherever its time goes back or leaps far ahead.
func readForeign(log io.Reader, parse func(fields) (Record, error), visit func(Record) error) error {
	var previous Record
	lines := newLineReader(log)
	for lines.next() {
		record, err := parse(lines.fields)
		if errors.Is(err, errNoSample) {
			continue
		}
		if err != nil {
			return lines.locate(err)
		}
		record.Run = previous.Run
		gap := record.Received.Time().Sub(previous.Received.Time())
		if gap < -Disorder || gap > LongestGap {
			record.Run++
		}
		previous = record
		if err := visit(record); err != nil {
			return lines.locate(err)
		}
	}
	return lines.err()
}

// lineReader splits a log into lines, and those into fields at white space.
type lineReader struct {
	scanner *bufio.Scanner
	number  int
	fields  fields
}

func newLineReader(log io.Reader) *lineReader {
	scanner := bufio.NewScanner(log)
	scanner.Buffer(nil, maxLineLength)
	return &lineReader{scanner: scanner}
}

// next moves to the next line that is neither empty nor part of the banner which chrony repeats.
func (r *lineReader) next() bool {
	for r.scanner.Scan() {
		r.number++
		r.fields = strings.Fields(strings.TrimPrefix(r.scanner.Text(), "\ufeff"))
		if len(r.fields) > 0 && r.fields[0] != "Date" && !strings.HasPrefix(r.fields[0], "=") {
			return true
		}
	}
	return false
}

func (r *lineReader) locate(err error) error { return fmt.Errorf("line %d: %w", r.number, err) }

func (r *lineReader) err() error {
	if errors.Is(r.scanner.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %d KiB, so this is no log", r.number+1, maxLineLength>>10)
	}
	return r.scanner.Err()
}

// fields are the words of one line.
type fields []string

// mistake names the field at an index in an error, counting from 1 as the manuals do.
func (f fields) mistake(index int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("field %d, %.40q, %w", index+1, f[index], err)
}

func (f fields) integer(index int, most int64) (int64, error) {
	n, err := parseInteger(f[index], 0, most)
	return n, f.mistake(index, err)
}

// longestOffset keeps every sum of a time and a few offsets within a Duration.
const longestOffset = 1e9

func (f fields) seconds(index int) (time.Duration, error) {
	s, err := parseNumber(f[index], -longestOffset, longestOffset)
	return time.Duration(math.Round(s * 1e9)), f.mistake(index, err)
}

// servesTime reports whether a server at this stratum is synchronised.
func servesTime(stratum int64) bool { return stratum > 0 && stratum < ntp.MaxStratum }
