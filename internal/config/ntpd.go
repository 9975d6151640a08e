package config

import (
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/ntpd-lite/ntpd-lite/ntp"
	"github.com/ntpd-lite/ntpd-lite/ntp/discipline"
)

// ntpd names a clock driver by the address 127.127.TYPE.UNIT. Type 1 is the host's own clock.
const (
	driverPrefix      = "127.127."
	localDriverPrefix = driverPrefix + "1."
)

func readLeapFile(c *Config, l *line) {
	c.Clock.LeapFile = l.file()
	l.accept("checkhash")
	l.accept("ignorehash")
}

func readLeapSmearInterval(c *Config, l *line) {
	if smear := l.seconds("the interval", 0); smear > 0 {
		c.Discipline.LeapMode = discipline.LeapSmear
		c.Discipline.Smear = smear
		l.notef("the smear starts at the leap second, where ntpd's ends at it; do not mix both kinds of server")
	}
}

func readTos(c *Config, l *line) {
	l.options(l.ignoring(map[string]func(){
		"minsane":  func() { c.Discipline.MinSources = max(1, l.integer("minsane", 0, maxSourceLines)) },
		"maxdist":  func() { c.Discipline.MaxDistance = l.seconds("maxdist", shortest) },
		"maxclock": func() { l.loader.sources.maxClock = l.integer("maxclock", 1, maxSourceLines) },
		"floor":    func() { c.Discipline.StratumFloor = uint8(l.integer("floor", 0, maxStratum)) },
		"ceiling":  func() { c.Discipline.StratumCeiling = uint8(l.integer("ceiling", 1, maxStratum+1)) },
		"orphan": func() {
			if stratum := l.integer("orphan", 1, maxStratum+1); stratum <= maxStratum { // Stratum 16 turns orphan mode off.
				c.Discipline.Local = newLocal(stratum)
				c.Discipline.Local.Orphan = true
				l.serveAsNtpd()
			}
		},
	}, selfTuning, "minclock", "mindist", "maxdisp", "orphanwait", "cohort", "beacon", "basedate", "bcpollbstep"))
}

func readTinker(c *Config, l *line) {
	oneWay := func() {
		if l.seconds("the threshold", 0) > 0 {
			l.loader.sources.oneWayStep = l.place
		}
		l.notef("tinker stepfwd and stepback are ignored: one threshold holds for both directions")
	}
	l.options(l.ignoring(map[string]func(){
		"stepfwd":  oneWay,
		"stepback": oneWay,
		"step": func() {
			c.Discipline.MakeStep = &discipline.MakeStep{} // A threshold of 0 means never to step.
			if threshold := l.seconds("step", 0); threshold > 0 {
				c.Discipline.MakeStep = &discipline.MakeStep{Threshold: threshold, Limit: -1}
			}
		},
		"panic": func() {
			c.Discipline.MaxChange = nil
			if offset := l.seconds("panic", 0); offset > 0 {
				// Distributions start ntpd with -g, which exempts the first correction from the limit.
				c.Discipline.MaxChange = &discipline.MaxChange{Offset: offset, Start: 1}
			}
		},
	}, selfTuning, "allan", "dispersion", "freq", "huffpuff", "stepout", "tick"))
}

func readEnableOrDisable(c *Config, l *line) {
	flags := map[string]func(){"ntp": func() { c.Clock.Software = l.name == "disable" }}
	for name := range strings.FieldsSeq(`auth bclient calibrate kernel mode7 monitor pll pps stats peer_clear_digest_early
		unpeer_crypto_early unpeer_crypto_nak_early unpeer_digest_early`) {
		flags[name] = func() { l.ignore(l.name+" "+name, "there is no such switch") }
	}
	if l.name == "enable" {
		flags["bclient"] = func() { l.refusef("enable bclient is refused: %s", needsServer) }
	}
	if !l.more() {
		l.misusef("the flag is missing")
	}
	l.options(flags)
}

func isDriverAddress(host string) bool { return strings.HasPrefix(host, driverPrefix) && isAddr(host) }

// readDriverAddress reads the rest of a server line that names one of ntpd's drivers.
func readDriverAddress(c *Config, l *line, host string) {
	if !strings.HasPrefix(host, localDriverPrefix) {
		addressedRefclock(c, l, host)
		if !l.ok() {
			l.loader.sources.refusedDrivers = append(l.loader.sources.refusedDrivers, host)
		}
	} else if c.Discipline.Local == nil {
		c.Discipline.Local = newLocal(defaultLocalStratum)
	}
	l.skipRest()
}

func readFudge(c *Config, l *line) {
	host := l.word("the driver's address")
	switch {
	case !isDriverAddress(host):
		l.misusef("%s is not a clock driver's address", quote(host))
	case slices.Contains(l.loader.sources.refusedDrivers, host):
		l.skipRest() // Its server line has the error.
	case !strings.HasPrefix(host, localDriverPrefix):
		fudgeRefclock(c, l, host)
	case c.Discipline.Local == nil:
		l.ignore("fudge", "no server line above it names "+host)
		l.skipRest()
	default:
		l.options(l.ignoring(map[string]func(){
			"stratum": func() { c.Discipline.Local.Stratum = uint8(max(1, l.integer("stratum", 0, maxStratum))) },
		}, "only the stratum of this host's own clock can be set", "refid", "time1", "time2", "flag1", "flag2", "flag3", "flag4"))
	}
}

// ntpdRateLimit is what restrict's limited flag means by default.
var ntpdRateLimit = ntp.RateLimit{Interval: 0, Burst: 20}

func readRestrict(c *Config, l *line) {
	family := l.family()
	target := l.keyword("the address")
	if l.accept("mask") {
		target += "/" + l.word("the mask")
	}
	// ntpd allows brackets around an IPv6 address, and around its mask.
	target = strings.NewReplacer("[", "", "]", "").Replace(target)
	flags := l.restrictFlags()
	l.serveAsNtpd()
	name, _, _ := strings.Cut(target, "/")
	networks := everyone
	switch {
	case target == "default":
	case target == "source" && flags.AuthenticatedOnly:
		c.Discipline.AuthSelect = discipline.AuthRequire
		return
	case target == "source":
		l.ignore("restrict source", "sources are always heard, and are served as any other address is")
		return
	case name != "localhost" && isHostName(name) && flags.Allow && !flags.AuthenticatedOnly:
		l.ignore("restrict "+name, "access is never decided by DNS; if that host must be served, give its address")
		return
	default:
		networks = l.parseNets(target)
	}
	if flags.AuthenticatedOnly {
		l.notef("notrust applies to clients only; to use only sources that have a key, write: restrict source notrust")
	}
	for _, network := range networks {
		if family.Has(network.Addr()) {
			l.addRule(&l.loader.serving.access, l.loader.serving.merge(network, flags))
		} else if len(networks) == 1 {
			l.failf("%s is not of the address family that this line asks for", network)
		}
	}
}

// merge adds flags to those that earlier lines gave the same network.
func (s *servingLines) merge(network netip.Prefix, flags ntp.AccessRule) ntp.AccessRule {
	if old, seen := s.restricted[network]; seen {
		flags.Allow = flags.Allow && old.Allow
		flags.Limited = flags.Limited || old.Limited
		flags.Kiss = flags.Kiss || old.Kiss
		flags.AuthenticatedOnly = flags.AuthenticatedOnly || old.AuthenticatedOnly
		flags.MSSNTP = flags.MSSNTP || old.MSSNTP
	}
	if s.restricted == nil {
		s.restricted = map[netip.Prefix]ntp.AccessRule{}
	}
	flags.Net = network
	s.restricted[network] = flags
	return flags
}

func (l *line) restrictFlags() ntp.AccessRule {
	rule := ntp.AccessRule{Allow: true}
	byPort := func() { l.refusef("rules by source port are not supported; remove that flag, or use the firewall") }
	flags := l.ignoring(map[string]func(){
		"ignore":      func() { rule.Allow = false },
		"noserve":     func() { rule.Allow = false },
		"limited":     func() { rule.Limited = true },
		"kod":         func() { rule.Kiss = true },
		"notrust":     func() { rule.AuthenticatedOnly = true },
		"ntpport":     byPort,
		"non-ntpport": byPort,
		"mssntp":      func() { rule.MSSNTP = true },
		"version":     func() { l.ignore("restrict version", "NTP versions 1 to 4 are all answered") },
	}, "no client can become a peer", "ippeerlimit")
	// These flags forbid services that this daemon never offers.
	for name := range strings.FieldsSeq("noquery nomodify notrap lowpriotrap nopeer noepeer nomrulist") {
		flags[name] = func() {}
	}
	l.options(flags)
	return rule
}

// readLimitOrDiscard reads NTPsec's limit, whose average is a rate, and ntpd's discard,
// whose average is an interval as a power of two.
func readLimitOrDiscard(c *Config, l *line) {
	rate := &c.Server.RateLimit
	if rate.Burst == 0 {
		*rate = ntpdRateLimit
	}
	l.options(l.ignoring(map[string]func(){
		"burst": func() { rate.Burst = int(l.number("burst", 1, 255)) },
		"average": func() {
			if l.name == "discard" {
				rate.Interval = int8(l.integer("average", 0, 12))
			} else {
				rate.Interval = int8(math.Round(-math.Log2(l.number("average", 0.001, 500000))))
			}
		},
	}, "only average and burst shape the rate limit", "kod", "minimum", "monitor"))
}
