package coord

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/budget"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/coord/replica"
)

// Status is Report in numbers, with those of the services.
func (n *Node) Status() (api.MeshStatus, []api.Problem) {
	report := n.Report()
	status := api.MeshStatus{Master: report.Master, Coordinator: report.Coordinator, Epoch: report.Epoch, Nodes: len(report.Peers)}
	for _, peer := range report.Peers {
		if peer.Up {
			status.NodesUp++
		}
		if peer.Voter {
			status.Voters++
		}
		if peer.Voter && peer.Up {
			status.VotersUp++
		}
	}
	memory := n.Budget()
	status.Memory = api.MemoryStatus{
		Used: budget.InUse(), Limit: memory.Limit(),
		Requests: memory.Reserved(budget.Requests), Replies: memory.Reserved(budget.Replies), Held: memory.Reserved(budget.Held),
	}
	if !n.Reduced() {
		status.Memory.Stores = n.Txn.Sizes()
		status.Locks = n.Locks.Counts()
		status.Transactions = n.Txn.Counts()
		status.StoreLeaders = n.Txn.Leaders()
		runs := n.Flows.Counts()
		status.StalledRuns = runs.Stalled
		status.StuckRuns = runs.Stuck
		status.FailedRuns = runs.FailedRuns
		status.FailedFlows = runs.FailedFlows
	}
	return status, report.Warnings
}

// Report describes the mesh as this node sees it.
func (n *Node) Report() api.Peers {
	report := api.Peers{Name: n.Name(), Master: n.Election.Master(), Election: string(n.Election.Algorithm()), Warnings: n.linkProblems()}
	report.Protocol = n.Protocol()
	for _, p := range append(n.Peers(), n.AsPeer()) {
		report.Peers = append(report.Peers, api.Peer{
			Name: p.Name, Address: p.Address, Rank: p.Rank, Up: p.Up, Age: api.Duration(n.Now().Sub(p.Since)), Reason: p.Reason,
			Version: p.Version, Protocol: p.Protocol, Keys: append([]string{}, p.Keys...),
		})
	}
	slices.SortFunc(report.Peers, func(a, b api.Peer) int { return cmp.Compare(a.Name, b.Name) })
	if n.Reduced() {
		report.Warnings = append(report.Warnings, n.reducedProblem())
		return report
	}
	n.reportVoters(&report)
	if damage := n.Replicas.FileDamage(); damage != nil {
		report.Warnings = append(report.Warnings, api.Problem{
			What:   fmt.Sprintf("a file of this node's state was damaged while it ran: %v", damage),
			Remedy: "the state is being written anew from memory; if this warning stays, run 'timesync backup FILE' before the daemon stops",
			Risk:   api.RiskDamagedState,
		})
	}
	report.Warnings = append(report.Warnings, n.Txn.Problems()...)
	report.Warnings = append(report.Warnings, n.Flows.Problems()...)
	return report
}

func (n *Node) reducedProblem() api.Problem {
	const what = "this node keeps the LAN's time, but has no locks or data: %v"
	if damage, ok := errors.AsType[*replica.DamageError](n.fault); ok {
		return api.Problem{What: fmt.Sprintf(what, damage.Cause), Remedy: damage.Remedy(), Risk: api.RiskDamagedState}
	}
	return api.Problem{
		What:   fmt.Sprintf(what, n.fault),
		Remedy: "correct that error; the daemon retries by itself, or at once after 'systemctl reload ntpd-lite'",
		Risk:   api.RiskUnusableState,
	}
}

func (n *Node) linkProblems() []api.Problem {
	problems := []api.Problem{}
	note := func(what, remedy string, has func(mesh.Peer) bool) {
		var names []string
		for _, peer := range n.Peers() {
			if has(peer) {
				names = append(names, peer.Name)
			}
		}
		if len(names) > 0 {
			problems = append(problems, api.Problem{What: fmt.Sprintf(what, strings.Join(names, ", ")), Remedy: remedy})
		}
	}
	note("there is no link to %s", "'timesync peers' says why", func(p mesh.Peer) bool { return !p.Up && !p.Refused })
	for _, peer := range n.Peers() {
		if peer.Refused {
			problems = append(problems, api.Problem{What: fmt.Sprintf("there is no link to %s: %s", peer.Name, peer.Reason)})
		}
	}
	note("the node lines differ on %s", "make them the same on every host, and reload",
		func(p mesh.Peer) bool { return p.Up && p.Roster != n.Roster() })
	note("this node cannot reach the master of %s", "run 'timesync peers' there to see which node is its master, and check that the mesh's UDP ports are open between that node and this one", func(p mesh.Peer) bool {
		master := n.Election.MasterOf(p.Name)
		return master != "" && !n.Up(master)
	})
	return problems
}
