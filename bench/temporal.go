package main

import (
	"context"
	"log/slog"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	temporal "go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

const temporalQueue = "bench"

// startTemporal starts the development server on a database file, and a worker
// in this process whose activity runs true(1) or else returns at once.
func startTemporal(t *trial, commands bool) flowSide {
	t.recordVersion("temporal", rig.Peer(t, "temporal", "--version"))
	port := strconv.Itoa(rig.FreePort(t))
	server := rig.Peer(t, "temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port,
		"--db-filename", filepath.Join(rig.Dir(t), "temporal.db"), "--log-level", "error",
		// Temporal would otherwise contact its vendor to check for a new version.
		"--dynamic-config-value", "frontend.enableServerVersionCheck=false")
	server.Env = append(server.Environ(), "TEMPORAL_VERSION_CHECK_DISABLED=1")
	process := rig.Start(t, server)
	process.AwaitOutput("Server:")
	c, err := temporal.Dial(temporal.Options{HostPort: "127.0.0.1:" + port, Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler))})
	t.must(err)
	t.Cleanup(c.Close)

	w := worker.New(c, temporalQueue, worker.Options{})
	w.RegisterWorkflow(temporalChain)
	w.RegisterActivity(temporalStep)
	t.must(w.Start())
	t.Cleanup(w.Stop)
	return flowSide{processes: []*rig.Process{process}, run: func(ctx context.Context) error {
		run, err := c.ExecuteWorkflow(ctx, temporal.StartWorkflowOptions{TaskQueue: temporalQueue, EnableEagerStart: true}, temporalChain, commands)
		if err != nil {
			return err
		}
		return run.Get(ctx, nil)
	}}
}

func temporalChain(ctx workflow.Context, commands bool) error {
	// A busy server can lose an activity, and finds that out only by this timeout.
	ctx = workflow.WithStartToCloseTimeout(ctx, 2*time.Second)
	for range flowSteps {
		if err := workflow.ExecuteActivity(ctx, temporalStep, commands).Get(ctx, nil); err != nil {
			return err
		}
	}
	return nil
}

func temporalStep(ctx context.Context, command bool) error {
	if !command {
		return nil
	}
	return exec.CommandContext(ctx, "/bin/true").Run()
}
