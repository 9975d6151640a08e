package client

import (
	"context"
	"errors"
	"io"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

// pipeline sends requests that have no result ahead of their answers.
type pipeline struct {
	client *Client
	// window is how many may be unanswered.
	window     int
	unanswered []*request
}

// send starts a request once the window has room. Its error may be that of an earlier request.
func (p *pipeline) send(ctx context.Context, op api.Op, args any) error {
	if err := p.await(ctx, p.window-1); err != nil {
		return err
	}
	r, err := p.client.start(ctx, op, args)
	if err != nil {
		return err
	}
	p.unanswered = append(p.unanswered, r)
	return nil
}

// await waits until at most so many requests are unanswered, and returns the first error.
func (p *pipeline) await(ctx context.Context, most int) error {
	for len(p.unanswered) > most {
		err := p.unanswered[0].next(ctx, &struct{}{})
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		p.unanswered = p.unanswered[1:]
	}
	return nil
}

// abandon cancels the requests that are unanswered.
func (p *pipeline) abandon() {
	for _, r := range p.unanswered {
		r.abandon()
	}
}
