package client

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// Rollout controls how changes to the kubelets' configuration reach the nodes.
type Rollout struct {
	client *Client
}

// Rollout returns the calls that concern the rollout.
func (c *Client) Rollout() Rollout { return Rollout{client: c} }

// Status describes the rollout.
func (r Rollout) Status(ctx context.Context) (*api.Rollout, error) {
	return get[api.Rollout](ctx, r.client, api.PathRollout)
}

// Pause keeps every change from reaching more nodes, until [Rollout.Resume] is called.
func (r Rollout) Pause(ctx context.Context) (*api.Rollout, error) {
	return post[api.Rollout](ctx, r.client, api.PathRolloutPause, transport.Nothing{})
}

// Resume continues a rollout that is paused, or that a failure has stopped.
func (r Rollout) Resume(ctx context.Context) (*api.Rollout, error) {
	return post[api.Rollout](ctx, r.client, api.PathRolloutResume, transport.Nothing{})
}
