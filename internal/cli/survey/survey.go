// Package survey asks a daemon how it keeps the time, for the commands that judge that.
package survey

import (
	"cmp"
	"context"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/client/api"
)

// Survey is what a daemon has said of its clock.
type Survey struct {
	Status  api.Status
	Sources []api.Source
	// Daemon is for further questions. The caller must close it.
	Daemon *client.Client
}

// Take connects to the daemon at socket, and asks for its status and its sources.
func Take(ctx context.Context, socket string) (Survey, error) {
	daemon, err := client.Dial(ctx, socket)
	if err != nil {
		return Survey{}, err
	}
	status, statusErr := daemon.Status(ctx)
	sources, sourcesErr := daemon.Sources(ctx)
	if err := cmp.Or(statusErr, sourcesErr); err != nil {
		daemon.Close()
		return Survey{}, err
	}
	return Survey{Status: status, Sources: sources.Sources, Daemon: daemon}, nil
}
