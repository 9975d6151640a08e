package main

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// programCosts gives the size and the start-up time of each program, beside those of an empty Go program.
func programCosts(t *trial) {
	const peer = "empty"
	dir := rig.Dir(t)
	buildAsPackaged(t, dir+"/", "./cmd/...")
	empty := filepath.Join(dir, peer)
	buildAsPackaged(t, empty, rig.File(t, "empty.go", "package main\n\nfunc main() {}\n"))
	megabytes := func(path string) float64 {
		info, err := os.Stat(path)
		t.must(err)
		return float64(info.Size()) / 1e6
	}
	starts := func(path string) func() lockResult {
		return running(t, func(int) *exec.Cmd { return exec.Command(path, "--version") })
	}
	for _, name := range []string{"timesync", "ntpd-lite"} {
		program := filepath.Join(dir, name)
		t.record(figure{What: name + ", MB", Ours: megabytes(program), Peer: peer, Theirs: megabytes(empty), LowerIsBetter: true})
		record := comparing(t, peer, starts(program), starts(empty))
		record(figure{What: name + " --version, median ms", LowerIsBetter: true}, paceMedian)
		record(figure{What: name + " --version, CPU ms", LowerIsBetter: true}, paceCPU)
	}
}

// buildAsPackaged builds with the options of systemd/package.
func buildAsPackaged(t *trial, output, source string) {
	build := exec.Command("go", "build", "-trimpath", "-tags", "urfave_cli_no_docs", "-ldflags=-s", "-o", output, source)
	build.Dir = rig.Source(t)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	t.must(runSilently(build))
}
