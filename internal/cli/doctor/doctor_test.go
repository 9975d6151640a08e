package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

func healthy() Evidence {
	return Evidence{
		Status: &api.Status{Clock: "system", ClockStatus: api.ClockStatus{Synchronized: true, Source: "a", Bound: new(api.Duration(1))}},
		Sources: []api.Source{
			{Name: "a", State: api.SourceSelected}, {Name: "b", State: api.SourceCombined}, {Name: "c", State: api.SourceCombined},
		},
		Mesh: &api.Peers{Peers: []api.Peer{{Name: "n0", Up: true, Voter: true}, {Name: "n1", Up: true, Voter: true}, {Name: "n2", Up: true, Voter: true}}},
		RTC:  RTC{Shown: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), Offset: time.Second},
	}
}

func all(state api.SourceState) func(*Evidence) {
	return func(e *Evidence) {
		for i := range e.Sources {
			e.Sources[i].State = state
			e.Sources[i].Offset = api.Duration(time.Duration(i) * time.Second)
		}
	}
}

func TestHealthyHostPassesEveryCheck(t *testing.T) {
	report := Examine(healthy())
	assert.True(t, report.Healthy)
	assert.Len(t, report.Findings, 8)
	for _, finding := range report.Findings {
		assert.Equal(t, OK, finding.Level, finding)
	}
}

func TestLackOfUTCIsAWarningOnlyWhereASourceIsConfigured(t *testing.T) {
	for sourceless, want := range map[bool]Level{true: OK, false: Warning} {
		evidence := healthy()
		evidence.Status.Bound = nil
		evidence.Status.Sourceless = sourceless
		finding := Examine(evidence).Findings[0]
		require.Equal(t, "daemon", finding.Check)
		assert.Equal(t, want, finding.Level)
	}
}

func TestEachFaultIsFoundOnceWithARemedy(t *testing.T) {
	silent := api.Problem{What: "c does not answer", Remedy: "start it"}
	for _, fault := range []struct {
		check string
		level Level
		says  string
		cause func(*Evidence)
	}{
		{"dns", Problem, "no name can be looked up: a, b, c", all(api.SourceUnresolved)},
		{"agreement", Problem, "a and c are 2s apart", all(api.SourceUndecided)},
		{"agreement", Warning, "just two sources", func(e *Evidence) { e.Sources = e.Sources[:2] }},
		{"network", Warning, "c does not answer", func(e *Evidence) {
			e.Sources[2].State = api.SourceUnreachable
			e.Sources[2].Why = &silent
			e.Status.Warnings = []api.Problem{silent}
		}},
		{"agreement", Warning, "c (10.0.0.3) is outvoted", func(e *Evidence) {
			e.Sources[2] = api.Source{Name: "c", Address: "10.0.0.3:123", State: api.SourceFalseticker, Why: &api.Problem{What: "is outvoted", Remedy: "repair it"}}
			e.Status.Warnings = []api.Problem{{What: "c (10.0.0.3) is outvoted", Remedy: "repair it"}}
		}},
		{"dns", Warning, "c does not answer", func(e *Evidence) {
			e.Sources[2].State = api.SourceUnresolved
			e.Sources[2].Why = &silent
			e.Sources = append(e.Sources, e.Sources[2])
		}},
		{"refclocks", Warning, "c (SHM 0) does not answer", func(e *Evidence) {
			e.Sources[2].Address = "SHM 0"
			e.Sources[2].State = api.SourceUnreachable
			e.Sources[2].Why = &silent
		}},
		{"smearing", Warning, "time.google.com", func(e *Evidence) { e.Sources[1].Name = "time.google.com" }},
		{"rivals", Problem, "chronyd (pid 7)", func(e *Evidence) { e.Rivals = []Process{{"chronyd", 7}} }},
		{"rtc", Warning, "shows 2001", func(e *Evidence) { e.RTC.Shown = time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC) }},
		{"rtc", Warning, "time zone", func(e *Evidence) { e.RTC.Offset = -2*time.Hour + time.Second }},
		{"rtc", Warning, "40s off", func(e *Evidence) { e.RTC.Offset = 40 * time.Second }},
		{"rtc", Warning, "does not tick", func(e *Evidence) { e.RTC.Err = errors.New("it does not tick") }},
		{"voters", Warning, "no spare voter", func(e *Evidence) { e.Mesh.Peers[1].Up = false }},
		{"voters", Warning, "no spare voter", func(e *Evidence) { e.Mesh.Peers[1].Voter = false }},
		{"voters", Problem, "1 of 3 voters", func(e *Evidence) {
			e.Mesh.Peers[1].Up = false
			e.Mesh.Peers[2].Up = false
		}},
		{"serving", Warning, "no request has reached", func(e *Evidence) {
			e.Status.Server = &api.ServerStatus{Listening: []string{"0.0.0.0:123"}}
			e.Status.Uptime = api.Duration(2 * time.Hour)
		}},
		{"other", Warning, "c does not answer", func(e *Evidence) { e.Status.Warnings = []api.Problem{silent} }},
	} {
		evidence := healthy()
		fault.cause(&evidence)
		report := Examine(evidence)
		var bad []Finding
		for _, finding := range report.Findings {
			if finding.Level != OK {
				bad = append(bad, finding)
			}
		}
		require.Len(t, bad, 1, fault.says)
		assert.Equal(t, Finding{fault.check, fault.level, bad[0].Problem}, bad[0])
		assert.Contains(t, bad[0].What, fault.says)
		assert.NotEmpty(t, bad[0].Remedy)
		assert.Equal(t, fault.level != Problem, report.Healthy)
	}
}

func TestAFirewallIsBlamedOnlyForServersThatMayBeBehindOne(t *testing.T) {
	verdict := func(address, remedy string) string {
		e := Evidence{NoDaemon: errors.New("no daemon")}
		for _, name := range []string{"a", "b"} {
			why := &api.Problem{What: name + " fails", Remedy: remedy}
			e.Sources = append(e.Sources, api.Source{Name: name, Address: address, State: api.SourceUnreachable, Why: why, Authenticated: true})
		}
		return fmt.Sprint(Examine(e).Findings)
	}
	assert.Regexp(t, "firewall most likely.*TCP port 4460", verdict("10.0.0.1:4460", "check that no firewall blocks it"))
	assert.NotContains(t, verdict("10.0.0.1:4460", "set the clock roughly right"), "firewall")
	assert.NotContains(t, verdict("SHM 0", "check the wiring"), "server")
}

func TestHarmlessConditionsAreNotReportedAsFaults(t *testing.T) {
	e := healthy()
	e.Status.Clock = "software"
	e.Rivals = []Process{{"chronyd", 7}}
	e.RTC = RTC{Err: fs.ErrNotExist}
	for _, finding := range Examine(e).Findings {
		assert.Contains(t, []Level{OK, Skipped}, finding.Level, finding)
	}
}
