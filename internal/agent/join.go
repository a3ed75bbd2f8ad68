package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/callback"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// maxChallenges is more than any kind of evidence needs.
const maxChallenges = 4

// join asks for admission. The result is saved with the first sync request;
// until then, joining again gives the same one.
func (a *agent) join(ctx context.Context, addresses []netip.Addr) error {
	s := a.state
	response, err := a.answerChallenges(ctx, api.JoinRequest{Grant: s.Grant, Name: a.nameToAsk(), Agent: a.Agent, Addresses: addresses})
	if refusal, ok := errors.AsType[*api.Error](err); ok && a.forgotten && !refusal.Code.Temporary() {
		return api.Errorf(api.CodeUnknownMember, "the server no longer knows member %s, and this machine cannot join again: %v", s.Member.Name, refusal).
			WithHint("%s", refusal.Hint)
	} else if err != nil {
		return err
	}
	if err := checkNames(response.Member, response.Plan, nil); err != nil {
		return err
	}
	if s.Member, a.forgotten = response.Member, false; s.Member.State == api.StateActive {
		s.Plan = response.Plan
	}
	a.Log.Info("joined", "member", s.Member.Name, "grant", s.Member.Grant, "state", s.Member.State, "fingerprint", s.KeyID.Short())
	if a.Name != "" && a.Name != s.Member.Name {
		a.Log.Warn("the server named this member, and --name has no effect", "member", s.Member.Name)
	}
	return nil
}

func (a *agent) nameToAsk() string {
	if a.forgotten {
		return cmp.Or(a.invitedName(), a.state.Member.Name)
	}
	return a.state.Name
}

// reattest shows the evidence that the grant wants before the member gets anything new.
func (a *agent) reattest(ctx context.Context, addresses []netip.Addr) error {
	_, err := a.answerChallenges(ctx, api.JoinRequest{Grant: a.state.Member.Grant, Name: a.state.Member.Name, Addresses: addresses, Reattest: true})
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeInvalid {
		return api.Errorf(api.CodeReattest, "the grant has reattest, so this machine must show fresh evidence: %v",
			refusal).WithHint("%s", refusal.Hint)
	}
	return err
}

func (a *agent) answerChallenges(ctx context.Context, request api.JoinRequest) (*api.JoinResponse, error) {
	request.Run = a.run
	listening := false
	for range maxChallenges + 1 {
		response, err := a.server.Join(ctx, request)
		if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeNotGenuine && request.Evidence != nil {
			refusal.Hint = strings.TrimPrefix(kinds.Advice(request.Evidence.Kind)+"; "+refusal.Hint, "; ")
		}
		if err != nil {
			return nil, err
		}
		if a.setClock(response.Time); response.Challenge == nil {
			return response, nil
		}
		if port := response.Challenge.CallbackPort; port != 0 && !listening {
			listening = true
			// Whether that matters is for the server to say: the port may be taken on another address only.
			if stop, err := callback.Listen(port, a.key); err != nil {
				a.Log.Warn("cannot listen for the server's callback", "error", err)
			} else {
				defer stop()
			}
		}
		if request.Evidence, err = a.prove(ctx, response.Challenge); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("the server does not stop sending challenges")
}

// offer has the next key wait on the member, and from then on uses that one.
func (a *agent) offer(ctx context.Context) error {
	_, id, err := a.openKey(a.state.NextKey)
	if err != nil {
		return err
	}
	// A member that was forgotten meanwhile joins again with the new key.
	if err := a.server.Offer(ctx, api.OfferRequest{Key: id}); err != nil && api.CodeOf(err) != api.CodeUnknownMember {
		return err
	}
	next := *a.state
	next.Key, next.KeyID, next.NextKey, next.Pending = next.NextKey, id, "", nil
	if err := a.commit(&next); err != nil {
		return err
	}
	a.server.Close()
	return a.connect()
}

func (a *agent) prove(ctx context.Context, challenge *api.Challenge) (*api.Evidence, error) {
	prover, ok := kinds.Provers(a.Sources)[challenge.Kind]
	if !ok {
		return nil, api.Errorf(api.CodeInvalid, "the grant takes %.40q evidence, which this muster cannot give", challenge.Kind).
			WithHint("upgrade muster on this machine")
	}
	before := a.waiting
	if before == nil {
		a.waiting = fmt.Errorf("the source of the %s evidence has not answered", challenge.Kind)
	}
	proof, err := prover.Prove(ctx, evidence.Question{Params: challenge.Params, Key: a.key, KeyID: a.state.KeyID, Pin: a.state.Pin, Now: a.serverNow()})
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
