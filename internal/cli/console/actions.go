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

// decideFunc sends an approval or a denial to the server.
type decideFunc = func(context.Context, api.DecisionRequest) (*api.Outcome, error)

// decide requires a fingerprint. Without a fingerprint, the server would act on whichever key is waiting now, and that
// key may not be the key that the user saw on the screen.
func (c *Console) decide(ctx context.Context, request api.DecisionRequest, send decideFunc) (*api.Outcome, error) {
	if request.Fingerprint == "" {
		return nil, api.Errorf(api.CodeInvalid, "an approval or a denial needs the fingerprint of the waiting key")
	}

	defer c.memberCache.invalidate()
	return send(ctx, request)
}

type revokeRequest struct {
	Name       string `json:"name"`
	DeleteNode bool   `json:"deleteNode"`
}

func (c *Console) revoke(ctx context.Context, request revokeRequest) (*api.Outcome, error) {
	defer c.memberCache.invalidate()
	return c.server.Revoke(ctx, api.RemovalRequest{Name: request.Name, DeleteNode: request.DeleteNode})
}

type dryRunRequest struct {
	Name string         `json:"name"`
	Step api.RotateStep `json:"step"`
}

// dryRunRotation asks the server whether a step of a rotation would succeed. The console never takes the step. The page
// calls this only on a click, because the server has a test certificate signed for each dry run.
func (c *Console) dryRunRotation(ctx context.Context, request dryRunRequest) (*api.RotateResponse, error) {
	return c.server.Rotate(ctx, api.RotateRequest{
		KeysetRequest: api.KeysetRequest{Name: request.Name},
		Step:          request.Step,
		DryRun:        true,
	})
}
