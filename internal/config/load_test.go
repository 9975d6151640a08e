package config

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/ntp"
	"github.com/ntpd-lite/ntpd-lite/ntp/discipline"
)

func TestLinesAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"server 10.0.0.1 iburst # office":                 "source: 10.0.0.1, " + usualPolls,
		"server -4 ntp.example iburst":                    "source: ntp.example, IPv4 only, " + usualPolls,
		"server 10.0.0.1:1123":                            "source: 10.0.0.1:1123, " + usualPolls,
		"server [fd12::1]:1123":                           "source: [fd12::1]:1123, " + usualPolls,
		"server fd12::1 port 1123":                        "source: [fd12::1]:1123, " + usualPolls,
		"server fe80::1%Eth1":                             "source: fe80::1%Eth1, " + usualPolls,
		"server\u00a0a.example maxpoll -2":                "source: a.example, polled every 250ms",
		"server a.example minpoll 12 offset -0.005":       "source: a.example, polled every 1h8m16s, corrected by -5ms",
		"allow 192.168/16":                                "serves: 192.168.0.0/16",
		"allow 192.168.1":                                 "serves: 192.168.1.0/24",
		"allow 192.168.1.7/255.255.255.0":                 "serves: 192.168.1.0/24",
		"allow ::ffff:10.0.0.0/104":                       "serves: 10.0.0.0/8",
		"allow":                                           "serves: everyone (::/0)",
		"listen :1123":                                    "listens on: 0.0.0.0:1123, [::]:1123",
		"listen ::1\nlisten [::1]:123":                    "listens on: [::1]:123",
		"allow\nport 0":                                   nobody,
		"allow\nport 1123\nbindaddress 10.0.0.1":          "listens on: [::]:1123, 10.0.0.1:1123",
		"tolerance 500us":                                 "clock: the system clock is steered, to within 500µs",
		"makestep 1 -1":                                   "stepping: at any time, if over 1s",
		"tinker step 0":                                   "stepping: never",
		"tinker step 0 panic 1000":                        "stepping: never, and after update 1 no correction over 16m40s",
		"leapsecmode system":                              "leap seconds: stepped at midnight",
		"smoothtime 400 0.001 leaponly\nleapsecmode slew": "leap seconds: slewed; smeared for clients over 17h34m6s",
		"server 127.127.1.0\nfudge 127.127.1.0 stratum 8": "local: with no source, this clock is served at stratum 8",
		"tos orphan 7":                                    "local: with no source, this clock is served at stratum 7, as an orphan",
		"restrict default\ninterface ignore wildcard\ninterface listen 10.0.0.1": "listens on: 127.0.0.1:123, [::1]:123, 10.0.0.1:123",
		"restrict default limited\nlimit average 0.25 burst 4":                   "rate limit: one answer every 4s to each address, in bursts of 4",
	} {
		assert.Contains(t, meaning(mustLoad(t, text)), want, text)
	}
}

func TestMistakesGiveFileLineAndRemedy(t *testing.T) {
	for text, want := range map[string]string{
		"clockleapsecmode system":                "did you mean leapsecmode?",
		"sever a.example":                        "did you mean server?",
		"server a.example ibrust":                "did you mean iburst?",
		"server 10.0.0.1,10.0.0.2":               "one per line",
		"server a.example b.example":             "one per line",
		"server 10.0.0.256":                      "neither a host name nor an address",
		"server ntp://a.example":                 "HOST:PORT",
		"server a.example:99999":                 "from 1 to 65535",
		"server":                                 "the host is missing",
		"server -6 10.0.0.1":                     "address family",
		"server a.example minpoll 64":            "from -7 to 24",
		"server a.example minpoll 8 maxpoll 4":   "swap them",
		"server a.example filter nts":            "the value of filter is missing",
		"server a.example key 1":                 "needs a key file",
		"server a.example autokey":               "refused",
		"makestep 1":                             "makestep 1 3",
		"makestep 1 3 4":                         `unexpected "4"`,
		"maxdistance nan":                        "must be a number",
		"clock software offset 1e99":             "must be a number",
		"local stratum 16":                       "from 1 to 15",
		"allow 10.0.0.0/33":                      "not a network",
		"allow 10.0.0.0/255.0.255.0":             "not a network",
		"allow 10.0.0.0 / 8":                     `unexpected "/"`,
		`allow ""`:                               "missing",
		"deny bad.example":                       "never decided by DNS",
		"restrict bad.example ignore":            "never decided by DNS",
		"restrict default noqeury":               "did you mean noquery?",
		"listen a.example:123":                   "not an IP address",
		"include missing.conf":                   "no such file",
		"include main.conf":                      "includes itself",
		"driftfile .":                            "a folder, not a regular file",
		"leapseclist /dev/zero":                  "a device, not a regular file",
		"meshkey /dev/zero":                      "not a regular file",
		"hwclockfile .":                          "not a regular file",
		"include .":                              "not a regular file",
		`statedir "/var/lib`:                     "not closed",
		"NTP=a.example":                          "[Time]",
		"\x1b[2Jserver":                          `"\x1b[2jserver"`,
		"server " + strings.Repeat("a", maxLine): "at most 4096 bytes",
	} {
		_, err := tree{"main.conf": "# first\n" + text}.load(t)
		assert.ErrorContains(t, err, "main.conf:2: ", text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestEveryMistakeIsReportedUpToALimit(t *testing.T) {
	_, err := tree{"main.conf": "sever a\nserver b\nalow"}.load(t, "lokal")
	require.Error(t, err)
	assert.Regexp(t, `^.*main.conf:1: .*\n.*main.conf:3: .*\nargument "lokal": .*local\?$`, err.Error())

	_, err = tree{"main.conf": strings.Repeat("wrong\n", 1000)}.load(t)
	require.ErrorContains(t, err, "too many errors")
	assert.Equal(t, maxErrors, strings.Count(err.Error(), "\n"))
}

func TestArgumentsFollowTheFile(t *testing.T) {
	c := tree{"main.conf": "clock software offset -4 ppm 80\nmaxclockerror 1\nsocket \"my socket\"\nlocal"}.
		mustLoad(t, "clock software", "maxclockerror 50", "statedir ./state", "server a.example")
	assert.Equal(t, Clock{Software: true, Offset: -4 * time.Second, PPM: 80, LogChange: time.Second}, c.Clock)
	assert.InDelta(t, 50e-6, c.Discipline.DriftLimit, 1e-12)
	assert.Equal(t, &discipline.Local{Stratum: 10, Distance: time.Second}, c.Discipline.Local)
	assert.Equal(t, "state", c.StateDir)
	assert.Equal(t, strings.TrimSuffix(c.File, "main.conf")+"my socket", c.Socket)
	assert.Equal(t, []ntp.SourceConfig{{Host: "a.example", Port: 123, MaxSources: 1, SourceOptions: ntp.SourceOptions{MinPoll: 6, MaxPoll: 10}}}, c.Sources)
}

func TestWhoIsServed(t *testing.T) {
	probes := []string{"127.0.0.1", "10.1.1.1", "10.2.2.2", "203.0.113.1", "2001:db8::1"}
	for text, want := range map[string]string{
		"server a.example\ndriftfile /d":                 ".....",
		"server a.example\ntinker panic 0":               "yyyyy",
		"server a.example\ntinker panic 0\nmakestep 1 3": ".....",
		"tinker panic 0":                                 ".....",
		"server a.example\ntinker panic 0\nlisten :123":  "yyy..",
		"listen :123":                     "yyy..",
		"listen :123\ndeny 10.1/16":       "y.y..",
		"listen :123\ndeny":               ".....",
		"listen :123\nallow 203.0.113/24": "...y.",
		"allow 10.1/16\ndeny 10/8":        ".y...",
		"allow 10.1/16\ndeny all 10/8":    ".....",
		"deny 10.1/16\nallow all":         "yyyyy",
		"deny all\nallow 10.1/16":         ".y...",
		"restrict default ignore\nrestrict 10.1.0.0 mask 255.255.0.0 noquery": ".y...",
		"restrict -4 default ignore\nrestrict localhost":                      "y...y",
		"restrict default noserve\nrestrict default nomodify":                 ".....",
	} {
		c := mustLoad(t, text)
		var got strings.Builder
		for _, probe := range probes {
			served := "."
			for _, rule := range c.Rules() {
				if rule.Net.Contains(netip.MustParseAddr(probe)) {
					served = map[bool]string{true: "y", false: "."}[rule.Allow && len(c.Server.Listen) > 0]
					break
				}
			}
			got.WriteString(served)
		}
		assert.Equal(t, want, got.String(), text)
	}
}

func TestRateLimitCoversRulesBeforeAndAfterIt(t *testing.T) {
	c := mustLoad(t, "allow 10/8\nratelimit interval 1 burst 16 kod 0\nallow 11/8")
	assert.Equal(t, ntp.RateLimit{Interval: 1, Burst: 16, Leak: 2}, c.Server.RateLimit)
	assert.Subset(t, meaning(c), []string{"serves: 10.0.0.0/8, rate-limited", "serves: 11.0.0.0/8, rate-limited"})
}

func TestTwoSourcesAreWarnedOf(t *testing.T) {
	assert.Contains(t, notes(mustLoad(t, "server a\nserver b")), "main.conf:2: with two sources")
	assert.Empty(t, notes(mustLoad(t, "server a trust\nserver b")))
}

func TestRequiringAuthenticationThatNoSourceHasIsWarnedOf(t *testing.T) {
	for _, rule := range []string{"authselectmode require", "restrict default ignore\nrestrict source notrust"} {
		assert.Contains(t, notes(mustLoad(t, "server a\n"+rule)), "main.conf:1: the clock will never be set", rule)
		assert.Empty(t, notes(mustLoad(t, "server a nts\n"+rule)), rule)
	}
}

func TestAnAllowedNetworkThatCannotReachTheServerIsWarnedOf(t *testing.T) {
	assert.Contains(t, notes(mustLoad(t, "listen 127.0.0.1\nallow 10/8")), "main.conf:1: 10.0.0.0/8 is allowed, but")
	for _, text := range []string{"listen 127.0.0.1", "listen 127.0.0.1\nallow localhost", "listen 127.0.0.1\nlisten 10.0.0.1\nallow 10/8"} {
		assert.Empty(t, notes(mustLoad(t, text)), text)
	}
}

func TestDirectoriesAreReadInOrderOfName(t *testing.T) {
	c := tree{
		"main.conf":    "confdir etc missing lib\ninclude none/*.conf\ninclude more/*.conf",
		"lib/1.conf":   "server one",
		"etc/2.conf":   "server two",
		"lib/2.conf":   "server hidden",
		"etc/3.conf~":  "server backup",
		"etc/.#4.conf": "an editor's lock",
		"more/5.conf":  "server five",
	}.mustLoad(t)
	assert.Equal(t, []string{"one", "two", "five"}, hosts(c))
	assert.Contains(t, notes(c), "main.conf:2: no file matches")
}

func TestABadLineFromDHCPIsSkipped(t *testing.T) {
	c := tree{"main.conf": "sourcedir run", "run/eth0.sources": "server 10.0.0.1\nallow\nserver 10.0.0.300\ninclude /etc/passwd"}.mustLoad(t)
	assert.Equal(t, []string{"10.0.0.1"}, hosts(c))
	assert.Empty(t, c.Server.Access)
	assert.Equal(t, 3, strings.Count(notes(c), "this line is skipped"))
}

func TestInputPastALimitIsRefused(t *testing.T) {
	deep := tree{"main.conf": "include 0"}
	doubling := tree{"main.conf": "include 0", "8": ""}
	for i := range 20 {
		deep[fmt.Sprint(i)] = fmt.Sprint("include ", i+1)
	}
	for i := range 8 {
		doubling[fmt.Sprint(i)] = strings.Repeat(fmt.Sprintln("include", i+1), 50)
	}
	numbered := func(format string) (lines string) {
		for i := range 257 {
			lines += fmt.Sprintf(format, i)
		}
		return lines
	}
	for want, files := range map[string]tree{
		"at most 10 deep":                deep,
		"at most 1000 files":             doubling,
		"at most 4 MiB":                  {"main.conf": strings.Repeat("include big\n", 5), "big": strings.Repeat("#", 1<<20)},
		"at most 1000 sources":           {"main.conf": strings.Repeat("server a\n", maxSourceLines+1)},
		"at most 10000 access rules":     {"main.conf": strings.Repeat("allow all 10/8\n", maxAccessRules+1)},
		"at most 256 addresses":          {"main.conf": strings.Repeat("interface listen 10.0.0.1\n", maxAddresses)},
		"256 interfaces for xdp":         {"main.conf": numbered("xdp eth%d\n")},
		"256 interfaces for hwtimestamp": {"main.conf": numbered("hwtimestamp eth%d\n")},
		"256 addresses for metrics":      {"main.conf": numbered("metrics [::1]:1%d\n")},
		"UTF-16":                         {"main.conf": "\xff\xfes\x00e\x00"},
	} {
		_, err := files.load(t)
		assert.ErrorContains(t, err, want)
	}
}

// leavesDirectory keeps the fuzzer among its own files: a slash may only start a prefix length.
var leavesDirectory = regexp.MustCompile(`\.\.|(^|[^0-9:])/`)

func FuzzLoad(f *testing.F) {
	for _, file := range stock {
		f.Add(strings.ReplaceAll(file.files["main.conf"], "/", "_"))
	}
	f.Add("[Time]\nNTP=one \\\n# a comment\n two\nFallbackNTP=\nPollIntervalMaxSec=1h 8min\nRootDistanceMaxSec=500ms")
	f.Add("node a 10.0.0.1 rank 2\nnode b [fd00::2]:7\nname a\nstore east a b\nlease 7\nmemory 2G\ngrant root lock jobs-")
	path := f.TempDir() + "/main.conf"
	f.Fuzz(func(t *testing.T, text string) {
		if leavesDirectory.MatchString(text) {
			return
		}
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		c, err := Load(path, nil)
		if err != nil {
			require.Contains(t, err.Error(), path)
			return
		}
		require.NotEmpty(t, c.Summary())
		for _, s := range c.Sources {
			require.True(t, s.Host != "" && s.Port != 0 && s.MinPoll <= s.MaxPoll && s.MaxSources > 0, "%+v", s)
			require.True(t, s.KeyID == 0 || c.Keys[s.KeyID] != nil)
		}
		for _, rule := range c.Server.Access {
			require.True(t, rule.Net.IsValid() && rule.Net == rule.Net.Masked())
		}
		for _, addr := range c.Server.Listen {
			require.True(t, addr.IsValid())
		}
	})
}

func BenchmarkLoad(b *testing.B) {
	for _, rules := range []int{100, 1000, maxAccessRules} {
		var text strings.Builder
		for i := range rules {
			fmt.Fprintf(&text, "allow 10.%d.%d/24\n", i/256, i%256)
		}
		path := tree{"main.conf": text.String()}.write(b) + "/main.conf"
		b.Run(fmt.Sprint(rules, " rules"), func(b *testing.B) {
			for b.Loop() {
				_, err := Load(path, nil)
				require.NoError(b, err)
			}
		})
	}
}
