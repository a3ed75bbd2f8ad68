package console

import (
	"context"

	"github.com/muster-k8s/muster/api"
)

func (c *Console) approve(ctx context.Context, request api.DecisionRequest) (*api.Outcome, error) {
	return c.decide(ctx, request, c.server.Approve)
}

func (c *Console) deny(ctx context.Context, request api.DecisionRequest) (*api.Outcome, error) {
	return c.decide(ctx, request, c.server.Deny)
}

// decide insists on a fingerprint. Without one, the server would take
// whichever key waits by now, and that may not be the one on the screen.
func (c *Console) decide(ctx context.Context, request api.DecisionRequest, act func(context.Context, api.DecisionRequest) (*api.Outcome, error)) (*api.Outcome, error) {
	if request.Fingerprint == "" {
		return nil, api.Errorf(api.CodeInvalid, "a decision needs the fingerprint of the key that it is about")
	}
	defer c.fleet.acts.Add(1)
	return act(ctx, request)
}

type revocation struct {
	Name       string `json:"name"`
	DeleteNode bool   `json:"deleteNode"`
}

func (c *Console) revoke(ctx context.Context, request revocation) (*api.Outcome, error) {
	defer c.fleet.acts.Add(1)
	return c.server.Revoke(ctx, api.RemovalRequest{Name: request.Name, DeleteNode: request.DeleteNode})
}

type rehearsal struct {
	Name string         `json:"name"`
	Step api.RotateStep `json:"step"`
}

// rehearse asks what stands in the way of a rotation's step, and never takes
// it. The server has a trial certificate signed for that, so it is not polled.
func (c *Console) rehearse(ctx context.Context, request rehearsal) (*api.RotateResponse, error) {
	return c.server.Rotate(ctx, api.RotateRequest{KeysetRequest: api.KeysetRequest{Name: request.Name}, Step: request.Step, DryRun: true})
}
