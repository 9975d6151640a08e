package main

import (
	"bufio"
	"context"
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"github.com/ntpd-lite/ntpd-lite/coord/view"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// running runs a command again and again, on each host in turn. Its CPU includes all that it started.
func running(t *trial, command func(host int) *exec.Cmd) func() lockResult {
	return func() lockResult {
		var took, cpu []float64
		for end := time.Now().Add(t.length); time.Now().Before(end); {
			cmd := command(len(took) % clusterSize)
			began := time.Now()
			t.must(cmd.Run())
			took = append(took, micros(time.Since(began))/1000)
			cpu = append(cpu, micros(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())/1000)
		}
		return lockResult{median: quantile(took, 0.5), cpu: quantile(cpu, 0.5)}
	}
}

func lockCommand(t *trial) {
	m := rig.StartMesh(t, clusterSize)
	cluster := startEtcd(t)
	etcdctl := etcdProgram(t, "etcdctl")
	m.AwaitLocks()
	record := comparing(t, "etcdctl",
		running(t, func(host int) *exec.Cmd { return m.Nodes[host].Command("lock", "x", "--", "true") }),
		running(t, func(host int) *exec.Cmd {
			return exec.Command(etcdctl, "--endpoints", cluster[host].url, "lock", "x", "--", "true")
		}))
	record(figure{What: "lock x -- true, median ms", Ratio: "shell", LowerIsBetter: true}, paceMedian)
	record(figure{What: "lock x -- true, the command's CPU ms", LowerIsBetter: true}, paceCPU)
}

// lockCommandRelease times the grant on another host after each way in which timesync lock can end.
func lockCommandRelease(t *trial) {
	m := rig.StartMesh(t, clusterSize)
	m.AwaitLocks()
	next := &ourLocker{client: m.Nodes[1].Client(), name: "x"}
	type pids struct{ timesync, supervisor, command int }
	after := func(end func(pids) error) float64 {
		cmd := m.Nodes[0].Command("lock", "x", "--", "sh", "-c", "trap exit USR1; echo $PPID $$; read line")
		_, err := cmd.StdinPipe()
		t.must(err)
		output, err := cmd.StdoutPipe()
		t.must(err)
		holder := rig.Start(t, cmd)
		defer holder.Wait()
		p := pids{timesync: holder.Pid()}
		_, err = fmt.Fscan(bufio.NewReader(output), &p.supervisor, &p.command)
		t.must(err)
		began := time.Now()
		t.must(end(p))
		t.must(lockAndUnlock(context.Background(), next))
		return micros(time.Since(began)) / 1000
	}
	const peer, tries = "the limit", 30
	for _, ending := range []struct {
		what string
		end  func(pids) error
	}{
		{"COMMAND's exit", func(p pids) error { return syscall.Kill(p.command, syscall.SIGUSR1) }},
		{"kill -9 of COMMAND", func(p pids) error { return syscall.Kill(p.command, syscall.SIGKILL) }},
		{"kill -9 of timesync", func(p pids) error { return syscall.Kill(p.timesync, syscall.SIGKILL) }},
		{"kill -9 of the supervisor", func(p pids) error { return syscall.Kill(p.supervisor, syscall.SIGKILL) }},
	} {
		var took []float64
		for range tries {
			took = append(took, after(ending.end))
		}
		t.record(figure{
			What: fmt.Sprintf("free after %s, worst of %d, ms", ending.what, tries),
			Ours: quantile(took, 1), Peer: peer, Theirs: 50, LowerIsBetter: true,
		})
	}
	t.record(figure{
		What: "free after its host falls silent, ms", Ours: after(func(pids) error { return syscall.Kill(-m.Nodes[0].Pid(), syscall.SIGSTOP) }),
		Peer: peer, Theirs: micros(view.DefaultLease+time.Second) / 1000, LowerIsBetter: true,
	})
}
