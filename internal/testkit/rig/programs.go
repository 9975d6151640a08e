package rig

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
)

const module = "github.com/ntpd-lite/ntpd-lite"

// PeersVariable names a folder into which Debian's packages of the peers were
// unpacked. Without it, peers are looked for on PATH.
const PeersVariable = "NTPD_LITE_PEERS"

var source = sync.OnceValues(func() (string, error) {
	listed, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return "", fmt.Errorf("finding the source: %w", err)
	}
	return strings.TrimSpace(string(listed)), nil
})

// Source returns the root of the checkout.
func Source(t T) string {
	t.Helper()
	root, err := source()
	must(t, err)
	return root
}

var build = sync.OnceValues(func() (string, error) {
	root, err := source()
	if err != nil {
		return "", err
	}
	// go test reuses a result until a file that the test looked at changes.
	err = filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		switch {
		case path != root && strings.HasPrefix(filepath.Base(path), "."):
			if info, _ := os.Lstat(path); info != nil && info.IsDir() {
				return filepath.SkipDir
			}
		case strings.HasSuffix(path, ".go"):
			_, err = os.Stat(path)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	bin := filepath.Join(root, ".build") + "/"
	// The tests of several packages may build at once. Under the lock, all but the first
	// find the programs up to date, and so do not replace one that is about to be run.
	lock, err := os.Open(root)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	if !underRaceDetector() {
		return bin, goBuild(root, "CGO_ENABLED=0", "-o", bin, "./cmd/...")
	}
	// The daemon has the goroutines. Starting timesync under the detector would only slow the tests.
	bin += "race/"
	if err := goBuild(root, "CGO_ENABLED=0", "-o", bin, "./cmd/timesync"); err != nil {
		return "", err
	}
	return bin, goBuild(root, "CGO_ENABLED=1", "-race", "-o", bin, "./cmd/ntpd-lite")
})

func goBuild(root, variable string, args ...string) error {
	// The tag is that of the package and the image.
	cmd := exec.Command("go", append([]string{"build", "-tags", "urfave_cli_no_docs"}, args...)...)
	cmd.Dir = root
	cmd.Env = append(os.Environ(), variable)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building the programs: %w\n%s", err, out)
	}
	return nil
}

// underRaceDetector reports whether the tests were built with -race. The daemon then is too.
func underRaceDetector() bool {
	info, known := debug.ReadBuildInfo()
	return known && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Program returns the path of "ntpd-lite" or "timesync", built from this source.
func Program(t T, name string) string {
	t.Helper()
	bin, err := build()
	must(t, err)
	return filepath.Join(bin, name)
}

// ReleasedVariable names a folder with the programs of the last release.
const ReleasedVariable = "NTPD_LITE_RELEASED"

// Released returns that folder, for Daemon.Programs. It skips the test if there is none.
func Released(t T) string {
	t.Helper()
	dir := os.Getenv(ReleasedVariable)
	if dir == "" {
		t.Skipf("needs the last release: run .ci/released DIR and set %s=DIR", ReleasedVariable)
	}
	return dir
}

// Peer returns a command that runs another project's program, such as "chronyc"
// or "gpsd". It skips the test if the program is missing.
func Peer(t T, name string, args ...string) *exec.Cmd {
	t.Helper()
	root := os.Getenv(PeersVariable)
	if root == "" {
		path, err := exec.LookPath(name)
		if err != nil {
			t.Skipf("needs %s: run .ci/peers DIR and set %s=DIR", name, PeersVariable)
		}
		return exec.Command(path, args...)
	}
	for _, dir := range []string{"usr/sbin", "usr/bin", "sbin", "bin", "usr/lib/nagios/plugins"} {
		path, err := exec.LookPath(filepath.Join(root, dir, name))
		if err != nil {
			continue
		}
		libraries, _ := filepath.Glob(root + "/usr/lib/*-linux-gnu*")
		ntpsec, _ := filepath.Glob(root + "/usr/lib/*-linux-gnu*/ntp")
		cmd := exec.Command(path, args...)
		cmd.Env = append(os.Environ(),
			"PYTHONPATH="+root+"/usr/lib/python3/dist-packages",
			"LD_LIBRARY_PATH="+strings.Join(append(libraries, ntpsec...), ":"))
		return cmd
	}
	t.Skipf("needs %s, which is not under %s", name, root)
	return nil
}
