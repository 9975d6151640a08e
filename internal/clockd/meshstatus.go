package clockd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ntpd-lite/ntpd-lite/berkeley"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/clockd/lan"
	"github.com/ntpd-lite/ntpd-lite/internal/control"
	"github.com/ntpd-lite/ntpd-lite/internal/meshlink"
)

// failureShownFor is how long the status names a failure after the mesh has recovered from it.
const failureShownFor = 10 * time.Second

func (p *meshPart) describe(status *api.Status) {
	state := p.current()
	if state.station == nil {
		return
	}
	status.MeshProcess = &api.MeshProcess{Failures: state.failures}
	if state.process != nil {
		status.MeshProcess.PID = state.process.cmd.Process.Pid
	}
	if state.failure != nil {
		status.MeshProcess.LastFailure = state.failure.Error()
	}
	var report meshlink.Report
	err := state.down
	if err == nil {
		report, err = state.process.reports.query()
	}
	if err != nil {
		describeOutage(status, err, p.keeper.HasSources())
		return
	}
	status.Mesh = report.Status
	status.MeshProcess.Running = true
	status.MeshProcess.Goroutines = report.Goroutines
	status.MeshProcess.HeapGoal = report.HeapGoal
	status.Warnings = append(status.Warnings, report.Warnings...)
	if state.failure != nil && time.Since(state.recovered) < failureShownFor {
		status.Warnings = append(status.Warnings, api.Problem{
			What:   fmt.Sprintf("the mesh has just been restarted: %v", state.failure),
			Remedy: "see the log; this host's locks and open transactions were lost",
		})
	}
	p.describeLAN(status, state.station)
}

// describeOutage says why the mesh is out of order, and what that does to the clock.
func describeOutage(status *api.Status, why error, hasSources bool) {
	needsMesh := status.Reference == api.ReferenceNone && !hasSources
	if needsMesh && errors.Is(why, errMeshStarting) {
		// Nothing has failed, so there is nothing to look for in the log.
		status.Why = &api.Problem{What: why.Error(), Remedy: "wait a few seconds"}
		return
	}
	problem := api.Problem{What: fmt.Sprintf("the mesh is not running: %v", why), Remedy: "it is tried again by itself"}
	if errors.Is(why, errUnresponsive) {
		problem = api.Problem{What: why.Error(), Remedy: "it is restarted by itself if this lasts"}
	}
	status.Warnings = append(status.Warnings, problem)
	const remedy = "check the daemon's log for why the mesh stopped, or add a 'server' line that this host can reach"
	switch {
	case needsMesh:
		status.Why = &api.Problem{What: "the mesh is not running, and there is no other source of time", Remedy: remedy}
	case status.Reference == api.ReferenceLAN:
		status.Warnings = append(status.Warnings, api.Problem{
			What: "the clock is coasting at its last rate, since its time came from the mesh", Remedy: remedy,
		})
	}
}

// describeLAN adds what Berkeley has found to a status.
func (p *meshPart) describeLAN(status *api.Status, station *lan.Station) {
	var found berkeley.Status
	station.Do(func(node *berkeley.Node) { found = node.Status() })
	if found.Spread != nil {
		status.Spread = new(api.Duration(*found.Spread))
	}
	status.Warnings = append(status.Warnings, found.Warnings...)
	if problem := station.Problem(); problem != nil {
		status.Warnings = append(status.Warnings, *problem)
	}
	switch {
	case found.Why == nil || status.Reference != api.ReferenceNone:
	case !p.keeper.HasSources():
		status.Why = found.Why
	case !slices.Contains(status.Warnings, *found.Why): // what is wrong with the sources comes first
		status.Warnings = append(status.Warnings, *found.Why)
	}
}

// serveLAN adds the operations on the LAN's clocks.
func (p *meshPart) serveLAN() {
	p.control.Handle(api.OpOffsets, control.Anyone, askMaster(p, api.OpOffsets, (*berkeley.Node).Offsets))
	p.control.Handle(api.OpSetTime, control.Admin, askMaster(p, api.OpSetTime, (*berkeley.Node).SetTime))
}

// askMaster returns a handler for a request that the Berkeley master must answer.
func askMaster[Args, Result any](p *meshPart, op api.Op, ask func(*berkeley.Node, Args, func(Result, error))) control.Handler {
	return func(call *control.Call) {
		var args Args
		if !call.Decode(&args) {
			return
		}
		state := p.current()
		asked := state.station != nil && state.down == nil && state.station.Do(func(node *berkeley.Node) {
			ask(node, args, func(result Result, err error) { call.Finish(result, err) })
		})
		if !asked {
			call.Finish(nil, api.Errorf(api.Unavailable, "cannot serve %q: %v", op, cmp.Or(state.down, errMeshStopped)))
		}
	}
}
