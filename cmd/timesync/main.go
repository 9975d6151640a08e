// Timesync is the command line of ntpd-lite.
//
// commands.go is the table of commands. report.go has what most of them share: asking
// the daemon, and printing its answer as text or JSON. keys.go and enclosingtxn.go have
// what the commands on keys share. Each other file holds one command, or a few
// that belong together.
package main

import (
	"context"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/internal/cli/cmdline"
)

func newApp() *cli.App {
	return &cli.App{
		Name:      "timesync",
		Usage:     "ask NTP servers and the ntpd-lite daemon",
		UsageText: "timesync [--socket PATH] COMMAND [OPTION]... [ARGUMENT]...",
		Description: "Options may stand before or after arguments. Exit status: 0 done; 1 failed or unhealthy;\n" +
			"2 wrong usage; 69 no daemon or no majority; 74 outcome unknown; 75 busy, lost or in conflict;\n" +
			"77 permission denied.",
		Flags: []cli.Flag{&cli.StringFlag{
			Name: "socket", TakesFile: true,
			Usage:       "talk to the daemon at `PATH`",
			DefaultText: "$" + api.SocketVariable + ", your own daemon, or the system's",
		}},
		Commands: buildCommands(),
	}
}

// execute runs a command line, and returns the error that it has printed.
func execute(ctx context.Context, app *cli.App, args []string) error {
	err := cmdline.Execute(ctx, app, args)
	return pluginUsageError(app.Writer, args, err)
}

func main() {
	ctx := context.Background()
	err := execute(ctx, newApp(), os.Args)
	failEnclosingTxn(ctx, err, os.Stderr)
	os.Exit(cmdline.ExitStatus(err))
}
