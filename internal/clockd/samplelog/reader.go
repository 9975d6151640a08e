package samplelog

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// maxLineLength bounds the memory that a file which is no sample log can take.
const maxLineLength = 64 << 10

// gzipMagic begins a compressed file, which a rotated log often is.
const gzipMagic = "\x1f\x8b"

// Read calls visit with each record of a log. Logs may be joined end to end. An
// error, visit's too, comes back with its line number.
func Read(log io.Reader, visit func(Record) error) error {
	budget := &io.LimitedReader{R: log, N: maxLineLength}
	text := bufio.NewReader(budget)
	if head, _ := text.Peek(len(gzipMagic)); string(head) == gzipMagic {
		return errors.New("is compressed; unpack it with zcat")
	}
	if first, _, err := text.ReadRune(); err == nil && first != '\ufeff' {
		_ = text.UnreadRune() // cannot fail after ReadRune
	}
	lines := csv.NewReader(text)
	lines.FieldsPerRecord = -1
	lines.ReuseRecord = true
	lines.TrimLeadingSpace = true
	var header layout
	for line := 0; ; budget.N = maxLineLength {
		fields, err := lines.Read()
		switch {
		case budget.N == 0:
			return fmt.Errorf("after line %d: a line is longer than %d KiB, so this is no sample log", line, maxLineLength>>10)
		case errors.Is(err, io.EOF) && header == nil:
			return fmt.Errorf("is empty; a sample log begins with the header %s", headerOf(columns[:required]))
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		line, _ = lines.FieldPos(0)
		if err := header.take(fields, visit); err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
}

// layout has the column at each position, or nil for one that we do not know.
type layout []*column

// take handles one line: a blank, a header or a record.
func (l *layout) take(fields []string, visit func(Record) error) (err error) {
	for i, field := range fields {
		fields[i] = strings.TrimSpace(field)
	}
	switch {
	case !slices.ContainsFunc(fields, func(field string) bool { return field != "" }):
		return nil
	case *l == nil || position(fields, "t1") >= 0 && position(fields, "t4") >= 0:
		*l, err = layoutOf(fields)
		return err
	case len(fields) != len(*l):
		return fmt.Errorf("has %d fields, and the header %d", len(fields), len(*l))
	}
	var record Record
	for i, c := range *l {
		if c == nil {
			continue
		}
		if err := c.parse(&record, fields[i]); err != nil {
			return fmt.Errorf("%s %.40q %w", c.name, fields[i], err)
		}
	}
	return visit(record)
}

func layoutOf(names []string) (layout, error) {
	l := make(layout, len(names))
	for i, c := range columns {
		switch at := position(names, c.name); {
		case at >= 0 && position(names[at+1:], c.name) >= 0:
			return nil, fmt.Errorf("the header names %s twice", c.name)
		case at >= 0:
			l[at] = &columns[i]
		case i < required:
			return nil, fmt.Errorf("the header has no column %s; it needs %s", c.name, headerOf(columns[:required]))
		}
	}
	return l, nil
}

func position(fields []string, name string) int {
	return slices.IndexFunc(fields, func(field string) bool { return strings.EqualFold(field, name) })
}

func headerOf(columns []column) string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.name
	}
	return strings.Join(names, ",")
}
