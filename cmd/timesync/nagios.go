package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/cli/cmdline"
	"github.com/ntpd-lite/ntpd-lite/internal/cli/display"
)

// severity is a monitoring plugin's exit status.
type severity int

const (
	severityOK severity = iota
	severityWarning
	severityCritical
	severityUnknown
)

func (s severity) String() string { return [...]string{"OK", "WARNING", "CRITICAL", "UNKNOWN"}[s] }

// verdict is the content of a monitoring plugin's line.
type verdict struct {
	severity severity
	text     string
	metrics  []string
}

func nagiosFlag() cli.Flag {
	return &cli.BoolFlag{Name: "nagios", Usage: "print a monitoring plugin's line; exit 0 OK, 1 WARNING, 2 CRITICAL, 3 UNKNOWN"}
}

// secondsMetric is one item of a plugin's performance data.
func secondsMetric(name string, d api.Duration) string {
	return name + "=" + strconv.FormatFloat(d.Std().Seconds(), 'f', 9, 64) + "s"
}

// checkAction is the action of a command that takes --nagios. Whatever the form of
// its report, the command fails when assess finds it critical.
func checkAction[T any](measure func(*cli.Context) (T, error), text func(io.Writer, T), assess func(T) verdict) cli.ActionFunc {
	return func(c *cli.Context) error {
		if c.Bool("nagios") && c.Bool("json") {
			return cmdline.Usagef("--json and --nagios exclude each other")
		}
		value, err := measure(c)
		if c.Bool("nagios") {
			return printVerdict(c, value, err, assess)
		}
		if err == nil {
			err = report(c, value, text)
		}
		if err == nil && assess(value).severity == severityCritical {
			return errUnhealthy
		}
		return err
	}
}

func printVerdict[T any](c *cli.Context, value T, err error, assess func(T) verdict) error {
	var v verdict
	switch {
	case err == nil:
		v = assess(value)
	case errors.Is(err, api.Unavailable): // Without the daemon, nothing keeps the clock right.
		v = verdict{severity: severityCritical, text: err.Error()}
	default:
		v = verdict{severity: severityUnknown, text: err.Error()}
	}
	return v.print(c.App.Writer)
}

// pluginUsageError makes a wrong command line UNKNOWN if the line has --nagios, since a
// monitor would read the usual status, 2, as CRITICAL. It returns other errors as they are.
func pluginUsageError(w io.Writer, args []string, err error) error {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	if !cmdline.IsUsage(err) || !slices.Contains(args, "--nagios") {
		return err
	}
	return verdict{severity: severityUnknown, text: err.Error()}.print(w)
}

// print writes the plugin's line, and returns the error that gives its exit status.
func (v verdict) print(w io.Writer) error {
	line := fmt.Sprintf("NTP %v: %s", v.severity, strings.ReplaceAll(v.text, "|", "/")) // A bar would start the metrics.
	if len(v.metrics) > 0 {
		line += " | " + strings.Join(v.metrics, " ")
	}
	display.Linef(w, "%s", line)
	return cmdline.Exit(int(v.severity), nil)
}
