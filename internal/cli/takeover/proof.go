package takeover

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/cli/display"
	"github.com/ntpd-lite/ntpd-lite/internal/cli/survey"
	"github.com/ntpd-lite/ntpd-lite/internal/config"
	"github.com/ntpd-lite/ntpd-lite/ntp"
	"github.com/ntpd-lite/ntpd-lite/ntp/refclock"
)

// HasSource reports whether a configuration can ever give the clock a time: from a server or
// a reference clock that may be selected, from a LAN, or from a local line.
func HasSource(c *config.Config) bool {
	usableServer := func(s ntp.SourceConfig) bool { return !s.NoSelect }
	// A pulse says when a second begins, and not which.
	usableClock := func(r refclock.Config) bool { return !r.NoSelect && (!r.GivesPulses() || r.Lock != "") }
	return slices.ContainsFunc(c.Sources, usableServer) || slices.ContainsFunc(c.RefClocks, usableClock) ||
		len(c.Mesh.Members) > 0 || c.Discipline.Local != nil
}

// ForOtherSources returns what is to be matched by a configuration that was written anew.
// It may leave out any of the previous daemon's sources, or all of them, as in an air gap.
func (p Previous) ForOtherSources(c *config.Config) Previous {
	if len(c.Sources) == 0 && len(c.RefClocks) == 0 {
		return Previous{}
	}
	p.otherSources = true
	p.Clocks = p.Clocks[:min(len(p.Clocks), len(c.RefClocks))]
	return p
}

const (
	pollInterval = 250 * time.Millisecond
	askTimeout   = 10 * time.Second
)

// Prove waits until the daemon at the socket does all that the previous one did.
// If the time runs out, the error has a line for each thing that is missing.
func Prove(ctx context.Context, socket string, previous Previous, wait time.Duration) error {
	deadline := time.Now().Add(wait)
	for {
		err := compareOnce(ctx, socket, previous)
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pollInterval):
		}
	}
}

// compareOnce connects anew, as the daemon may have been restarted.
func compareOnce(ctx context.Context, socket string, previous Previous) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	found, err := survey.Take(ctx, socket)
	if err != nil {
		return err
	}
	defer found.Daemon.Close()
	missing := shortfalls(previous, found.Status.ClockStatus, found.Sources)
	if len(missing) == 0 {
		return nil
	}
	return errors.New(strings.Join(missing, "\n"))
}

// shortfalls lists what the previous daemon did and ours does not.
func shortfalls(previous Previous, clock api.ClockStatus, sources []api.Source) []string {
	var missing []string
	// The previous daemon followed a source, so falling back on a local line does not match it.
	followsSource := slices.ContainsFunc(sources, func(s api.Source) bool { return s.State == api.SourceSelected })
	switch {
	case !previous.Synchronized:
	case !clock.Synchronized:
		missing = append(missing, fmt.Sprint("the clock was synchronised, and now is not: ", clock.Why))
	case !followsSource && clock.Reference != api.ReferenceUTC:
		missing = append(missing, "the clock followed a source, and now follows none")
	}
	for _, name := range previous.Names {
		missing = append(missing, lostServer(name, sources)...)
	}
	missing = append(missing, lostAddresses(previous.Addresses, sources)...)
	missing = append(missing, lostClocks(previous.Clocks, sources)...)
	if previous.otherSources {
		missing = slices.DeleteFunc(missing, func(line string) bool { return strings.HasPrefix(line, notConfigured("")) })
	}
	// The members of a pool have one name.
	slices.Sort(missing)
	return slices.Compact(missing)
}

// works reports whether a source gives samples, whatever the selection makes of them.
func works(source api.Source) bool { return source.Reach != 0 }

func addressOf(source api.Source) netip.Addr {
	address, _ := netip.ParseAddrPort(source.Address)
	return address.Addr().WithZone("")
}

// sameHost compares two names or addresses, however each is spelled.
func sameHost(a, b string) bool {
	canonical := func(host string) string {
		address, err := netip.ParseAddr(host)
		if err == nil {
			return address.WithZone("").String()
		}
		return strings.ToLower(strings.TrimSuffix(host, "."))
	}
	return canonical(a) == canonical(b)
}

func named(name string, sources []api.Source) []api.Source {
	return slices.DeleteFunc(slices.Clone(sources), func(s api.Source) bool { return !sameHost(s.Host(), name) })
}

// lostServer is content with any of a name's addresses, since a pool gives each client different ones.
func lostServer(name string, sources []api.Source) []string {
	candidates := named(name, sources)
	switch {
	case len(candidates) == 0:
		return []string{notConfigured(name)}
	case slices.ContainsFunc(candidates, works):
		return nil
	default:
		return []string{stoppedWorking(candidates[0])}
	}
}

// lostAddresses looks for servers whose names are unknown. An address that we do not poll may have
// come from a pool, or from a name that has given us another address.
func lostAddresses(addresses []netip.Addr, sources []api.Source) []string {
	var missing []string
	hasPool := false
	substitutes := 0
	for _, source := range sources {
		if !works(source) || source.IsReferenceClock() || sameHost(source.Host(), addressOf(source).String()) {
			continue
		}
		if len(named(source.Host(), sources)) > 1 {
			hasPool = true
		}
		if !slices.ContainsFunc(addresses, func(a netip.Addr) bool { return a.WithZone("") == addressOf(source) }) {
			substitutes++
		}
	}
	for _, address := range addresses {
		i := slices.IndexFunc(sources, func(s api.Source) bool { return addressOf(s) == address.WithZone("") })
		switch {
		case i >= 0:
			missing = append(missing, lostServer(sources[i].Host(), sources)...)
		case hasPool:
		case substitutes > 0:
			substitutes--
		default:
			missing = append(missing, notConfigured(address.String()))
		}
	}
	return missing
}

// lostClocks counts the reference clocks, because the daemons give them different names by default.
func lostClocks(refIDs []string, sources []api.Source) []string {
	var broken []string
	working := 0
	for _, source := range sources {
		switch {
		case !source.IsReferenceClock():
		case works(source):
			working++
		default:
			broken = append(broken, stoppedWorking(source))
		}
	}
	if working >= len(refIDs) {
		return nil
	}
	if len(broken) == 0 {
		return []string{fmt.Sprintf("the reference clocks %s worked, and only %d of them are configured", strings.Join(refIDs, ", "), working)}
	}
	return broken
}

func notConfigured(server string) string {
	return "a source that worked is not among ntpd-lite's: " + server
}

func stoppedWorking(source api.Source) string {
	problem := display.ServerLabel(source.Name, source.Address) + " has given no sample"
	if source.Why != nil {
		problem = api.Problem{What: display.SourceProblem(source), Remedy: source.Why.Remedy}.String()
	}
	return "a source that worked no longer does: " + problem
}
