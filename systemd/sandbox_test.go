package systemd

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSandboxIsTheUnitsWithItsDropInsAndNoneOfItsCommands(t *testing.T) {
	shipped, err := os.ReadFile("units/" + Service)
	require.NoError(t, err)
	const dropIn = "\n# override.conf\n[Service]\nUser=clock\nAmbientCapabilities=CAP_IPC_OWNER\nReadWritePaths=/a \\\n/b\n"
	sandbox, err := parseSandbox(strings.NewReader(string(shipped) + dropIn))
	require.NoError(t, err)

	assert.Equal(t, "clock", sandbox.User)
	assert.Subset(t, sandbox.settings, []string{
		"PrivateDevices=yes", "ProtectSystem=strict", "ReadWritePaths=/a  /b",
		"AmbientCapabilities=CAP_SYS_TIME CAP_NET_BIND_SERVICE CAP_IPC_OWNER",
	})
	for _, setting := range sandbox.settings {
		assert.NotRegexp(t, `^(Exec|Type|Restart|Watchdog|Wants|WantedBy)`, setting)
	}

	_, err = parseSandbox(strings.NewReader("# Unit ntpd-lite.service is masked.\n"))
	assert.ErrorContains(t, err, "masked")
}

func FuzzSandbox(f *testing.F) {
	shipped, err := os.ReadFile("units/" + Service)
	require.NoError(f, err)
	f.Add(string(shipped))
	f.Add("[Service]\nUser=clock\nExecStart=/a\nAmbientCapabilities=A\nAmbientCapabilities=~B\nReadWritePaths=/a \\\n/b\n[Unit]\nWants=c\n")
	f.Fuzz(func(t *testing.T, text string) {
		sandbox, err := parseSandbox(strings.NewReader(text))
		if err != nil {
			require.ErrorContains(t, err, Service)
			return
		}
		require.NotEmpty(t, sandbox.User)
		for _, setting := range sandbox.settings {
			require.NotRegexp(t, `^Exec(Condition|Start|Reload|Stop)`, setting, "a trial runs none of the service's commands")
		}
	})
}
