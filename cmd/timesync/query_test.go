//go:build linux

package main

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/facebook/time/ntp/protocol"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
	"github.com/ntpd-lite/ntpd-lite/ntp"
)

// queryJSON waits long for answers, which on a busy machine may be slow.
func queryJSON(t *testing.T, args ...string) (r queryReport, status int) {
	t.Helper()
	result := timesync(t, append([]string{"query", "--json", "--timeout", "20"}, args...)...)
	require.NoError(t, json.Unmarshal([]byte(result.Stdout), &r))
	return r, result.Status
}

func requireOffset(t *testing.T, want time.Duration, r queryReport) {
	t.Helper()
	require.NotNil(t, r.Offset)
	require.LessOrEqual(t, (r.Offset.Std() - want).Abs(), r.Bound.Std())
}

func altered(change func(*protocol.Packet)) rig.MockScript {
	return func(_ int, reply protocol.Packet) [][]byte {
		change(&reply)
		return rig.Encode(reply)
	}
}

func kissed(reply protocol.Packet, code string) protocol.Packet {
	reply.Settings = 0xe4
	reply.Stratum = 0
	reply.ReferenceID = binary.BigEndian.Uint32([]byte(code))
	return reply
}

func silence(int, protocol.Packet) [][]byte { return nil }

func TestQueryMeasuresAServer(t *testing.T) {
	mock := rig.StartMock(t, 4*time.Second, nil)
	r, status := queryJSON(t, mock.Addr, "-n", "3")
	require.Zero(t, status)
	requireOffset(t, 4*time.Second, r)
	s := r.Servers[0]
	require.Equal(t, []any{uint8(2), "10.0.0.1", "none", 3, true, ""}, []any{s.Stratum, s.RefID, s.Leap, s.Probes, s.Agrees, s.Error})
	require.Equal(t, 3, mock.Requests())
	require.Contains(t, timesync(t, "query", mock.Addr).Stdout, "s behind")
}

func TestQueryDropsSlowProbes(t *testing.T) {
	mock := rig.StartMock(t, 0, func(n int, good protocol.Packet) [][]byte {
		if n == 2 {
			time.Sleep(500 * time.Millisecond)
		}
		return rig.Encode(good)
	})
	r, _ := queryJSON(t, mock.Addr)
	require.Less(t, r.Servers[0].Kept, 4)
	require.Less(t, r.Servers[0].Delay.Std(), 500*time.Millisecond)
}

func TestQueryStopsAtAKissOfDeath(t *testing.T) {
	for _, code := range []string{"RATE", "DENY", "RSTR"} {
		mock := rig.StartMock(t, 0, altered(func(p *protocol.Packet) {
			*p = kissed(*p, code)
			p.RxTimeSec = 0
			p.RxTimeFrac = 0
			p.TxTimeSec = 0
			p.TxTimeFrac = 0
			p.Poll = 17
		}))
		r, status := queryJSON(t, mock.Addr)
		require.Equal(t, 1, status)
		require.Nil(t, r.Offset)
		require.Equal(t, code, r.Servers[0].RefID)
		require.Contains(t, r.Servers[0].Error, "stratum 0, kiss code "+code)
		require.Equal(t, 1, mock.Requests())
	}
}

func TestQueryKissRateKeepsEarlierProbes(t *testing.T) {
	mock := rig.StartMock(t, time.Hour, func(n int, reply protocol.Packet) [][]byte {
		if n > 1 {
			reply = kissed(reply, "RATE")
		}
		return rig.Encode(reply)
	})
	r, status := queryJSON(t, mock.Addr)
	require.Zero(t, status)
	requireOffset(t, time.Hour, r)
	require.Contains(t, r.Servers[0].Notes[0], "RATE")
	require.Equal(t, 2, mock.Requests())
}

func TestQueryKissDenyWithAWrongOriginChangesNothing(t *testing.T) {
	mock := rig.StartMock(t, time.Minute, func(_ int, good protocol.Packet) [][]byte {
		forged := kissed(good, "DENY")
		forged.OrigTimeFrac++
		return append([][]byte{[]byte("junk")}, rig.Encode(forged, good)...)
	})
	r, status := queryJSON(t, mock.Addr)
	require.Zero(t, status)
	requireOffset(t, time.Minute, r)
	require.Equal(t, 4, mock.Requests())
}

func TestQuerySaysWhyAServerGivesNoTime(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*protocol.Packet)
		want   string
	}{
		"unsynced-server leap alarm": {func(p *protocol.Packet) { p.Settings = 0xe4 }, "answers, but is not synchronised"},
		"unsynced-server stratum 16": {func(p *protocol.Packet) { p.Stratum = 16 }, "not synchronised (stratum 16"},
		"unsynced-server stratum 0": {func(p *protocol.Packet) {
			p.Stratum = 0
			p.ReferenceID = 0
		}, "not synchronised (stratum 0"},
		"root dispersion of 16 s": {func(p *protocol.Packet) { p.RootDispersion = 16 << 16 }, "may be 16s wrong"},
		"no receive time": {func(p *protocol.Packet) {
			p.RxTimeSec = 0
			p.RxTimeFrac = 0
		}, "impossible timestamps"},
	} {
		result := timesync(t, "query", "--timeout=20", rig.StartMock(t, 0, altered(c.change)).Addr)
		require.Equal(t, 1, result.Status, name)
		require.Contains(t, result.Stdout, c.want, name)
	}
	require.Contains(t, timesync(t, "query", rig.FreeAddr(t)).Stdout, "nothing listens")
	require.Contains(t, timesync(t, "query", "--timeout=20ms", rig.StartMock(t, 0, silence).Addr).Stdout, "no answer in 20ms")
}

func TestQueryNamesARefusedAnswerThoughTheNextIsLost(t *testing.T) {
	mock := rig.StartMock(t, 0, func(n int, reply protocol.Packet) [][]byte {
		if n > 1 {
			return nil
		}
		reply.OrigTimeFrac++
		return rig.Encode(reply)
	})
	r, status := queryJSON(t, mock.Addr, "--timeout", "1s")
	require.Equal(t, 1, status)
	require.Regexp(t, "origin timestamp.*; update or replace", r.Servers[0].Error)
}

func TestQueryGivesNoBoundForAServerOfItsOwnClock(t *testing.T) {
	local := rig.StartMock(t, time.Hour, altered(func(p *protocol.Packet) { p.ReferenceID = ntp.LocalRefID })).Addr
	r, status := queryJSON(t, local)
	require.Zero(t, status)
	require.InDelta(t, time.Hour, r.Offset.Std(), float64(20*time.Second))
	require.Nil(t, r.Bound)
	require.Nil(t, r.Servers[0].Bound)
	require.Regexp(t, `(?s)none.*serves its own clock.*not UTC`, timesync(t, "query", local).Stdout)
	plugin := timesync(t, "query", "--nagios", local)
	require.Equal(t, 1, plugin.Status)
	require.NotContains(t, plugin.Stdout, "bound=")

	r, status = queryJSON(t, local, rig.StartMock(t, 0, nil).Addr)
	require.Zero(t, status)
	requireOffset(t, 0, r)
}

func TestQueryFlagsADateBeforeTheBuild(t *testing.T) {
	old := rig.StartMock(t, time.Until(time.Date(2000, 1, 1, 12, 0, 0, 0, time.UTC)), nil).Addr
	r, status := queryJSON(t, old)
	require.Equal(t, 1, status)
	require.Nil(t, r.Bound)
	require.Nil(t, r.Servers[0].Bound)
	require.Contains(t, r.Servers[0].Notes[0], "2000-01-01, before this program was made")

	r, status = queryJSON(t, old, rig.StartMock(t, 0, nil).Addr)
	require.Zero(t, status)
	requireOffset(t, 0, r)
}

func TestQuerySurvivesALostProbe(t *testing.T) {
	mock := rig.StartMock(t, 0, func(n int, good protocol.Packet) [][]byte { return rig.Encode(good)[:min(n-1, 1)] })
	r, status := queryJSON(t, mock.Addr, "--timeout", "1s")
	require.Zero(t, status)
	requireOffset(t, 0, r)
}

func TestQueryWarnsOfALargeRootDispersion(t *testing.T) {
	mock := rig.StartMock(t, 0, altered(func(p *protocol.Packet) { p.RootDispersion = 0x000abb36 }))
	r, status := queryJSON(t, mock.Addr)
	require.Zero(t, status)
	require.Greater(t, r.Bound.Std(), 10731*time.Millisecond)
	require.Regexp(t, `10\.7s.*maxdistance 16.*3s`, r.Servers[0].Notes[0])
}

func TestQueryOutvotesAServerInTheFuture(t *testing.T) {
	var servers []string
	for _, ahead := range []time.Duration{619315200 * time.Second, time.Millisecond, -2 * time.Millisecond, 0} {
		servers = append(servers, rig.StartMock(t, ahead, altered(func(p *protocol.Packet) { p.RootDispersion = 1311 })).Addr)
	}
	r, status := queryJSON(t, servers...)
	require.Zero(t, status)
	requireOffset(t, 0, r)
	for i, s := range r.Servers {
		require.Equal(t, i > 0, s.Agrees)
	}
	require.Contains(t, timesync(t, append([]string{"query"}, servers...)...).Stdout, "outvoted: it is +19.6 years")
	plugin := timesync(t, append([]string{"query", "--nagios"}, servers...)...)
	require.Equal(t, 1, plugin.Status)
	require.Regexp(t, `^NTP WARNING: .*3 of 4 servers agree.* \| offset=-?[0-9.]+s bound=[0-9.]+s agreeing=3\n$`, plugin.Stdout)
}

func TestQueryReadsADateAfter2036(t *testing.T) {
	ahead := time.Until(time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC))
	r, _ := queryJSON(t, rig.StartMock(t, ahead, nil).Addr)
	requireOffset(t, ahead, r)
}

func TestQueryTwoSourcesDisagreeAndADuplicateHasOneVote(t *testing.T) {
	right := rig.StartMock(t, 0, nil)
	wrong := rig.StartMock(t, time.Hour, nil)
	r, status := queryJSON(t, right.Addr, wrong.Addr, strings.Replace(wrong.Addr, "127.0.0.1", "localhost", 1))
	require.Equal(t, 1, status)
	require.Nil(t, r.Offset)
	require.Contains(t, r.Failure, "No majority: the 2 servers")
	require.Equal(t, 4, wrong.Requests())
	require.Equal(t, wrong.Addr, r.Servers[2].Address)
}

func TestQueryMaxOffsetHoldsForEachServer(t *testing.T) {
	a := rig.StartMock(t, 0, nil).Addr
	b := rig.StartMock(t, 0, nil).Addr
	far := rig.StartMock(t, -time.Hour, nil).Addr
	require.Zero(t, timesync(t, "query", a, b, "--max-offset", "1m").Status)
	require.Zero(t, timesync(t, "query", a, b, "--max-offset", "1m", "--nagios").Status)
	for _, third := range []string{far, rig.FreeAddr(t)} {
		require.Zero(t, timesync(t, "query", a, b, third).Status)
		require.Equal(t, 1, timesync(t, "query", a, b, third, "--max-offset", "1m").Status)
		require.Equal(t, 2, timesync(t, "query", a, b, third, "--max-offset", "1m", "--nagios").Status)
	}
}

func keyFile(t *testing.T) string {
	t.Helper()
	path := t.TempDir() + "/keys"
	require.NoError(t, os.WriteFile(path, []byte("1 SHA1 tulip\n"), 0o600))
	return path
}

func TestQueryWithAKeyTakesNoUnsignedTime(t *testing.T) {
	r, status := queryJSON(t, rig.StartMock(t, 0, nil).Addr, "--key", keyFile(t)+":1", "--timeout", "500ms", "-n", "1")
	require.Equal(t, 1, status)
	require.Nil(t, r.Offset)
	require.Contains(t, r.Servers[0].Error, "key")
}

func TestQueryRefusesWrongUsage(t *testing.T) {
	for want, args := range map[string][]string{
		"HOST is missing":  {},
		"from 1 to 100":    {"::1", "-n", "0"},
		"is not one HOST":  {"127.0.0.1,127.0.0.2"},
		"from 1 to 65535":  {"127.0.0.1:99999"},
		"a length of time": {"::1", "--timeout", "soon"},
		"takes FILE:ID":    {"::1", "--key", keyFile(t)},
		"has no key 2":     {"::1", "--key", keyFile(t) + ":2"},
		"keys.missing":     {"::1", "--key", keyFile(t) + ".missing:1"},
		"the limit is 64":  strings.Fields(strings.Repeat("::1 ", 65)),
	} {
		result := timesync(t, append([]string{"query"}, args...)...)
		require.Equal(t, 2, result.Status)
		require.Contains(t, result.Stderr, want)
	}
	require.Equal(t, 3, timesync(t, "query", "--nagios").Status)
}
