package agent

import (
	"context"
	"errors"

	"github.com/muster-k8s/muster/api"
)

// maxSteps bounds the calls of one pass, in case the plan never settles.
const maxSteps = 10

// converge calls the server until the output holds what the plan says. It
// judges what is due only by a plan and a clock that it got in this pass.
func (a *agent) converge(ctx context.Context) error {
	a.reported = a.Addresses()
	addresses := a.reported[:min(len(a.reported), api.MaxAddresses)]
	informed, synced := false, false
	for range maxSteps {
		s := a.state
		if s.NextKey != "" {
			if err := a.offer(ctx); err != nil {
				return err
			}
		}
		if !s.Joined() || a.forgotten {
			if err := a.join(ctx, addresses); err != nil {
				return err
			}
			informed = s.Member.State == api.StateActive && len(s.Held) == 0
		}
		var due []api.Profile
		if informed {
			if due = a.due(); len(due) == 0 && synced {
				return nil
			}
		}

		err := a.sync(ctx, due, addresses)
		informed, synced = err == nil, err == nil
		switch api.CodeOf(err) {
		case api.CodePlanMismatch, api.CodeLocked, api.CodeStale:
			err = nil // the next step fetches the plan, or offers the new key
		case api.CodeUnknownMember:
			a.Log.Warn("the server no longer knows this machine; joining again", "member", s.Member.Name)
			a.forgotten, err = true, nil
		case api.CodeReattest:
			err, informed = a.reattest(ctx, addresses), true
		}
		if err != nil {
			return err
		}
	}
	return errors.New("the server's plan changes with every sync")
}
