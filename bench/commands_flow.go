package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/flow/flowfile"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// flowOperations sets up a fixture. A large one has 1,000 past runs, a flow of 10,000 tasks to study, one of 1,000 to run,
// and one of 300 that print 1,000 lines each.
func flowOperations(s *fixture) []operation {
	m := s.startMesh()
	ctx, stop := context.WithCancel(context.Background())
	printed := strings.Repeat("a line of a command's output\n", s.size(1, 1000))
	var agent sync.WaitGroup
	s.Cleanup(agent.Wait)
	s.Cleanup(stop)
	agent.Go(func() { // An agent that fails shows as a run that does not end.
		_ = client.Agent{Socket: s.daemon.Socket, Tasks: []client.Task{
			{Offer: api.Offer{Name: "step", Idempotent: true}, Do: func(context.Context, api.Order) (string, error) { return "done", nil }},
			{Offer: api.Offer{Name: "fail"}, Do: func(context.Context, api.Order) (string, error) { return "", os.ErrInvalid }},
			{Offer: api.Offer{Name: "print"}, Do: func(ctx context.Context, _ api.Order) (string, error) {
				return "", errorOf(io.WriteString(client.TaskOutput(ctx), printed))
			}},
		}}.Run(ctx)
	})
	c := s.daemon.Client()
	rig.Eventually(s, func() error {
		if runs, err := c.Flows(ctx); err != nil || len(runs.Agents) > 0 {
			return err
		}
		return errors.New("the agent has made no offer")
	})
	for range s.size(1, 1000) {
		s.must(errorOf(c.RunFlow(ctx, api.Flow{Name: "past", Tasks: []api.Task{{Name: "t", Action: api.Action{Run: "step"}}}}, nil)))
	}

	// Each flow has layers of ten tasks, after a first that is as given.
	write := func(name, head, first string, tasks int) api.Flow {
		file, err := flowfile.Load(s.file(name, head+"\ntasks:\n  first: "+first, tasks-1, func(i int) string {
			after := "first"
			if i >= 10 {
				after = fmt.Sprintf("t%d, t%d", i-10, i/10*10-10+(i+3)%10)
			}
			return fmt.Sprintf("  t%d: {run: step, undo: step, estimate: %ds, after: [%s]}", i, 1+i%7, after)
		}))
		s.must(err)
		return file.Flow
	}
	tasks := s.size(3, 1000)
	never := "{run: step, at: 2100-01-01T00:00:00Z}"
	write("WIDE", "", "{run: step, undo: step}", s.size(3, api.MaxFlowTasks))
	plain := write("FLOW", "", "{run: step}", tasks)
	waiting := write("WAITING", "", never, tasks)
	stuck := write("STUCK", "", "{run: fail, undo: {run: fail, retries: 0}}", tasks)
	triggered := write("TRIGGERED", "name: triggered\non: {key: never}", "{run: step}", tasks)
	write("ZONED", `name: zoned`+"\n"+`on: {schedule: "CRON_TZ=Europe/Berlin 30 2 29 2 *"}`, "{run: step}", tasks)
	s.file("EACH", "each: all\ntasks:", s.size(1, 300), func(i int) string { return fmt.Sprintf("  t%d: {txn: {get: k}}", i) })
	stranded := write("STRANDED", "", "{run: other, node: n1}", tasks)
	independent := func(name, task string) api.Flow {
		file, err := flowfile.Load(s.file(name, "tasks:", s.size(1, 300), func(i int) string { return fmt.Sprintf("  t%d: %s", i, task) }))
		s.must(err)
		return file.Flow
	}
	printing := independent("PRINTING", "{run: print}")
	independent("MOVABLE", "{run: step, movable: true}")
	start := func(flow api.Flow) func() error {
		return func() (err error) {
			s.words["RUN"], err = c.StartFlow(ctx, api.FlowArgs{Flow: flow})
			return err
		}
	}
	finish := func(flow api.Flow) func() error {
		return func() error { return errors.Join(start(flow)(), errorOf(c.WaitFlow(ctx, s.words["RUN"]))) }
	}
	// A run can be abandoned once the lease of the host that it waits for has run out.
	strand := func() error {
		if m.Nodes[1].Running() {
			before, err := c.Peers(ctx)
			s.must(err)
			m.Nodes[1].Kill()
			m.Await(func(view api.Peers) error {
				if view.Epoch == before.Epoch {
					return errors.New("n1 still has its lease")
				}
				return nil
			})
		}
		return start(stranded)()
	}
	install := call("InstallFlow", func() error { return c.InstallFlow(ctx, triggered, nil) })
	s.words["TASKS"] = rig.File(s, "tasks.yaml", "tasks: {other: {command: [/bin/true]}}")
	return []operation{
		s.command("flow list"), call("Flows", func() error { return errorOf(c.Flows(ctx)) }),
		s.command("flow check $WIDE"), s.command("flow graph $WIDE"), s.command("flow simulate $WIDE"),
		s.command("flow run $FLOW"), call("StartFlow, WaitFlow", finish(plain)),
		s.command("flow status $RUN"), call("FlowStatus", func() error { return errorOf(c.FlowStatus(ctx, s.words["RUN"])) }),
		s.command("flow edit $RUN $WAITING").after(start(waiting)),
		call("EditFlow", func() error { return c.EditFlow(ctx, api.FlowArgs{ID: s.words["RUN"], Flow: waiting}) }),
		s.command("flow cancel $RUN").after(start(waiting)),
		call("CancelFlow", func() error { return c.CancelFlow(ctx, s.words["RUN"]) }).after(start(waiting)),
		s.command("flow retry $RUN").after(finish(stuck)), s.command("flow waive $RUN").after(finish(stuck)),
		call("RetryFlow", func() error { return c.RetryFlow(ctx, s.words["RUN"]) }).after(finish(stuck)),
		call("WaiveFlow", func() error { return c.WaiveFlow(ctx, s.words["RUN"]) }).after(finish(stuck)),
		s.command("flow install $TRIGGERED"), s.command("flow uninstall triggered").after(install.do),
		install, call("UninstallFlow", func() error { return c.UninstallFlow(ctx, "triggered") }).after(install.do),
		s.command("flow install $ZONED"), s.command("flow run $MOVABLE"), s.command("flow run $EACH"),
		s.command("flow run $PRINTING"), s.command("flow run --follow $PRINTING"),
		call("FollowFlowOutput", func() error { return errorIn(c.FollowFlowOutput(ctx, s.words["RUN"])) }).after(start(printing)),
		s.command("flow status --follow $RUN"),
		{what: "timesync agent $TASKS, until it offers", do: func() error {
			m.Nodes[1].StartAgent(s.words["TASKS"]).Stop()
			return nil
		}},
		s.command("flow abandon $RUN").after(strand),
		call("AbandonFlow", func() error { return c.AbandonFlow(ctx, s.words["RUN"]) }).after(strand),
	}
}
