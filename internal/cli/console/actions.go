package console

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/bulk"
	"github.com/muster-k8s/muster/internal/cli/skew"
)

// Every action names what the user saw: a key, a member's ID, or an invited machine. Without that, the server would act
// on whatever has the name by the time that the user confirms.

// maxSelected is the largest number of keys that one step can approve or deny.
const maxSelected = 1000

// shownKey is a waiting key as it was on the screen.
type shownKey struct {
	Name        string `json:"name"`
	Fingerprint string `json:"fingerprint"`
}

// decideFunc sends an approval or a denial to the server.
type decideFunc = func(context.Context, api.DecisionRequest) (*api.Outcome, error)

func (c *Console) approve(ctx context.Context, key shownKey) (*api.Outcome, error) {
	defer c.refreshAfterAction()
	return decide(ctx, key, c.server.Approve)
}

func (c *Console) deny(ctx context.Context, key shownKey) (*api.Outcome, error) {
	defer c.refreshAfterAction()
	return decide(ctx, key, c.server.Deny)
}

func decide(ctx context.Context, key shownKey, send decideFunc) (*api.Outcome, error) {
	if key.Fingerprint == "" {
		return nil, api.Errorf(api.CodeInvalid, "an approval or a denial needs the fingerprint of the waiting key")
	}
	return send(ctx, api.DecisionRequest{Name: key.Name, Fingerprint: key.Fingerprint})
}

// decisionResult is what came of the decision about one of many keys. Either Outcome or Error is set.
type decisionResult struct {
	shownKey
	Outcome *api.Outcome `json:"outcome,omitempty"`
	Error   *api.Error   `json:"error,omitempty"`
}

func (c *Console) approveAll(ctx context.Context, keys []shownKey) ([]decisionResult, error) {
	return c.decideAll(ctx, keys, c.server.Approve)
}

func (c *Console) denyAll(ctx context.Context, keys []shownKey) ([]decisionResult, error) {
	return c.decideAll(ctx, keys, c.server.Deny)
}

func (c *Console) decideAll(ctx context.Context, keys []shownKey, send decideFunc) ([]decisionResult, error) {
	if err := checkSelection(keys); err != nil {
		return nil, err
	}
	defer c.refreshAfterAction()

	results := []decisionResult{}
	for _, sent := range bulk.Run(keys, func(key shownKey) (*api.Outcome, error) { return decide(ctx, key, send) }) {
		result := decisionResult{shownKey: sent.Item, Outcome: sent.Outcome}
		if sent.Err != nil {
			result.Error = publicError(sent.Err)
		}
		results = append(results, result)
	}
	return results, nil
}

// checkSelection refuses two keys that wait on the same name. The requests are sent in parallel, so chance would decide
// which of the two machines is admitted.
func checkSelection(keys []shownKey) error {
	if len(keys) > maxSelected {
		return api.Errorf(api.CodeInvalid, "%d keys are selected, and the limit is %d", len(keys), maxSelected).
			WithHint("nothing was changed; select fewer keys")
	}

	seen := map[string]bool{}
	for _, key := range keys {
		if seen[key.Name] {
			return api.Errorf(api.CodeInvalid, "two of the selected keys wait on the name %.70q", key.Name).
				WithHint("nothing was changed; decide about those keys one by one")
		}
		seen[key.Name] = true
	}
	return nil
}

type withdrawRequest struct {
	Name    string      `json:"name"`
	Invitee api.Invitee `json:"invitee"`
}

func (c *Console) withdraw(ctx context.Context, request withdrawRequest) (*api.Outcome, error) {
	if request.Invitee == (api.Invitee{}) {
		return nil, api.Errorf(api.CodeInvalid, "a withdrawal needs the machine that the invitation is for")
	}

	defer c.refreshAfterAction()
	outcome, err := c.server.Deny(ctx, api.DecisionRequest{Name: request.Name, Invitee: request.Invitee})
	return outcome, explainOldServer(err, "deny")
}

type revokeRequest struct {
	Name       string `json:"name"`
	ID         string `json:"id"`
	Reason     string `json:"reason"`
	DeleteNode bool   `json:"deleteNode"`
}

func (c *Console) revoke(ctx context.Context, request revokeRequest) (*api.Outcome, error) {
	if request.ID == "" {
		return nil, api.Errorf(api.CodeInvalid, "a revocation needs the ID of the member")
	}

	defer c.refreshAfterAction()
	outcome, err := c.server.Revoke(ctx, api.RemovalRequest{
		Name: request.Name, ID: request.ID, Reason: request.Reason, DeleteNode: request.DeleteNode,
	})
	return outcome, explainOldServer(err, "revoke")
}

// explainOldServer replaces the error of a server that does not know the field which names the machine.
func explainOldServer(err error, command string) error {
	if !skew.IsUnknownField(err) {
		return err
	}
	return api.Errorf(api.CodeBlocked, "the server is too old to check that this is still the machine on your screen").
		WithHint("nothing was changed; upgrade the server, or run `muster %s NAME`", command)
}

func (c *Console) refreshAfterAction() {
	c.fleet.invalidate()
	c.keysets.invalidate()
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
