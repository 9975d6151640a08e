package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// soakMovableTask runs for as long as its file exists, and each attempt writes down its token. It ignores SIGTERM, and its
// grace outlasts a lease, so it must be killed in time. It holds a lock of the kernel's, and so finds out if another copy is running.
const soakMovableTask = `
  linger:
    params: [file]
    idempotent: true
    grace: 6s
    command:
      - sh
      - -c
      - |
        trap '' TERM; exec 9>>"$TASK_FILE.fences"
        flock -n 9 || echo overlap >&9
        echo "$TIMESYNC_FENCE" >&9
        while test -e "$TASK_FILE"; do sleep 0.2; done
`

// duringMovableTasks calls faults while as many movable tasks are running as there are
// nodes. It then lets them end, and checks that no two attempts of one have overlapped.
func (f *soakFlows) duringMovableTasks(faults func()) {
	args := api.FlowArgs{ID: fmt.Sprint("movable-", f.age().Milliseconds())}
	var tasks, files []string
	for i := range soakNodes {
		file := filepath.Join(f.work, fmt.Sprint(args.ID, "-", i))
		require.NoError(f.t, os.WriteFile(file, nil, 0o600))
		files = append(files, file)
		tasks = append(tasks, fmt.Sprintf("  t%d: {run: linger, with: {file: %q}, movable: true}\n", i, file))
	}
	args.Flow = parseSoakFlow(f.t, "name: movable\ntasks:\n"+strings.Join(tasks, ""))
	spared := f.nodes[soakSpared]
	require.True(f.t, f.insist("starting movable tasks", spared, func(ctx context.Context, c *client.Client) error {
		_, err := c.StartFlow(ctx, args)
		return err
	}))
	for _, file := range files {
		rig.Eventually(f.t, func() error {
			_, err := os.Stat(file + ".fences")
			return err
		})
	}

	faults()

	for _, file := range files {
		require.NoError(f.t, os.Remove(file))
	}
	f.insist("ending movable tasks", spared, func(ctx context.Context, c *client.Client) error {
		run, err := c.WaitFlow(ctx, args.ID)
		if err == nil && run.State != api.RunSucceeded {
			return fmt.Errorf("the run is %+v", run)
		}
		return err
	})
	for _, file := range files {
		f.checkAttempts(file + ".fences")
	}
}

// checkAttempts requires a rising token from each attempt of a task, and so no word of an overlap.
func (f *soakFlows) checkAttempts(path string) {
	text, err := os.ReadFile(path)
	require.NoError(f.t, err)
	var tokens []uint64
	for line := range strings.FieldsSeq(string(text)) {
		token, err := strconv.ParseUint(line, 10, 64)
		require.NoError(f.t, err, "%s has\n%s", path, text)
		tokens = append(tokens, token)
	}
	require.NotEmpty(f.t, tokens, path)
	assert.IsIncreasing(f.t, tokens, path)
	f.restartedTasks += len(tokens) - 1
}
