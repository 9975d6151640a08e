package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/cli/survey"
	"github.com/ntpd-lite/ntpd-lite/internal/config"
	"github.com/ntpd-lite/ntpd-lite/internal/version"
	"github.com/ntpd-lite/ntpd-lite/ntp"
	"github.com/ntpd-lite/ntpd-lite/ntp/nts"
	"github.com/ntpd-lite/ntpd-lite/ntp/query"
	"github.com/ntpd-lite/ntpd-lite/rtc"
)

// answerTimeout is how long anything may take to answer.
const answerTimeout = 3 * time.Second

// Places says where to look. Socket and RTCDevice may be empty for their defaults.
type Places struct{ Socket, ConfigFile, RTCDevice string }

// Gather collects the evidence, and changes nothing. It sends packets only if
// no daemon runs: one request to each configured server.
func Gather(ctx context.Context, places Places) (e Evidence) {
	var reading sync.WaitGroup
	var hardware RTC
	reading.Go(func() { hardware = readRTC(ctx, places.RTCDevice) })
	e.Rivals = findRivals(os.DirFS("/proc"))
	e.NoDaemon = e.askDaemon(ctx, places.Socket)
	// The configuration may name secret files that this user cannot read, which is not a fault. So
	// while a daemon runs, only root checks it.
	shouldLoad := e.Status == nil || os.Geteuid() == 0
	if _, err := os.Stat(places.ConfigFile); err == nil && shouldLoad {
		var cfg *config.Config
		cfg, e.BadConfig = config.Load(places.ConfigFile, nil)
		if e.BadConfig == nil && e.Status == nil {
			e.Sources = askServers(ctx, cfg)
		}
	}
	reading.Wait()
	e.RTC = hardware
	return e
}

func (e *Evidence) askDaemon(ctx context.Context, socket string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errors.New("the daemon gives no answer; see whether it is stopped"))
	defer cancel()
	found, err := survey.Take(ctx, socket)
	if err != nil {
		return err
	}
	defer found.Daemon.Close()
	e.Status = &found.Status
	e.Sources = found.Sources
	if peers, err := found.Daemon.Peers(ctx); err == nil {
		e.Mesh = &peers
	}
	return nil
}

// askServers queries each configured server, with its keys, and describes it as a daemon
// would.
func askServers(ctx context.Context, cfg *config.Config) (sources []api.Source) {
	settings := cfg.NTS.Client
	configured := cfg.Sources
	settings.Timeout = answerTimeout
	sessions := nts.NewClient(settings, func() (time.Time, int) { return time.Now(), 0 })
	asked := make([]query.Server, len(configured))
	for i, source := range configured {
		asked[i] = query.Server{Host: source.Host, Port: source.Port, NTS: source.NTS, Sessions: sessions, Trust: source.Trust}
		if source.KeyID != 0 {
			asked[i].Auth = cfg.Keys[source.KeyID]
		}
	}
	result := query.Ask(ctx, asked, query.Options{Probes: 1, Timeout: answerTimeout, Floor: version.Floor})
	for i, answer := range result.Answers {
		sources = append(sources, describeAnswer(configured[i], answer, result))
	}
	return sources
}

// describeAnswer describes one of the servers that gave a result.
func describeAnswer(config ntp.SourceConfig, answer query.Answer, result query.Result) api.Source {
	source := api.Source{
		Name: config.Name(), State: api.SourceCombined, Authenticated: config.NTS.On,
		Offset: api.Duration(answer.Sample.Offset()), Bound: api.Duration(answer.Sample.Interval().Radius()),
	}
	fault := func(state api.SourceState, what, remedy string) {
		source.State = state
		source.Why = &api.Problem{What: source.Name + what, Remedy: remedy}
	}
	const checkServer = "check that server, and the way to it"
	failure := fmt.Sprintf(": %v", answer.Err)
	advice, advised := errors.AsType[ntp.Advised](answer.Err)
	switch {
	case !answer.Address.IsValid():
		fault(api.SourceUnresolved, failure, "check the name, and /etc/resolv.conf")
	case errors.Is(answer.Err, query.ErrSilent):
		fault(api.SourceUnreachable, failure, "check that it runs, and that no firewall is in the way")
	case advised:
		fault(ntp.StateOf(answer.Err), failure, advice.Remedy())
	case answer.Kept == 0:
		fault(ntp.StateOf(answer.Err), failure, checkServer)
	case answer.Reference == query.Impossible:
		date := answer.Sample.Answered.UTC().Format(time.DateOnly)
		fault(api.SourceUnsynchronized, " says that it is "+date+", before this program was made", "set that server's clock")
	case answer.Reference == query.OwnClock && result.Reference == query.UTC:
		fault(api.SourceSpare, servesOwnClock, ownClockRemedy)
	case answer.Reference == query.OwnClock && answer.Agrees:
		fault(api.SourceCombined, servesOwnClock, ownClockRemedy)
	case result.Agreeing == 0:
		source.State = api.SourceUndecided
	case !answer.Agrees:
		fault(api.SourceFalseticker, " disagrees with the majority", checkServer)
	}
	return source
}

func readRTC(ctx context.Context, device string) RTC {
	hardware, err := rtc.FindHardware(device, "")
	if err != nil {
		return RTC{Err: err}
	}
	tick, err := hardware.Read(ctx)
	return RTC{Err: err, Shown: tick.Shown, Offset: tick.Offset(), Local: hardware.Local}
}
