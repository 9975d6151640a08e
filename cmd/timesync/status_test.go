//go:build linux

package main

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/control"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// answering has timesync find a daemon that gives this one answer.
func answering(t *testing.T, op api.Op, answer any) {
	t.Helper()
	socket := rig.Dir(t) + "/socket"
	listener, err := control.Listen(socket)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	server := control.NewServer(slog.New(slog.DiscardHandler))
	server.Handle(op, control.Anyone, control.Report(func() any { return answer }))
	go server.Serve(listener)
	t.Setenv(api.SocketVariable, socket)
}

func healthy() api.Status {
	now := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	return api.Status{
		ClockStatus: api.ClockStatus{
			Synchronized: true, Reference: api.ReferenceUTC, Source: "ntp.example", Stratum: 3, Time: now,
			Offset: 12345, Bound: new(api.Duration(1234567)), EstimatedError: 40000, FrequencyPPM: -12.3456, SkewPPM: 0.02,
			Leap: "none", Updated: now.Add(-17300 * time.Millisecond),
		},
		Clock: "system", Version: "1.0.0", Uptime: api.Duration(time.Hour),
		Server: &api.ServerStatus{Listening: []string{"[::]:123"}, Answered: 9, Dropped: map[string]uint64{"denied": 2, "malformed": 0}},
	}
}

func TestStatusOfAHealthyDaemon(t *testing.T) {
	answering(t, api.OpStatus, healthy())
	require.Equal(t, rig.Result{Stdout: `Synchronised to ntp.example, within ±1.23ms of UTC.

Time        2027-01-02 03:04:05.000000 UTC
Clock       system
Stratum     3
Offset      +12.3µs still to correct; likely error ±40µs
Oscillator  -12.346 ±0.020 ppm, compensated
Updated     17s ago
Serving     [::]:123; 9 requests answered
Dropped     2 denied
Daemon      ntpd-lite 1.0.0, up 1h0m0s
`}, timesync(t, "status"))
	require.Equal(t, rig.Result{Stdout: "NTP OK: Synchronised to ntp.example, within ±1.23ms of UTC" +
		" | offset=0.000012345s bound=0.001234567s stratum=3 frequency_ppm=-12.346\n"}, timesync(t, "status", "--nagios"))
}

func TestStatusSaysWhyAndWhatToDo(t *testing.T) {
	answering(t, api.OpStatus, api.Status{ClockStatus: api.ClockStatus{Why: &api.Problem{What: "nobody answers", Remedy: "ask louder"}}})
	result := timesync(t, "status")
	require.Equal(t, 1, result.Status)
	require.True(t, strings.HasPrefix(result.Stdout, "Not synchronised: nobody answers.\n  What to do: ask louder.\n"))
	require.Equal(t, 1, timesync(t, "status", "--json").Status)
	require.Equal(t, rig.Result{Status: 2, Stdout: "NTP CRITICAL: Not synchronised: nobody answers; ask louder\n"}, timesync(t, "status", "--nagios"))
}

func TestAPluginsWrongCommandLineIsUnknown(t *testing.T) {
	for line, want := range map[string]string{
		"status --nagios --warn 1":          "unknown option --warn",
		"status --nagios -w":                "needs a value",
		"status --nagios -W many":           "give a stratum",
		"staus --nagios":                    "unknown command",
		"query --nagios --json ::1":         "exclude each other",
		"query --timeout soon --nagios ::1": "a length of time",
	} {
		result := timesync(t, strings.Fields(line)...)
		require.Equal(t, 3, result.Status, line)
		require.Regexp(t, "^NTP UNKNOWN: .*"+want+".*\n$", result.Stdout)
	}
	require.Equal(t, 2, timesync(t, "lock", "--bad", "x", "--", "check", "--nagios").Status)
}

func TestStatusKeepsForeignTextAsText(t *testing.T) {
	status := healthy()
	status.Warnings = []api.Problem{{What: "a|b=1\n\x1b[2J"}}
	answering(t, api.OpStatus, status)
	plugin := timesync(t, "status", "--nagios")
	require.Equal(t, 1, plugin.Status)
	require.Equal(t, 1, strings.Count(plugin.Stdout, "|"))
	require.Equal(t, 1, strings.Count(plugin.Stdout, "\n"))
	text := timesync(t, "status")
	require.Zero(t, text.Status)
	require.Contains(t, text.Stdout, `Warning: a|b=1\n\x1b[2J.`)
}

func TestSourcesSayWhyOneIsNotUsed(t *testing.T) {
	answering(t, api.OpSources, api.Sources{Sources: []api.Source{
		{
			Name: "ntp.example", Address: "10.0.0.1:123", State: api.SourceSelected, Stratum: 2, Offset: -5000, Bound: 2e6,
			Delay: 3e5, Poll: 64e9, Reach: 0b1011, Age: new(api.Duration(5e9)),
		},
		{Name: "10.0.0.2", Address: "10.0.0.2:123", State: api.SourceUnreachable, Poll: 64e9, Why: &api.Problem{What: "gives no answer", Remedy: "see if it runs"}},
	}})
	require.Equal(t, `SOURCE                  STATE        STRATUM  OFFSET  BOUND  DELAY  POLL  REACH  LAST
ntp.example (10.0.0.1)  selected     2        -5µs    ±2ms   300µs  1m4s  3/8    5s ago
10.0.0.2                unreachable  -        -       -      -      1m4s  0/8    never

10.0.0.2 gives no answer.
  What to do: see if it runs.
`, timesync(t, "sources").Stdout)
}

func TestCommandsSayWhenThereIsNoDaemon(t *testing.T) {
	socket := rig.Dir(t) + "/socket"
	for _, command := range []string{"status", "sources", "clients", "now", "wait --timeout 0", "wait --timeout 30ms"} {
		result := timesync(t, append(strings.Fields(command), "--socket", socket)...)
		require.Equal(t, 69, result.Status, command)
		require.Contains(t, result.Stderr, "no daemon is running at "+socket)
	}
	require.Equal(t, 2, timesync(t, "--socket", socket, "status", "--nagios").Status)
}
