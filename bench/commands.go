package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/cristian"
	"github.com/ntpd-lite/ntpd-lite/internal/clockd/samplelog"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
	"github.com/ntpd-lite/ntpd-lite/rtc"
)

// timeOperations sets up a fixture. A large one has 64 servers, 65,536 NTP clients, a sample log of a day,
// other daemons' logs of 20,000 samples, and a configuration of 10,000 lines.
func timeOperations(s *fixture) []operation {
	ctx := context.Background()
	listen := rig.FreeAddr(s)
	s.words["LOG"] = sampleLog(s, s.size(20, 40_000))
	lines := []string{"listen " + listen, "clientloglimit 16000000", "samplelog " + s.words["LOG"]}
	for range s.size(1, 64) {
		server := rig.StartMock(s, 0, nil).Addr
		lines = append(lines, "server "+server)
		s.words["SERVERS"] = s.words["SERVERS"] + " " + server
	}
	s.daemon = rig.StartDaemon(s, lines...)
	s.processes = append(s.processes, s.daemon.Process)
	s.daemon.AwaitSync()
	load{server: netip.MustParseAddrPort(listen), clients: 1 << 16, window: 1, length: rig.Patience, enough: s.size(1, 1<<16)}.run(s.trial)

	s.words["HISTORY"] = sampleLog(s, s.size(200, 40_000))
	s.words["DIR"] = rig.Dir(s)
	otherDaemonsLogs(s, s.size(400, 20_000))
	servers := strings.Fields(s.words["SERVERS"])
	s.file("SOURCES", "", len(servers), func(i int) string { return "server " + servers[i] + " iburst" })
	daemon := rig.Program(s, "ntpd-lite")
	chronyd := s.words["DIR"] + "/chronyd"
	s.must(os.Symlink(daemon, chronyd))
	s.file("CONFIG", "driftfile drift", s.size(3, 10_000), func(i int) string {
		if i%10 == 0 {
			return fmt.Sprintf("server ntp%d.example iburst", i)
		}
		return fmt.Sprintf("%s 10.%d.%d.0/24", []string{"allow", "deny", "allow all"}[i%3], i>>8, i&255)
	})
	doctor := s.command("doctor -c $CONFIG --device $DIR/rtc")
	c := s.daemon.Client()
	clock := client.OpenClock(ctx, s.daemon.Socket)
	s.Cleanup(clock.Close)
	return []operation{
		s.command("status"), s.command("status --json"), s.command("sources"), s.command("clients"), s.command("clients --json"),
		s.command("now"), s.command("wait"), s.command("top"), s.command("query -n 1 $SERVERS"),
		s.command("plot -o $DIR/day.png"), s.command("plot -o $DIR/day.svg --log $HISTORY"), s.command("replay $HISTORY"),
		s.command("--help"), s.command("man"), s.command("completion bash"),
		{what: doctor.what, do: func() error {
			err := doctor.do()
			if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
				return nil // what it finds depends on the host
			}
			return err
		}},
		s.command("status --nagios -w 1s -c 2s -W 8"), s.command("step"), s.command("keygen -"),
		s.command("replay --summary $HISTORY"), s.command("replay $RAWSTATS"), s.command("replay $MEASUREMENTS"),
		s.command("replay --summary --tracking $TRACKING $MEASUREMENTS"),
		s.program(daemon, "check -c $CONFIG"), s.program(daemon, "check --syntax -c $CONFIG"),
		s.program(daemon, "-x -Q -c $SOURCES"), s.program(chronyd, "-x -p -f $CONFIG"),
		call("StepClock", func() error { return errorOf(c.StepClock(ctx)) }),
		call("Dial, Close", func() error {
			other, err := client.Dial(ctx, s.daemon.Socket)
			if err != nil {
				return err
			}
			return other.Close()
		}),
		call("Status", func() error { return errorOf(c.Status(ctx)) }),
		call("Sources", func() error { return errorOf(c.Sources(ctx)) }),
		call("Clients", func() error { return errorOf(c.Clients(ctx)) }),
		call("History", func() error { return errorOf(c.History(ctx, 24*time.Hour)) }),
		call("OpenClock, WaitSynchronized", func() error {
			other := client.OpenClock(ctx, s.daemon.Socket)
			defer other.Close()
			return other.WaitSynchronized(ctx, 0)
		}),
		call("Clock.Now, 1,000 times", func() (err error) {
			for i := 0; i < 1000 && err == nil; i++ {
				_, err = clock.Now()
			}
			return err
		}),
		call("Clock.Fix", func() error { return errorOf(clock.Fix()) }),
		call("Clock.WaitPast", func() error { return clock.WaitPast(ctx, time.Now()) }),
	}
}

// sampleLog writes noisy samples of four sources, one every 2 s until now.
func sampleLog(s *fixture, count int) string {
	const pause = 2 * time.Second
	path := rig.Dir(s) + "/samples.csv"
	random := rand.New(rand.NewPCG(1, 1))
	log := samplelog.NewWriter(path)
	trip := func() time.Duration { return time.Duration((1 + random.ExpFloat64()) * 1e6) }
	for i, sent := 0, time.Now().Add(-time.Duration(count)*pause); i < count; i, sent = i+1, sent.Add(pause) {
		arrived := sent.Add(trip())
		s.must(log.Write(samplelog.Record{Source: fmt.Sprint("ntp", i%4), Bound: 3 * time.Millisecond, Sample: cristian.Sample{
			Sent: rtc.Instant(sent.UnixNano()), Arrived: arrived, Answered: arrived, Received: rtc.Instant(arrived.Add(trip()).UnixNano()),
			Stratum: 2, RootDispersion: time.Millisecond,
		}}))
	}
	s.must(log.Close())
	return path
}

// otherDaemonsLogs writes ntpd's and chrony's logs of noisy samples of eight sources, one every 8 s.
func otherDaemonsLogs(s *fixture, count int) {
	const (
		unixEpochInNTP = 2_208_988_800
		unixEpochInMJD = 40_587
		secondsPerDay  = 86_400
	)
	first := time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)
	at := func(i int) time.Time { return first.Add(time.Duration(i) * 8 * time.Second) }
	source := func(i int) string { return fmt.Sprint("192.0.2.", 1+i%8) }
	random := rand.New(rand.NewPCG(2, 2))
	trip := func() float64 { return (1 + random.ExpFloat64()) / 1000 }
	s.file("RAWSTATS", "", count, func(i int) string {
		seconds := at(i).Unix()
		sent := float64(seconds + unixEpochInNTP)
		arrived := sent + trip()
		return fmt.Sprintf("%d %d.004 %s 192.0.2.99 %.9f %.9f %.9f %.9f 0 4 4 2 6 -24 0.015625 0.003906 192.0.2.77",
			unixEpochInMJD+seconds/secondsPerDay, seconds%secondsPerDay, source(i), sent, arrived, arrived, arrived+trip())
	})
	s.file("MEASUREMENTS", "", count, func(i int) string {
		up := trip()
		down := trip()
		return fmt.Sprintf("%s %s N 2 111 111 1111 6 6 0.00 %.3e %.3e 1.0e-06 1.5625e-02 3.906e-03 C000024D 4B K K",
			at(i).Format(time.DateTime), source(i), (up-down)/2, up+down)
	})
	s.file("TRACKING", "", count/8, func(i int) string {
		return fmt.Sprintf("%s %s 3 0.000 1.000 %.3e N 3", at(8*i).Format(time.DateTime), source(0), random.NormFloat64()/1e5)
	})
}

// meshOperations sets up a fixture. A large one has 1,000 held locks with a waiter each.
func meshOperations(s *fixture) []operation {
	ctx := context.Background()
	m := s.startMesh()
	c := s.daemon.Client()
	holder := s.daemon.Client()
	waiter := m.Nodes[1].Client()
	for i := range s.size(1, 1000) {
		name := fmt.Sprint("held/", i)
		s.must(errorOf(holder.Lock(ctx, name)))
		go waiter.Lock(ctx, name) //nolint:errcheck // It waits until the fixture ends.
	}
	rig.Eventually(s, func() error { return errorOf(c.SetTime(ctx, api.SetTime{Shift: 1})) })
	s.words["KEY"] = rig.Dir(s) + "/key"
	idle := func(context.Context, *client.Lock) error { return nil }
	return []operation{
		s.command("lock x -- true"), s.command("lock -n -E 0 held/0 -- true"), s.command("lock --once 1h x -- true"),
		s.command("leader x -- true"), s.command("leader held/0"), s.command("locks"), s.command("snapshot"),
		s.command("peers"), s.command("events"), s.command("offsets"), s.command("voters"), s.command("voters add n0"),
		s.command("keygen $KEY").after(func() error { return os.RemoveAll(s.words["KEY"]) }),
		call("WithLock", func() error { return c.WithLock(ctx, "x", idle) }),
		call("TryLock, Unlock", func() error {
			held, err := c.TryLock(ctx, strings.Repeat("x", s.size(1, api.MaxLockName)))
			if err != nil {
				return err
			}
			return held.Unlock(ctx)
		}),
		call("Lead", func() error { return client.Lead(ctx, s.daemon.Socket, "x", idle) }),
		call("Holder", func() error { return errorOf(c.Holder(ctx, "held/0")) }),
		call("Locks", func() error { return errorOf(c.Locks(ctx)) }),
		call("Snapshot", func() error { return errorOf(c.Snapshot(ctx)) }),
		call("Peers", func() error { return errorOf(c.Peers(ctx)) }),
		call("Events", func() error { return errorOf(c.Events(ctx)) }),
		call("Offsets", func() error { return errorOf(c.Offsets(ctx, api.OffsetsRequest{})) }),
		call("ChangeVoters", func() error { return errorOf(c.ChangeVoters(ctx, api.VoterChange{Add: "n0"})) }),
		call("SetTime", func() error { return errorOf(c.SetTime(ctx, api.SetTime{Shift: 1})) }),
		s.command("settime +1us"), s.command("elect"),
		call("Elect", func() error { return errorOf(c.Elect(ctx)) }),
	}
}
