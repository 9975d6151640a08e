package child

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

// DefaultGrace is the time from SIGTERM to SIGKILL, unless a Policy gives another.
const DefaultGrace = 10 * time.Second

// Job is a command to run.
type Job struct {
	// Args is the command and its arguments. No shell reads them.
	Args []string
	// Env, Dir and the streams are as in exec.Cmd.
	Env            []string
	Dir            string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Notify, if set, is told what a user should know while the job goes on.
	Notify func(text string)
	// Warn, if set, is told what a user should know even if nobody is watching.
	Warn func(text string)

	Policy
}

// Policy says how a job is supervised.
type Policy struct {
	// Foreground puts the command in the caller's process group, which gives it the
	// terminal, and passes the caller's signals on to it.
	Foreground bool
	// Linger lets descendants run on after a command that exited by itself, as
	// under flock. Otherwise they are stopped before Run returns.
	Linger bool
	// AwaitGroup, with Linger, makes Run wait for the descendants in the command's process group.
	// That includes a script's background commands, but not a daemon that it started.
	AwaitGroup bool
	// Grace is the time from SIGTERM to SIGKILL. A lease that runs out cuts it short.
	Grace time.Duration
	// Lock, if set, is held from before the command starts until all of it has ended.
	Lock *Lock
}

// Exit is how a job ended.
type Exit struct {
	// Status is as in a shell: 128 more than a fatal signal's number, 127 for a
	// command that was not found, and 126 for one that could not be run. It is 0
	// if the job failed for any other reason before its command started.
	Status int
	// Interrupt is the signal, if any, by which the job was told to end.
	Interrupt syscall.Signal
}

// The exit statuses that a shell gives when a command has none of its own.
const (
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignal    = 128
)

// Run runs a job to its end. If ctx ends first, the command and all its
// descendants get SIGTERM and then SIGKILL, and Run returns once they are gone.
// Jobs may run side by side.
//
// A command that fails is not an error. An error means that it could not start,
// that its lock was lost, or that its supervisor was killed.
func Run(ctx context.Context, job Job) (exit Exit, err error) {
	if ctx.Err() != nil {
		return Exit{}, context.Cause(ctx)
	}
	job.Grace = cmp.Or(job.Grace, DefaultGrace)
	supervisor, link, err := startSupervisor(job)
	if err != nil {
		return Exit{}, fmt.Errorf("cannot start a supervisor for the command: %w", err)
	}
	defer link.close()
	stopRelaying := func() syscall.Signal { return 0 }
	if job.Foreground {
		stopRelaying = sync.OnceValue(relaySignals(link))
	}
	// Ctrl-C can end the command, and the supervisor report that, before the signal is relayed.
	defer func() { exit.Interrupt = cmp.Or(exit.Interrupt, stopRelaying()) }()
	// The policy starts the command, so it is sent only now that signals are being caught.
	link.send(instruction{Policy: &job.Policy})
	defer context.AfterFunc(ctx, link.hangUp)()
	for {
		var r report
		if link.receive(&r) != nil {
			return supervisor.cleanUpAfterDeath(job)
		}
		switch {
		case r.Note != "" && job.Notify != nil:
			job.Notify(r.Note)
		case r.Warning != "" && job.Warn != nil:
			job.Warn(r.Warning)
		case r.Exit == nil:
		case r.Lingers:
			go supervisor.wait()
			return *r.Exit, nil
		default:
			// Giving the signals back takes a while, which the supervisor needs for its exit anyway.
			stopRelaying()
			supervisor.wait()
			if r.Error != nil {
				return *r.Exit, r.Error
			}
			return *r.Exit, nil
		}
	}
}

// supervisorProcess is a supervisor as its caller sees it.
type supervisorProcess struct{ *exec.Cmd }

func startSupervisor(job Job) (supervisorProcess, *link, error) {
	// No other job's supervisor may inherit this one's end of the link.
	supervisors.Lock()
	defer supervisors.Unlock()
	if err := becomeSubreaper(); err != nil {
		return supervisorProcess{}, nil, err
	}
	link, theirs, err := newLink()
	if err != nil {
		return supervisorProcess{}, nil, err
	}
	defer unix.Close(theirs)
	cmd := &exec.Cmd{
		// This is the running executable even if an upgrade has replaced its file.
		Path: "/proc/self/exe",
		Args: append([]string{supervisorName, strconv.Itoa(theirs)}, job.Args...),
		Env:  job.Env, Dir: job.Dir, Stdin: job.Stdin, Stdout: job.Stdout, Stderr: job.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: !job.Foreground},
	}
	if err := cmd.Start(); err != nil {
		link.close()
		return supervisorProcess{}, nil, err
	}
	supervisors.alive[cmd.Process.Pid] = true
	return supervisorProcess{cmd}, link, nil
}

func (s supervisorProcess) wait() {
	_ = s.Wait() // The last report has already said how the job ended.
	supervisors.Lock()
	defer supervisors.Unlock()
	delete(supervisors.alive, s.Process.Pid)
}

// cleanUpAfterDeath kills the processes that a dead supervisor left behind. They get no grace
// period, because only the supervisor knew when the lease ends.
func (s supervisorProcess) cleanUpAfterDeath(job Job) (Exit, error) {
	killOrphans(s.Process.Pid)
	s.wait()
	// A signal to the whole job can come before the supervisor is ready to catch it.
	signal := s.ProcessState.Sys().(syscall.WaitStatus).Signal()
	if slices.Contains(relayed, signal) {
		return Exit{Status: statusSignal + int(signal), Interrupt: signal}, nil
	}
	code := api.Failed
	if job.Lock != nil {
		code = api.Lost
	}
	return Exit{Status: statusSignal + int(unix.SIGKILL)},
		api.Errorf(code, "the supervisor of the command died (%v), so the command was killed", s.ProcessState)
}

// PassOnInterrupt kills this process with SIGINT if SIGINT ended the job. A shell leaves a
// loop at Ctrl-C only if its child dies of that signal.
func (e Exit) PassOnInterrupt() {
	if e.Interrupt == unix.SIGINT && e.Status == statusSignal+int(unix.SIGINT) {
		_ = unix.Kill(os.Getpid(), unix.SIGINT)
		time.Sleep(time.Second) // The signal may be delivered to another thread.
	}
}
