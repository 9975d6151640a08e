package config

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/ntpd-lite/ntpd-lite/ntp"
	"github.com/ntpd-lite/ntpd-lite/ntp/discipline"
	"github.com/ntpd-lite/ntpd-lite/ntp/refclock"
)

const (
	maxSourceLines   = 1000
	defaultPoolSize  = 4
	maxPoolSize      = 16
	ntpdDefaultTotal = 10
	// unsetPoll marks a limit that the line has not given.
	unsetPoll = math.MinInt8
)

// sourceLines is what the loader keeps beside Config.Sources.
type sourceLines struct {
	// places says where each source was given.
	places []string
	// sharing indexes ntpd's pools, which share maxClock sources between them.
	sharing  []int
	maxClock int
	// ptpPort is the port of chrony's NTP over PTP, or 0.
	ptpPort uint16
	// oneWayStep says where ntpd is told to step in one direction.
	oneWayStep string
	// refusedDrivers holds the addresses of the clock drivers whose server lines were refused.
	refusedDrivers []string
}

func readPeer(c *Config, l *line) {
	readSource(c, l)
	l.notef("peer is taken as server: the other host must allow this one, and poll it in turn")
}

func (l *line) poll(what string) int8 { return int8(l.integer(what, ntp.LowestPoll, ntp.HighestPoll)) }

func (l *line) pollTarget() int { return min(l.integer("polltarget", 0, maxCount), ntp.MaxPollTarget) }

func readSource(c *Config, l *line) {
	s := ntp.SourceConfig{Family: l.family(), Pool: l.name == "pool"}
	s.MinPoll = unsetPoll
	s.MaxPoll = unsetPoll
	s.Host, s.Port = l.hostPort("the host", ntp.Port)
	portAfterHost := s.Port
	l.serveAsNtpd()
	if isDriverAddress(s.Host) {
		if l.origin.dialect == Ntpd {
			readDriverAddress(c, l, s.Host)
			return
		}
		l.notef("%s is polled as an ordinary address, as chrony would; to serve this host's own clock, write: local", s.Host)
	}
	for l.more() {
		if word := l.args[0]; strings.ContainsAny(word, ".:") && (isHostName(word) || isAddr(word)) {
			l.failf("%s looks like a second host; give one per line", quote(word))
		} else if read := choose(l, l.name+" option", l.loader.sourceOptions); read != nil {
			read(&s, l)
		}
	}
	l.resolvePolls(&s.SourceOptions)
	l.resolveNTS(&s, portAfterHost)
	if s.NTS.On && s.Version != 0 && s.Version != 4 {
		l.failf("NTS needs NTP version 4; remove the option version")
	}
	if addr, err := netip.ParseAddr(s.Host); err == nil && !s.Family.Has(addr) {
		l.failf("%s is not of the address family that this line asks for", s.Host)
	}
	l.limitCount(len(c.Sources)+1, maxSourceLines, "sources")
	if !l.ok() {
		return
	}
	if !s.Pool {
		s.MaxSources = 1
	} else if s.MaxSources == 0 && l.origin.dialect == Ntpd {
		l.loader.sources.sharing = append(l.loader.sources.sharing, len(c.Sources))
	}
	s.MaxSources = cmp.Or(s.MaxSources, defaultPoolSize)
	l.loader.addSource(s, l.place)
}

func isAddr(word string) bool {
	_, err := netip.ParseAddr(word)
	return err == nil
}

// resolvePolls gives minpoll and maxpoll their defaults, adjusted so as not to cross the one that was given.
func (l *line) resolvePolls(s *ntp.SourceOptions) {
	if s.MaxPoll == unsetPoll {
		s.MaxPoll = max(ntp.DefaultMaxPoll, s.MinPoll)
	}
	if s.MinPoll == unsetPoll {
		s.MinPoll = min(ntp.DefaultMinPoll, s.MaxPoll)
	}
	if s.MinPoll > s.MaxPoll {
		l.failf("minpoll %d is above maxpoll %d; swap them", s.MinPoll, s.MaxPoll)
	}
}

func (ld *loader) addSource(s ntp.SourceConfig, place string) {
	ld.config.Sources = append(ld.config.Sources, s)
	ld.sources.places = append(ld.sources.places, place)
}

func finishSources(c *Config, ld *loader) {
	// ntpd counts the pool lines themselves towards maxclock.
	pools := ld.sources.sharing
	spare := cmp.Or(ld.sources.maxClock, ntpdDefaultTotal) - len(c.Sources)
	for i, pool := range pools {
		share := (spare + len(pools) - 1 - i) / len(pools)
		c.Sources[pool].MaxSources = min(max(share, 1), maxPoolSize)
	}
	noteTooFewSources(c, ld)
	noteNoAuthenticatedSource(c, ld)
	noteSmearing(c, ld)
}

// noteTooFewSources warns if the sources can never reach the agreement that is needed.
func noteTooFewSources(c *Config, ld *loader) {
	voters := 0
	// Two sources are enough if one is trusted, or gives only pulses.
	twoSuffice := false
	last := ""
	for i, s := range c.Sources {
		if !s.NoSelect {
			voters += s.MaxSources
			twoSuffice = twoSuffice || s.Trust
			last = ld.sources.places[i]
		}
	}
	for i, r := range c.RefClocks {
		if !r.NoSelect {
			voters++
			twoSuffice = twoSuffice || r.Trust || r.GivesPulses()
			last = ld.refclocks[i].place
		}
	}
	if needed := c.Discipline.MinSources; voters > 0 && voters < needed {
		ld.notef(cmp.Or(ld.places["minsources"], ld.places["tos"]),
			"the clock will never be set: %d sources must agree, and there can be only %d; add sources, or lower minsources (tos minsane)", needed, voters)
	} else if voters == 2 && !twoSuffice {
		ld.notef(last, "with two sources, neither can be believed if they disagree; add a third, or mark one with trust")
	}
}

// noteNoAuthenticatedSource warns if authentication is required, and nothing can offer it.
func noteNoAuthenticatedSource(c *Config, ld *loader) {
	hasOtherTime := len(c.RefClocks) > 0 || len(c.Mesh.Members) > 0
	if c.Discipline.AuthSelect != discipline.AuthRequire || hasOtherTime || len(c.Sources) == 0 {
		return
	}
	if !slices.ContainsFunc(c.Sources, ntp.SourceConfig.Authenticated) {
		ld.notef(ld.sources.places[0], "the clock will never be set: only authenticated sources are used, and there is none; add nts or key to a source")
	}
}

// smearing matches the public servers that are known to hide leap seconds.
// Nothing in their packets says so.
var smearing = pattern(`^(time[1-4]?\.google\.com|metadata\.google\.internal|169\.254\.169\.123|fd00:ec2::123|time[1-5]?\.facebook\.com)\.?$`)

// Smears reports whether host is a server that is known to smear leap seconds.
func Smears(host string) bool { return smearing().MatchString(host) }

// noteSmearing keeps a leap second from being applied twice: once by sources
// that smear it, and once from the leap table.
func noteSmearing(c *Config, ld *loader) {
	var smearer, place string
	plain := slices.ContainsFunc(c.RefClocks, func(r refclock.Config) bool { return !r.NoSelect })
	for i, s := range c.Sources {
		if !s.NoSelect && Smears(s.Host) {
			smearer = s.Host
			place = ld.sources.places[i]
		} else if !s.NoSelect {
			plain = true
		}
	}
	switch {
	case smearer == "":
	case plain:
		ld.notef(place, "%s smears leap seconds and other sources may not, so they can differ by half a second around one; use one kind", smearer)
	default:
		c.Discipline.LeapMode = discipline.LeapIgnore
		ld.notef(place, "%s smears leap seconds, so this host follows the smear and applies none itself", smearer)
	}
}
