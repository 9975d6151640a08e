package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/flow/plan"
	"github.com/ntpd-lite/ntpd-lite/internal/cli/cmdline"
	"github.com/ntpd-lite/ntpd-lite/internal/cli/display"
)

const (
	reattachPause     = 100 * time.Millisecond
	quietQueue        = 2 * time.Second
	statusInterrupted = 130
	timeOfDay         = "15:04:05.000"
)

func flowRun() *cli.Command {
	return &cli.Command{
		Name:        "run",
		ArgsUsage:   "FILE",
		Usage:       "run a flow, and show its progress",
		Description: "The exit status is 0 only if the run succeeded. Ending this command does not end the run.",
		Flags: []cli.Flag{
			setFlag(), jsonFlag(),
			&cli.BoolFlag{Name: "detach", Aliases: []string{"d"}, Usage: "do not wait for the run"},
			&cli.BoolFlag{Name: "follow", Aliases: []string{"f"}, Usage: "also show what the commands print"},
			&cli.StringFlag{Name: "id", Usage: "name the run `ID`, so that repeating the command starts no second one"},
		},
		Action: func(c *cli.Context) error {
			source, _, err := compileFlow(c, plan.Compile)
			if err != nil {
				return err
			}
			id, err := startRun(c, api.FlowArgs{ID: c.String("id"), Flow: source.Flow, Params: source.params})
			if err != nil {
				return source.Locate(err)
			}
			return awaitRun(c, id, 0, api.RunSucceeded)
		},
	}
}

// startRun starts a run. If the outcome is unknown it repeats the request, which is
// safe because the run keeps its id.
func startRun(c *cli.Context, args api.FlowArgs) (string, error) {
	inDoubt := false
	for limit := time.Now().Add(flowDeadline.limit); time.Now().Before(limit); time.Sleep(reattachPause) {
		err := withFlows(c, func(ctx context.Context, daemon *client.Client) (err error) {
			args.ID, err = daemon.StartFlow(ctx, args)
			select {
			case <-daemon.Done():
				inDoubt = true
			default:
				inDoubt = inDoubt || errors.Is(err, api.Unknown)
			}
			return err
		})
		retryable := errors.Is(err, api.Unknown) || errors.Is(err, api.Unavailable)
		if !inDoubt || !retryable {
			return args.ID, err
		}
	}
	return "", api.Errorf(api.Unknown, "the run may or may not have begun; repeat the command with --id %s", args.ID)
}

// awaitRun prints a run's history, after its first seen lines, until the run ends. It
// reconnects if the daemon goes away, and fails unless the run ends in a wanted state.
func awaitRun(c *cli.Context, id string, seen int, wanted ...api.RunState) error {
	if c.Bool("detach") {
		return report(c, map[string]string{"id": id}, func(w io.Writer, _ map[string]string) { display.Linef(w, "%s", id) })
	}
	ctx, stop := signal.NotifyContext(c.Context, os.Interrupt)
	defer stop()
	progress := c.App.Writer
	if c.Bool("json") {
		progress = io.Discard
	}
	display.Linef(progress, "Run %s", id)
	printer := &progressPrinter{to: bufio.NewWriter(progress), seen: seen, latest: map[string]time.Time{}}
	for reported := false; ; time.Sleep(reattachPause) {
		printer.reconnect()
		run, err := followRun(ctx, c, id, func(run api.Run) {
			reported = false
			printer.print(run)
		})
		switch {
		case err == nil:
			if err := report(c, run, printRunState); err != nil || slices.Contains(wanted, run.State) {
				return err
			}
			return errUnhealthy
		case ctx.Err() != nil:
			return cmdline.Exit(statusInterrupted, fmt.Errorf("detached, and the run goes on; see 'timesync flow status %s', or cancel it", id))
		case !errors.Is(err, api.Unavailable) && !errors.Is(err, api.Lost):
			return err
		case !reported:
			reported = true
			display.Linef(c.App.ErrWriter, "%s: %v; still waiting for run %s", c.App.Name, err, id)
		}
	}
}

func followRun(ctx context.Context, c *cli.Context, id string, see func(api.Run)) (last api.Run, err error) {
	daemon, err := dial(c)
	if err != nil {
		return last, err
	}
	defer daemon.Close()
	watch := queueWatch{to: c.App.ErrWriter, queued: map[string]string{}}
	defer watch.stop()
	var warned []api.Problem
	follow := daemon.FollowFlow
	if c.Bool("follow") && !c.Bool("json") {
		follow = daemon.FollowFlowOutput
	}
	for last, err = range follow(ctx, id) {
		if err == nil {
			see(last)
			watch.see(last.History)
			for _, warning := range last.Warnings {
				if !slices.Contains(warned, warning) {
					display.Linef(c.App.ErrWriter, "Warning: %s.", warning)
				}
			}
			warned = last.Warnings
		}
	}
	return last, err
}

// A progressPrinter prints each line of a run's history and output once.
type progressPrinter struct {
	// to is flushed after each update, which may have thousands of lines.
	to *bufio.Writer
	// seen counts the lines of history that have been printed.
	seen int
	// latest has the time of the last output from each node, and printed is what that was when the
	// present connection began. A new connection is sent the recent output again.
	latest, printed map[string]time.Time
}

func (p *progressPrinter) reconnect() { p.printed = maps.Clone(p.latest) }

func (p *progressPrinter) print(run api.Run) {
	for _, output := range run.Output {
		if !output.Time.After(p.printed[output.Node]) {
			continue
		}
		for p.seen < len(run.History) && run.History[p.seen].Time.Before(output.Time) {
			p.printEvent(run)
		}
		p.latest[output.Node] = output.Time
		printedAt := output.Time.Format(timeOfDay)
		for line := range strings.Lines(output.Text) {
			line = strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")
			display.Linef(p.to, "  %s  %s | %s", printedAt, output.Task, line)
		}
	}
	for p.seen < len(run.History) {
		p.printEvent(run)
	}
	_ = p.to.Flush() // The run's end is printed to the same stream, and a failure is reported then.
}

func (p *progressPrinter) printEvent(run api.Run) {
	printRunEvent(p.to, run.History[p.seen])
	p.seen++
}

// queueWatch explains a run that has gone quiet with work that no agent has taken.
type queueWatch struct {
	to io.Writer
	// queued maps each task that waits for an agent to its node, if it has one. It
	// reflects the first seen lines of the history.
	queued map[string]string
	seen   int
	timer  *time.Timer
}

func (q *queueWatch) see(history []api.RunEvent) {
	for ; q.seen < len(history); q.seen++ {
		if event := history[q.seen]; event.State == api.TaskQueued {
			q.queued[event.Task] = event.Node
		} else {
			delete(q.queued, event.Task)
		}
	}
	q.stop()
	for task, node := range q.queued { // Naming one task is enough.
		q.timer = time.AfterFunc(quietQueue, func() {
			display.Linef(q.to, "%s waits for an agent on %s: 'timesync agent' is not running there, or is busy.", task, cmp.Or(node, "any node"))
		})
		break
	}
}

func (q *queueWatch) stop() {
	if q.timer != nil {
		q.timer.Stop()
	}
}
