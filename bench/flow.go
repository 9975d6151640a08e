package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

const (
	flowSteps   = 3
	flowClients = 16
)

// flowRunner runs one workflow of three steps to its end.
type flowRunner func(context.Context) error

// flowSide is a running service of either side.
type flowSide struct {
	run       flowRunner
	processes []*rig.Process
}

// cpu counts this process too, since clients and workers run in it, and every command that has ended.
func (s flowSide) cpu(t *trial) time.Duration {
	used := familyTime(t, os.Getpid())
	for _, p := range s.processes {
		used += familyTime(t, p.Pid())
	}
	return used
}

// familyTime is cpuTime with that of the children which a process has waited for.
func familyTime(t *trial, pid int) time.Duration {
	const childrenAt, tick = 13, 10 * time.Millisecond // as in proc_pid_stat(5), counted after the name
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	t.must(err)
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	var user, system time.Duration
	_, err = fmt.Sscan(strings.Join(fields[childrenAt:], " "), &user, &system)
	t.must(err)
	return rig.CPUTime(t, pid) + (user+system)*tick
}

// startFlowMesh gives each host an agent, whose one task runs true(1) or else returns at once.
func startFlowMesh(t *trial, commands bool) (clients []*client.Client, processes []*rig.Process) {
	m := rig.StartMesh(t, clusterSize)
	for _, node := range m.Nodes {
		clients = append(clients, node.Client())
		processes = append(processes, node.Process)
		if commands {
			processes = append(processes, node.StartAgent(rig.File(t, "tasks.yaml", "tasks: {step: {command: [/bin/true]}}")))
			continue
		}
		step := client.Task{Offer: api.Offer{Name: "step"}, Do: func(context.Context, api.Order) (string, error) { return "", nil }}
		ctx, stop := context.WithCancel(context.Background())
		var working sync.WaitGroup
		// An agent that fails shows as a run that does not end.
		working.Go(func() { _ = client.Agent{Socket: node.Socket, Tasks: []client.Task{step}}.Run(ctx) })
		t.Cleanup(func() {
			stop()
			working.Wait()
		})
	}
	m.AwaitStores()
	return clients, processes
}

// chainRunner runs tasks one after another, each on the next host, and starts runs from each host in turn.
func chainRunner(clients []*client.Client, tasks int) flowRunner {
	flow := api.Flow{Name: "chain"}
	for i := range tasks {
		task := api.Task{Name: fmt.Sprint("t", i), Action: api.Action{Run: "step", Node: fmt.Sprint("n", i%clusterSize)}}
		if i > 0 {
			task.After = []string{flow.Tasks[i-1].Name}
		}
		flow.Tasks = append(flow.Tasks, task)
	}
	var turn atomic.Int64
	return func(ctx context.Context) error {
		run, err := clients[turn.Add(1)%clusterSize].RunFlow(ctx, flow, nil)
		if err == nil && run.State != api.RunSucceeded {
			err = fmt.Errorf("a run is %s: %s", run.State, run.Reason)
		}
		return err
	}
}

// flowResult has the median time of a run and its mean CPU time, in ms, and the runs in a second.
type flowResult struct{ latency, cpu, runs float64 }

// flowTurn keeps some clients running workflows for one turn.
func flowTurn(t *trial, side flowSide, clients int) flowResult {
	ctx, cancel := context.WithTimeout(context.Background(), t.length+5*rig.Patience)
	defer cancel()
	before := side.cpu(t)
	took, perSecond := keepBusy(t, clients, func(int, int) error { return side.run(ctx) })
	return flowResult{latency: quantile(took, 0.5), cpu: micros(side.cpu(t)-before) / 1000 / float64(len(took)), runs: perSecond}
}

func flowSpeed(t *trial, commands bool) {
	theirs := startTemporal(t, commands)
	clients, processes := startFlowMesh(t, commands)
	turn := func(side flowSide) func() flowResult {
		flowTurn(t, side, 1) // to warm up
		return func() flowResult {
			alone := flowTurn(t, side, 1)
			pace := flowTurn(t, side, flowClients)
			pace.latency = alone.latency
			return pace
		}
	}
	ourPace, theirPace := inTurns(t, turn(flowSide{chainRunner(clients, flowSteps), processes}), turn(theirs))
	record := func(what, ratio string, lower bool, of func(flowResult) float64) {
		if !commands && ratio != "" {
			ratio += "-functions"
		}
		t.record(figure{
			What: fmt.Sprintf(what, t.name), Ratio: ratio, LowerIsBetter: lower,
			Ours: medianOf(ourPace, of), Peer: "Temporal", Theirs: medianOf(theirPace, of),
		})
	}
	record("runs of three %s a second, 16 clients", "runs", false, func(p flowResult) float64 { return p.runs })
	record("ms for a run of three %s, median", "latency", true, func(p flowResult) float64 { return p.latency })
	record("ms of CPU for a run of three %s", "", true, func(p flowResult) float64 { return p.cpu })
}

// flowScale compares a long chain of functions with a short one, task for task.
func flowScale(t *trial) {
	const short, long, peer = 100, 1000, "a chain of 100"
	clients, processes := startFlowMesh(t, false)
	turn := func(tasks int) func() flowResult {
		return func() flowResult { return flowTurn(t, flowSide{chainRunner(clients, tasks), processes}, 1) }
	}
	longPace, shortPace := inTurns(t, turn(long), turn(short))
	record := func(what string, of func(flowResult) float64) {
		t.record(figure{What: what, Ours: medianOf(longPace, of) / long, Peer: peer, Theirs: medianOf(shortPace, of) / short, LowerIsBetter: true})
	}
	record("ms a task, in a chain of 1,000", func(p flowResult) float64 { return p.latency })
	record("ms of CPU a task, in a chain of 1,000", func(p flowResult) float64 { return p.cpu })
}
