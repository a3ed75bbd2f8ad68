package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/names"
)

// maxChallenges is more than any kind of evidence needs.
const maxChallenges = 4

// join asks for admission, and answers the server's challenges. The result is
// saved with the first sync request; until then, joining again gives the same one.
func (a *agent) join(ctx context.Context, addresses []netip.Addr) error {
	s := a.state
	request := api.JoinRequest{Grant: s.Grant, Name: s.Name, Addresses: addresses}
	for range maxChallenges + 1 {
		response, err := a.server.Join(ctx, request)
		if err != nil {
			return err
		}
		a.setClock(response.Time)
		if response.Challenge != nil {
			if request.Evidence, err = a.prove(ctx, response.Challenge); err != nil {
				return err
			}
			continue
		}
		if err := checkNames(response.Member, response.Plan, nil); err != nil {
			return err
		}
		s.Member, s.Plan = response.Member, response.Plan
		a.Log.Info("joined", "member", s.Member.Name, "grant", s.Member.Grant)
		if a.Name != "" && a.Name != s.Member.Name {
			a.Log.Warn("the server named this member, and --name has no effect", "member", s.Member.Name)
		}
		return nil
	}
	return errors.New("the server does not stop sending challenges")
}

func (a *agent) prove(ctx context.Context, challenge *api.Challenge) (*api.Evidence, error) {
	prover, ok := a.Provers[challenge.Kind]
	if !ok {
		return nil, api.Errorf(api.CodeInvalid, "the grant takes %.40q evidence, which this muster cannot give", challenge.Kind).
			WithHint("upgrade muster on this machine")
	}
	before := a.waiting
	if before == nil {
		a.waiting = fmt.Errorf("the source of the %s evidence has not answered", challenge.Kind)
	}
	proof, err := prover.Prove(ctx, challenge.Params)
	if err != nil {
		return nil, err
	}
	a.waiting = before
	return &api.Evidence{Kind: challenge.Kind, Proof: proof}, nil
}

// checkNames checks the names that end up in paths and files, as strictly as
// the server should have.
func checkNames(member api.Identity, plan api.Plan, trust []api.Trust) error {
	errs := []error{names.CheckDNS(member.Name)}
	for _, profile := range plan.Profiles {
		errs = append(errs, names.CheckLabel(profile.Name), names.CheckLabel(profile.Keyset))
	}
	for _, t := range trust {
		errs = append(errs, names.CheckLabel(t.Keyset))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("the server's answer is refused: %w", err)
	}
	return nil
}
