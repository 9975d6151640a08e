package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/urfave/cli/v2"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/cli/cmdline"
	"github.com/ntpd-lite/ntpd-lite/internal/cli/display"
	"github.com/ntpd-lite/ntpd-lite/internal/clockd/samplelog"
	"github.com/ntpd-lite/ntpd-lite/ntp/discipline"
)

// replayMostSources is as many as a configuration may name.
const replayMostSources = 1000

func replayCommand() *cli.Command {
	return &cli.Command{
		Name:      "replay",
		Usage:     "run a log of samples through the daemon's discipline",
		ArgsUsage: "FILE",
		Description: "FILE is the daemon's sample log, chrony's measurements.log or ntpd's rawstats; - is standard input.\n" +
			"For each second of the unsteered clock, from the first synchronisation on, it prints\n" +
			"time,correction,bound: the steered clock reads time + correction, within bound of UTC.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "summary", Usage: "compare the replayed clock with the one that wrote the log"},
			&cli.StringFlag{Name: "tracking", Usage: "undo chrony's steering with its tracking.log, at `FILE`"},
			&cli.BoolFlag{Name: "json", Usage: "print the summary as JSON"},
		},
		Action: runReplay,
	}
}

// replayer runs a log through the discipline. It hands on each second's row, or else
// fills in a comparison.
type replayer struct {
	// tracking and comparison may be nil.
	tracking   *samplelog.Tracking
	comparison *comparison
	emit       func(discipline.Row)

	run      *discipline.Replay
	previous samplelog.Record
	rows     int
}

func runReplay(c *cli.Context) error {
	args, err := cmdline.Args(c, "FILE")
	if err != nil {
		return err
	}
	name := "standard input"
	input := c.App.Reader
	if args[0] != "-" {
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		name = args[0]
		input = file
	}
	log := bufio.NewReader(input)
	format := samplelog.Detect(log)

	var r replayer
	switch tracking := c.String("tracking"); {
	case tracking != "" && format != samplelog.Measurements:
		return fmt.Errorf("%s is not %s; leave out --tracking", name, samplelog.Measurements)
	case tracking != "":
		file, err := os.Open(tracking)
		if err != nil {
			return err
		}
		defer file.Close()
		r.tracking = samplelog.NewTracking(file)
	case format == samplelog.Measurements:
		display.Linef(c.App.ErrWriter, "timesync: chrony's own corrections are in these samples, and will count as noise; add --tracking tracking.log")
	}

	if c.Bool("summary") || c.Bool("json") {
		err = r.printSummary(c, log)
	} else {
		err = r.printRows(c.App.Writer, log)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (r *replayer) printSummary(c *cli.Context, log io.Reader) error {
	r.comparison = newComparison()
	r.emit = func(discipline.Row) {}
	if err := r.replay(log); err != nil {
		return err
	}
	summary, err := r.comparison.summary()
	if err != nil {
		return err
	}
	return report(c, summary, printReplaySummary)
}

// printRows leaves errors in writing for Flush to report.
func (r *replayer) printRows(w io.Writer, log io.Reader) error {
	const header = "time,correction,bound\n"
	out := bufio.NewWriterSize(w, 64<<10)
	r.emit = func(row discipline.Row) {
		if r.rows == 1 {
			_, _ = out.WriteString(header)
		}
		line := strconv.AppendInt(out.AvailableBuffer(), row.At.Time().Unix(), 10)
		line = samplelog.AppendSeconds(append(line, ','), row.Correction)
		line = samplelog.AppendSeconds(append(line, ','), row.Bound)
		_, _ = out.Write(append(line, '\n'))
	}
	err := r.replay(log)
	if err == nil && r.rows == 0 {
		_, _ = out.WriteString(header)
	}
	return errors.Join(err, out.Flush())
}

func (r *replayer) replay(log io.Reader) error {
	err := samplelog.ReadAny(log, r.add)
	switch {
	case err != nil:
		return err
	case r.run == nil:
		return errors.New("holds no samples")
	case r.tracking != nil && !r.tracking.Overlaps():
		return errors.New("the tracking log has nothing from the time of these samples; give the one that was rotated with them")
	case r.rows == 0 && r.run.Why() != nil:
		return fmt.Errorf("the clock never became synchronised: %s", r.run.Why().What)
	}
	return nil
}

func (r *replayer) add(record samplelog.Record) (err error) {
	if r.tracking != nil {
		record, err = r.tracking.Unsteer(record)
		if err != nil {
			return err
		}
	}
	// Past these limits, a replay would print or compute without end.
	switch gap := record.Received.Time().Sub(r.previous.Received.Time()); {
	case r.run == nil || record.Run != r.previous.Run:
		r.run = discipline.NewReplay(discipline.DefaultConfig(), r.takeRow)
	case gap < -samplelog.Disorder:
		return fmt.Errorf("t4 goes back by %v; sort the samples by t4", api.Duration(gap.Abs()))
	case gap > samplelog.LongestGap:
		return fmt.Errorf("t4 leaps ahead by %v, and the limit is %v; split the log here", api.Duration(gap), api.Duration(samplelog.LongestGap))
	}
	if record.Received < record.Sent {
		return errors.New("t4 is before t1")
	}
	r.previous = record
	if r.comparison != nil {
		if row, synchronized := r.run.Before(record.Sample); synchronized {
			r.comparison.add(record, row)
		}
	}
	r.run.Add(record.Source, record.Sample)
	if r.run.Sources() > replayMostSources {
		return fmt.Errorf("more than %d sources at once", replayMostSources)
	}
	return nil
}

func (r *replayer) takeRow(row discipline.Row) {
	r.rows++
	r.emit(row)
}
