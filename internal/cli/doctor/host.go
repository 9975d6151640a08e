package doctor

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/cristian"
	"github.com/ntpd-lite/ntpd-lite/internal/cli/display"
	"github.com/ntpd-lite/ntpd-lite/internal/version"
)

func (e *examination) daemon() {
	if e.BadConfig != nil {
		e.report(Problem, "correct it, or the daemon's next start fails; 'ntpd-lite check' shows the result", "%v", e.BadConfig)
	}
	switch status := e.Status; {
	case status == nil:
		e.report(Problem, "", "%v", e.NoDaemon)
	case !status.Synchronized:
		e.report(Problem, status.Why.Remedy, "not synchronised: %s", status.Why.What)
	case status.Bound != nil:
		e.report(OK, "", "synchronised to %s, within ±%v of UTC", status.Source, status.Bound)
	case status.Reference == api.ReferenceLocal && status.Source != "":
		e.report(Warning, ownClockRemedy, "%s%s", status.Source, servesOwnClock)
	case status.Sourceless:
		e.report(OK, "", "synchronised without UTC, since no source is configured")
	default:
		e.report(Warning, "add a server line, on this host or any of its mesh, if UTC matters", "the time that is kept may be any distance from UTC")
	}
}

func (e *examination) otherDaemons() {
	for _, rival := range e.Rivals {
		if e.Status != nil && e.Status.Clock != "system" {
			e.report(OK, "", "%s (pid %d) has the system clock, which this daemon leaves alone", rival.Name, rival.PID)
			continue
		}
		e.report(Problem, "disable its service: two daemons that steer one clock spoil each other's work",
			"%s (pid %d) steers the system clock too", rival.Name, rival.PID)
	}
	e.pass("no other time daemon runs")
}

func (e *examination) hardwareClock() {
	// Time zones differ from UTC by multiples of zoneStep.
	const zoneStep = 15 * time.Minute
	const slack = 2 * time.Second
	systemIsRight := e.Status != nil && e.Status.Synchronized && e.Status.Clock == "system"
	rtc := e.RTC
	offset := e.RTC.Offset.Abs()
	isZoneOffset := offset > zoneStep/2 && (offset-offset.Round(zoneStep)).Abs() < 30*slack
	switch {
	case errors.Is(rtc.Err, fs.ErrNotExist):
		e.report(Skipped, "", "this host has no hardware clock")
	case errors.Is(rtc.Err, fs.ErrPermission):
		e.report(Skipped, "", "only root may read the hardware clock")
	case errors.Is(rtc.Err, syscall.EBUSY):
		e.report(Warning, "if this lasts, 'fuser -v /dev/rtc' names it", "another program has the hardware clock open")
	case rtc.Err != nil:
		e.report(Warning, "replace its battery, then run 'timesync rtc save'", "the hardware clock is of no use: %v", rtc.Err)
	case rtc.Shown.Before(version.Floor) || systemIsRight && offset > 24*time.Hour:
		e.report(Warning, "run 'timesync rtc save'; if it is wrong again after a power cut, replace its battery",
			"the hardware clock shows %s, so the next boot starts with a wrong date", rtc.Shown.UTC().Format(time.DateTime))
	case rtc.Local:
		e.report(Warning, "unless Windows boots here too, run 'timedatectl set-local-rtc 0'", "the hardware clock keeps local time, so it is not kept set")
	case systemIsRight && isZoneOffset:
		e.report(Warning, "have whatever sets it use UTC, or run 'timedatectl set-local-rtc 1'",
			"the hardware clock is %v off, as if it were set to a time zone", api.Duration(offset.Round(zoneStep)))
	case systemIsRight && offset > slack:
		e.report(Warning, "run 'timesync rtc save'", "the hardware clock is %v off", api.Duration(offset))
	default:
		e.pass("the hardware clock runs, %v from the system's", api.Duration(offset))
	}
}

func (e *examination) serving() {
	if e.Status == nil || e.Status.Server == nil {
		return
	}
	server := e.Status.Server
	for _, warning := range e.Status.Warnings {
		if strings.HasPrefix(warning.What, "not serving") {
			e.report(Problem, warning.Remedy, "%s", warning.What)
		}
	}
	switch denied := server.Dropped["denied"]; {
	case len(server.Listening) == 0:
	case server.Answered == 0 && denied > 0:
		e.report(Warning, "add an allow line for the clients' network", "every request so far came from an address that is not allowed (%d)", denied)
	case server.Answered == 0 && e.Status.Uptime.Std() > time.Hour:
		e.report(Warning, "if there are clients, let UDP port 123 in through this host's firewall",
			"no request has reached %s in %v", strings.Join(server.Listening, ", "), api.Duration(e.Status.Uptime.Std().Round(time.Minute)))
	}
	e.pass("%s answered on %s", display.Count(server.Answered, "request"), strings.Join(server.Listening, ", "))
}

func (e *examination) voters() {
	if e.Mesh == nil {
		return
	}
	voters := 0
	var down []string
	for _, peer := range e.Mesh.Peers {
		if peer.Voter {
			voters++
			if !peer.Up {
				down = append(down, peer.Name)
			}
		}
	}
	remedy := "have three voters or more: add node lines, then run 'timesync voters add NAME'"
	if len(down) > 0 {
		remedy = "bring back " + strings.Join(down, ", ") + "; for a host that is gone for good, see 'timesync voters replace'"
	}
	up := voters - len(down)
	needed := cristian.Majority(voters)
	switch {
	case voters == 0:
		e.report(Problem, "start every node once; 'timesync peers' says which are missing", "the mesh has no voters yet, and so no locks or data")
	case up < needed:
		e.report(Problem, remedy, "%d of %d voters can be reached, and locks and data need %d", up, voters, needed)
	case up == needed:
		e.report(Warning, remedy, "there is no spare voter: %d of %d are up, and one more failure stops locks and data", up, voters)
	default:
		e.pass("%d of %d voters are up, so %d may fail", up, voters, up-needed)
	}
}
