//go:build guest

package guest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	chronyFile = "/etc/chrony/chrony.conf"
	siteFile   = "/etc/chrony/conf.d/site.conf"
)

// TestFullChrony puts a host that was taken from chrony through what a fleet's tools do to it.
func TestFullChrony(t *testing.T) {
	// The administrator's drop-in would start chronyd, if it were left to apply to the stand-in.
	write(t, "/etc/systemd/system/chrony.service.d/override.conf",
		"[Service]", "Restart=always", "ExecStart=", "ExecStart=!/usr/sbin/chronyd -r")
	installChrony(t)
	sh(t, "systemctl enable --now chrony-wait")
	require.True(t, t.Run("no-usable-source", testNoUsableSource))
	require.True(t, t.Run("a-source-is-lost", testSourceIsLost))
	require.True(t, t.Run("interrupted", testInterruptedTakeover))
	require.Contains(t, sh(t, handover+"take"), "in place of chrony")
	t.Run("commands", testCommands)
	t.Run("failures", testFailuresAreReported)
	t.Run("timedatectl", func(t *testing.T) { testTimedatectl(t, "chrony") })
	t.Run("cloud-init", func(t *testing.T) { testCloudInit(t, "chrony") })
	t.Run("ansible", testAnsible)
	t.Run("give-back-refused", testGiveBackRefused)
	t.Run("its-package", testChronysPackage)
	// The next boot waits for the time before it starts the tests, so it needs its network sooner than they do.
	write(t, "/etc/network/interfaces.d/eth0", "auto eth0", "iface eth0 inet static", "address 10.77.0.100/24")
}

func TestFullChronyAgain(t *testing.T) {
	requireOursAlone(t, "chrony", "chronyd", "chrony-wait")
	assert.NotContains(t, sh(t, "journalctl --boot"), "ordering cycle")
	restarts(t, "systemctl restart chrony")

	sh(t, handover+"give-back")
	awaitService(t, "chrony", "active enabled")
	awaitService(t, "ntpd-lite", "inactive disabled")
	awaitChronyc(t, "_chrony")
	assert.Equal(t, "enabled", sh(t, "systemctl is-enabled chrony-wait"))
	assert.NoDirExists(t, "/etc/systemd/system.attached")
	sh(t, handover+"give-back; systemctl restart chronyd")
	assert.Equal(t, "inactive", property(t, "ActiveState"))
}

// keeps runs a script, which must not disturb the daemon.
func keeps(t *testing.T, script string) {
	t.Helper()
	pid := property(t, "MainPID")
	sh(t, script)
	assert.Equal(t, pid, property(t, "MainPID"), script)
}

func testNoUsableSource(t *testing.T) {
	sh(t, "cp "+chronyFile+" /tmp/kept; sed -i 's/^server .*/& noselect/' "+chronyFile)
	report := sh(t, install)
	assert.Contains(t, report, "no usable source")
	assert.Contains(t, report, "chrony keeps running")
	sh(t, "cp /tmp/kept "+chronyFile)
}

// Ours is synchronised, but cannot reach one of the two servers.
func testSourceIsLost(t *testing.T) {
	write(t, siteFile, "server "+serverToo+" iburst minpoll 0 maxpoll 0")
	sh(t, "systemctl restart chrony")
	succeeds(t, "test $(chronyc -c sources | cut -d, -f6 | grep -c 77) = 2")
	dropIn(t, "[Service]", "IPAddressAllow=", "IPAddressAllow="+server)
	report := fails(t, handover+"take")
	t.Log(report)
	assert.Contains(t, report, "a source that worked no longer does: "+serverToo)
	assert.NotContains(t, report, "the clock was synchronised")
	awaitService(t, "chrony", "active enabled")
	sh(t, "rm "+siteFile+"; systemctl restart chrony")
	awaitChronySynchronised(t)
}

// The administrator's connection drops during the trial.
func testInterruptedTakeover(t *testing.T) {
	dropIn(t, "[Service]", "PrivateNetwork=yes")
	pid := sh(t, "setsid "+handover+"take --wait 600 >/tmp/report 2>&1 & echo $!")
	succeeds(t, "grep waiting /tmp/report")
	assert.Equal(t, "enabled", sh(t, "systemctl is-enabled chrony"), "a boot would bring chrony back")
	sh(t, "kill -HUP -"+pid)
	succeeds(t, "grep 'rolled back' /tmp/report")
	awaitChronySynchronised(t)
}

func testCommands(t *testing.T) {
	requireOursAlone(t, "chrony", "chronyd", "chrony-wait")
	awaitService(t, "ntpd-lite-wait", "active enabled")
	for _, command := range []string{
		"systemctl enable chrony.service; systemctl restart chrony.service", // as FreeIPA does
		"systemctl enable chronyd; systemctl try-restart chronyd",
		"service chrony restart",
		"/etc/init.d/chrony restart",
		"systemctl restart ntpd-lite",
		"systemctl revert ntpd-lite; systemctl restart ntpd-lite chrony",
	} {
		restarts(t, command)
		requireOursAlone(t, "chrony")
	}
	succeeds(t, "chronyc -d waitsync 4 0 0 3")

	// FreeIPA refuses to install beside these, and playbooks stop them.
	for _, other := range []string{"ntp", "ntpd", "systemd-timesyncd"} {
		fails(t, "systemctl is-enabled "+other+" || systemctl is-active "+other)
	}
	keeps(t, "systemctl reload chrony; systemctl restart chrony-wait; systemctl stop chrony-wait")

	for _, name := range []string{"chrony", "chronyd", "ntpd-lite"} {
		sh(t, "systemctl disable --now "+name)
		assert.Equal(t, "inactive", property(t, "ActiveState"), name)
		awaitService(t, "ntpd-lite", "inactive disabled")
		awaitService(t, "chrony", "inactive disabled")
		sh(t, "systemctl try-restart chrony")
		assert.Equal(t, "inactive", property(t, "ActiveState"), name)
		sh(t, "systemctl enable --now "+name)
		awaitService(t, "ntpd-lite", "active enabled")
		awaitService(t, "chrony", "active enabled")
	}
}

func testFailuresAreReported(t *testing.T) {
	write(t, siteFile, "sever x")
	fails(t, "systemctl reload chrony")
	requireOursAlone(t, "chrony")
	fails(t, "systemctl restart chrony")
	awaitService(t, "chrony", "inactive enabled")
	sh(t, "rm "+siteFile+"; systemctl start chrony")

	for range 6 {
		pid := property(t, "MainPID")
		sh(t, "kill -KILL "+pid)
		eventually(t, func(c *assert.CollectT) { assert.NotContains(c, []string{"0", pid}, property(c, "MainPID")) })
		requireOursAlone(t, "chrony")
	}

	sh(t, "kill -TERM "+property(t, "MainPID"))
	awaitService(t, "chrony", "inactive enabled")
	sh(t, "systemctl start chrony")
}

func testTimedatectl(t *testing.T, name string) {
	setNTP(t, false)
	awaitService(t, "ntpd-lite", "inactive disabled")
	awaitService(t, name, "inactive disabled")
	for range 2 {
		setNTP(t, true)
		awaitService(t, "ntpd-lite", "active enabled")
		awaitService(t, name, "active enabled")
	}
	assert.Equal(t, "yes", sh(t, "timedatectl show --value --property NTP"))
	requireOursAlone(t, name)
}

func testCloudInit(t *testing.T, client string) {
	write(t, "/etc/cloud/cloud.cfg.d/ntp.cfg", "ntp: {enabled: true, ntp_client: "+client+", servers: ["+serverToo+"]}")
	t.Log(sh(t, "cloud-init single --name ntp --frequency always"))
	awaitSources(t, serverToo)
	requireOursAlone(t, client)
	awaitRightTime(t)
}

func testAnsible(t *testing.T) {
	write(t, "/tmp/play.yaml", `
- hosts: localhost
  gather_facts: false
  tasks:
    - copy: {dest: `+chronyFile+`, content: "server `+server+` iburst\nkeyfile /etc/chrony/chrony.keys\n"}
      notify: restart
    - systemd: {name: chrony, state: started, enabled: true}
    - service: {name: chrony, state: started, enabled: true, use: service}
    - service_facts:
    - assert: {that: "ansible_facts.services['chrony.service'].status == 'enabled'"}
  handlers:
    - {name: restart, systemd: {name: chronyd, state: restarted}}`)
	const play = "LC_ALL=C.UTF-8 HOME=/root ansible-playbook /tmp/play.yaml"
	restarts(t, play)
	awaitSources(t, server)
	assert.Contains(t, sh(t, play), "changed=0")
	requireOursAlone(t, "chrony")
}

func testGiveBackRefused(t *testing.T) {
	pid := property(t, "MainPID")
	sh(t, "systemctl mask --now chrony")
	assert.Contains(t, fails(t, handover+"give-back"), "systemctl unmask chrony")
	assert.Equal(t, pid, property(t, "MainPID"))
	restarts(t, "systemctl restart ntpd-lite")
	sh(t, "systemctl unmask chrony; systemctl start chrony")
	requireOursAlone(t, "chrony")

	// chronyd does not know this directive.
	write(t, siteFile, "samplelog /var/lib/ntpd-lite/samples")
	sh(t, "echo confdir /etc/chrony/conf.d >>"+chronyFile)
	assert.Contains(t, fails(t, handover+"give-back"), "chrony did not start")
	sh(t, "rm "+siteFile)
	requireOursAlone(t, "chrony")
	awaitService(t, "ntpd-lite", "active enabled")
	awaitService(t, "chrony", "active enabled")
}

func testChronysPackage(t *testing.T) {
	for _, step := range []string{installChronyPackage, "dpkg --remove chrony", installChronyPackage, "dpkg --purge chrony"} {
		keeps(t, step)
		awaitService(t, "chrony", "active enabled")
		awaitService(t, "ntpd-lite", "active enabled")
		requireOursAlone(t, "chronyd")
	}
	assert.Contains(t, fails(t, handover+"give-back"), "no longer installed")

	// The new package has a new group, to which it gives the keys.
	sh(t, installChronyPackage)
	requireOursAlone(t, "chrony")
	awaitChronyc(t, "ntpd-lite")
	restarts(t, "systemctl restart chrony")
	awaitRightTime(t)
}
