package admin

import (
	"context"

	"github.com/muster-k8s/muster/api"
)

// rotateMember refuses while a server of an earlier release runs. Such a server would drop the request from the
// member's record, and would tell an agent that has lost an answer that its machine was replaced.
func (a *API) rotateMember(
	ctx context.Context, actor string, request api.MemberRotationRequest,
) (*api.Outcome, error) {
	older, err := a.OlderServers(ctx)
	if err != nil {
		return nil, err
	}
	if len(older) > 0 {
		return nil, api.Errorf(api.CodeBlocked,
			"server %s runs an earlier release of muster, which cannot rotate a member's key", older[0].ID).
			WithHint("upgrade or stop every such server; `muster status` lists the servers")
	}
	return a.Roster.KeyRotations.Request(ctx, actor, request)
}
