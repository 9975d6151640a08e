package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/flow/flowfile"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

const soakTasks = `
tasks:
  mark:   {params: [file], idempotent: true, command: [sh, -c, 'sleep 0.2; touch "$TASK_FILE"']}
  unmark: {params: [file], idempotent: true, command: [sh, -c, 'rm -f "$TASK_FILE"']}
  judge:  {params: [verdict], idempotent: true, command: [sh, -c, 'test "$TASK_VERDICT" = pass']}` + soakMovableTask

// soakKeep is short, so that remembered runs are not taken for a leak.
const soakKeep = 2 * time.Minute

// A run of soakFlow that succeeds leaves its file and one more in each count; any other leaves nothing.
const soakFlow = `
name: soak
params: [file, node, verdict]
tasks:
  open:  {txn: {add: flows/opened, value: 1}, undo: {txn: {add: flows/opened, value: -1}}}
  mark:  {run: mark, with: {file: "${{ file }}"}, node: "${{ node }}", after: open, undo: {run: unmark, with: {file: "${{ file }}"}}}
  judge: {run: judge, with: {verdict: "${{ verdict }}"}, after: mark}
  close: {txn: {add: flows/closed, value: 1}, after: judge}
`

type soakFlows struct {
	*soak
	flow                       api.Flow
	work                       string
	started, succeeded, undone atomic.Int64
	// restartedTasks counts the attempts of movable tasks beyond the first.
	restartedTasks int
}

func (n *soakNode) launchAgent(t *testing.T) {
	n.agent = n.LaunchAgent(rig.File(t, "tasks.yaml", soakTasks))
}

func parseSoakFlow(t *testing.T, text string) api.Flow {
	file, err := flowfile.Parse("soak.yaml", []byte(text))
	require.NoError(t, err)
	file.Flow.Keep = api.Duration(soakKeep)
	return file.Flow
}

func (s *soak) runFlows() *soakFlows {
	f := &soakFlows{soak: s, flow: parseSoakFlow(s.t, soakFlow), work: rig.Dir(s.t)}
	for _, node := range s.nodes {
		node.launchAgent(s.t)
		node.agent.AwaitOutput("offering tasks")
	}
	for _, node := range s.nodes {
		s.repeat("flows at "+node.Name, 2*time.Second, func() bool {
			err := f.run(node)
			if s.t.Context().Err() == nil {
				assert.NoError(s.t, err, "at %v, through %s", s.age(), node.Name)
			}
			return err == nil
		})
	}
	return f
}

// run sees one run to its end, through any outage.
func (f *soakFlows) run(node *soakNode) error {
	defer f.flowGate.pass()()
	ctx, cancel := context.WithTimeout(f.t.Context(), soakCallLimit)
	defer cancel()
	number := f.started.Add(1)
	args := api.FlowArgs{ID: fmt.Sprint("soak-", number), Flow: f.flow}
	args.Flow.Scheduler = []api.Scheduler{api.SchedulerCentral, api.SchedulerRun, api.SchedulerNone}[number%3]
	file := filepath.Join(f.work, args.ID)
	verdict := "pass"
	want := api.RunSucceeded
	if number%4 == 0 {
		verdict = "fail"
		want = api.RunUndone
	}
	target := f.nodes[number%soakNodes]
	args.Params = map[string]string{"file": file, "node": target.nodeName, "verdict": verdict}

	var run api.Run
	err := persist(ctx, node, func(c *client.Client) (err error) {
		unlisted := target.unlisted.watch()
		_, err = c.StartFlow(ctx, args)
		if errors.Is(err, api.Invalid) && unlisted() {
			return api.Unavailable // A run for a node that has no line is rightly refused.
		}
		return err
	})
	if err == nil {
		err = persist(ctx, node, func(c *client.Client) (err error) {
			run, err = c.WaitFlow(ctx, args.ID)
			return err
		})
	}
	if marked := os.Remove(file) == nil; err != nil || run.State != want || marked != (want == api.RunSucceeded) {
		return errors.Join(err, fmt.Errorf("%s should have %s, but its file is there: %t, and it is %+v", args.ID, want, marked, run))
	}
	if want == api.RunSucceeded {
		f.succeeded.Add(1)
	} else {
		f.undone.Add(1)
	}
	return nil
}

func (f *soakFlows) check() {
	assert.Equal(f.t, fmt.Sprintf("flows/closed=%d flows/opened=%[1]d", f.succeeded.Load()), contents(f.t, f.observer.Keys(), "flows/"))
	f.t.Logf("flows: %d runs, %d succeeded, %d undone as planned", f.started.Load(), f.succeeded.Load(), f.undone.Load())
	f.t.Logf("movable tasks: %d began again", f.restartedTasks)
}
