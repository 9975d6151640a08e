//go:build linux

package main

import (
	"strings"
	"testing"

	"github.com/ntpd-lite/ntpd-lite/internal/cli/cmdline"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// timesync runs the program within this process. The library shares its help
// flag among runs, so tests that call this cannot be parallel.
func timesync(t *testing.T, args ...string) rig.Result {
	t.Helper()
	var stdout, stderr strings.Builder
	app := newApp()
	app.Writer = &stdout
	app.ErrWriter = &stderr
	status := cmdline.ExitStatus(execute(t.Context(), app, append([]string{"timesync"}, args...)))
	t.Logf("$ timesync %s\n%s%s", strings.Join(args, " "), &stdout, &stderr)
	return rig.Result{Status: status, Stdout: stdout.String(), Stderr: stderr.String()}
}
