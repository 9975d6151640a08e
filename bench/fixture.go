package main

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"io"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

var (
	largeShare = flag.Float64("share", 1, "for commands: shrink the large inputs to this `fraction`, to see how times grow")
	countCPU   = flag.Bool("cpu", false, "for commands: give the CPU time of all processes, which a busy machine changes less")
)

// fixture is a set of daemons and files, either small or large, on which operations are timed.
type fixture struct {
	*trial
	large bool
	// daemon is the one that commands reach.
	daemon    *rig.Daemon
	processes []*rig.Process
	// words holds what $NAME stands for in a command.
	words map[string]string
}

// operation is a command or a call.
type operation struct {
	what string
	do   func() error
	// before, unless nil, prepares each repetition, and is not timed.
	before func() error
}

func (e operation) after(before func() error) operation {
	e.before = before
	return e
}

// commandsPart returns a part that sets up a small fixture and a large one, and times the same
// operations on each.
func commandsPart(name string, set func(*fixture) []operation) part {
	measure := func(t *trial) {
		var figures []figure
		for _, large := range []bool{false, true} {
			// A trial of its own stops the daemons before the next fixture.
			s := &fixture{trial: &trial{options: t.options, name: name}, large: large, words: map[string]string{}}
			s.run(func(*trial) {
				for i, e := range set(s) {
					if large {
						figures[i].Ours = s.time(e)
					} else {
						figures = append(figures, figure{What: e.what + ": large, ms", Peer: "small", Theirs: s.time(e), LowerIsBetter: true})
					}
				}
			})
			if s.failed {
				t.Fatalf("a fixture was cut short")
			}
		}
		for _, f := range figures {
			t.record(f)
		}
	}
	return part{name, measure}
}

// size returns the size of an input in this fixture.
func (s *fixture) size(small, large int) int {
	if !s.large {
		return small
	}
	return max(small, int(float64(large)**largeShare))
}

// time repeats an operation for a tenth of a turn, and returns the median in ms. Unless it is
// slow, it runs at least three times, since the first run may be delayed by work that the
// previous operation left behind.
func (s *fixture) time(e operation) float64 {
	must := func(step func() error) {
		if err := step(); err != nil {
			s.Fatalf("%s: %v", e.what, err)
		}
	}
	var took []float64
	for first := time.Now(); len(took) == 0 || time.Since(first) < s.length/10 || len(took) < 3 && time.Since(first) < s.length/2; {
		if e.before != nil {
			must(e.before)
		}
		began := s.clock()
		must(e.do)
		took = append(took, micros(s.clock()-began)/1000)
	}
	return quantile(took, 0.5)
}

var launched = time.Now()

func (s *fixture) clock() time.Duration {
	if !*countCPU {
		return time.Since(launched)
	}
	var ended unix.Rusage
	s.must(unix.Getrusage(unix.RUSAGE_CHILDREN, &ended))
	used := rig.CPUTime(s.trial, os.Getpid()) + time.Duration(ended.Utime.Nano()+ended.Stime.Nano())
	for _, p := range s.processes {
		if p.Running() {
			used += rig.CPUTime(s.trial, p.Pid())
		}
	}
	return used
}

// startMesh starts three daemons, which all can lock and store, and makes the first the fixture's.
func (s *fixture) startMesh() *rig.Mesh {
	m := rig.StartMesh(s, 3)
	m.AwaitLocks()
	m.AwaitStores()
	for _, node := range m.Nodes {
		s.processes = append(s.processes, node.Process)
	}
	s.daemon = m.Nodes[0].Daemon
	return m
}

// file writes a head and then count lines, and lets $name stand for the file.
func (s *fixture) file(name, head string, count int, line func(i int) string) string {
	text := []string{head}
	for i := range count {
		text = append(text, line(i))
	}
	s.words[name] = rig.File(s, name, strings.Join(text, "\n")+"\n")
	return s.words[name]
}

// command is the operation of a timesync command, which must succeed. Its output is
// dropped, and a last word such as <$NAME names its input.
func (s *fixture) command(line string) operation {
	return operation{what: "timesync " + line, do: func() error {
		args, input, redirected := strings.Cut(s.expand(line), "<")
		cmd := s.daemon.Command(strings.Fields(args)...)
		if redirected {
			file, err := os.Open(input)
			if err != nil {
				return err
			}
			defer file.Close()
			cmd.Stdin = file
		}
		return runSilently(cmd)
	}}
}

// commandUntil is the operation of a timesync command that does not end by itself. It lasts
// until a line of the output contains the text, in which $NAME is expanded too.
func (s *fixture) commandUntil(line, text string) operation {
	return operation{what: "timesync " + line + ", until it has caught up", do: func() error {
		cmd := s.daemon.Command(strings.Fields(s.expand(line))...)
		output, err := cmd.StdoutPipe()
		if err != nil {
			return err
		}
		if err := cmd.Start(); err != nil {
			return err
		}
		defer cmd.Wait()         //nolint:errcheck // It has been killed.
		defer cmd.Process.Kill() //nolint:errcheck // It may have ended.
		giveUp := time.AfterFunc(rig.Patience, func() { _ = cmd.Process.Kill() })
		defer giveUp.Stop()
		wanted := []byte(s.expand(text))
		lines := bufio.NewScanner(output)
		for lines.Scan() {
			if bytes.Contains(lines.Bytes(), wanted) {
				return nil
			}
		}
		return fmt.Errorf("it did not print %.40q", wanted)
	}}
}

// program is the operation of a program other than timesync, which must succeed.
func (s *fixture) program(path, line string) operation {
	return operation{what: filepath.Base(path) + " " + line, do: func() error {
		return runSilently(exec.Command(path, strings.Fields(s.expand(line))...))
	}}
}

func (s *fixture) expand(line string) string {
	return os.Expand(line, func(name string) string { return s.words[name] })
}

func runSilently(cmd *exec.Cmd) error {
	var complaint strings.Builder
	cmd.Stderr = &complaint
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%w: %s", err, &complaint)
	}
	return nil
}

// call is the operation of a function of package client.
func call(name string, do func() error) operation { return operation{what: name, do: do} }

// errorOf drops a result.
func errorOf[R any](_ R, err error) error { return err }

// errorIn reads a stream to its end.
func errorIn[R any](stream iter.Seq2[R, error]) error {
	for _, err := range stream {
		if err != nil {
			return err
		}
	}
	return nil
}

// readUntil reads a stream that does not end by itself, up to the first item for which done is true.
func readUntil[R any](stream iter.Seq2[R, error], done func(R) bool) error {
	for item, err := range stream {
		if err != nil || done(item) {
			return err
		}
	}
	return io.ErrUnexpectedEOF
}
