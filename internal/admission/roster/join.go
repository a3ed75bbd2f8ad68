package roster

import (
	"context"
	"errors"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/catalog"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/tickets"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// errRestartJoin restarts a join because the grant or the invitation has changed since the join began.
var errRestartJoin = errors.New("the roster changed during the join")

// Join admits the holder of the key, or says which evidence it must bring. A key that is already known gets its
// existing member, so a join can be repeated safely.
//
// An [*evidence.ForgedError] must not be shown to the caller.
func (r *Roster) Join(ctx context.Context, key api.KeyID, request api.JoinRequest) (*api.JoinResponse, error) {
	for {
		j := &joining{roster: r, key: key, request: request, facts: newLookup(r.cluster)}
		j.caller = authz.CallerIn(ctx, key)
		response, err := j.run(ctx)
		if err == nil {
			return response, nil
		}
		if !errors.Is(err, errRestartJoin) {
			j.recordBootFailure(ctx, err)
			return nil, j.recordRefusal(ctx, err)
		}
	}
}

func checkJoinRequest(request api.JoinRequest) error {
	if err := checkAddresses(request.Addresses); err != nil {
		return err
	}
	if request.Agent != "" && names.CheckLabel(request.Agent) != nil {
		return api.Errorf(api.CodeInvalid, "the agent's own name must be a DNS label")
	}
	if len(request.Pins) > api.MaxServedPins {
		return api.Errorf(api.CodeInvalid, "the request has more than %d pins", api.MaxServedPins)
	}
	if len(request.Run) > maxReportedLength {
		return api.Errorf(api.CodeInvalid, "the run has more than %d characters", maxReportedLength)
	}
	return nil
}

// joining is one attempt to answer a join request.
type joining struct {
	roster  *Roster
	key     api.KeyID
	request api.JoinRequest
	// caller has the key, and the quote of the request's connection.
	caller authz.Caller
	facts  *lookup

	// isKnownKey is whether the key is a member's, waits on a member, or is barred.
	isKnownKey bool
	// grant is the grant that verifies the evidence, and reattesting is whether the key is already a member's.
	grant       *catalog.Grant
	reattesting bool
	// provesBoot is set together with reattesting, if the grant has tpm.quote.
	provesBoot bool
	// subject is the member's subject, if reattesting is true.
	subject string
	// showedEvidence is whether the grant's verifier has been given a proof.
	showedEvidence bool
	// machine is what the evidence says, once it has been verified.
	machine *evidence.Machine

	// isNewKey is set once this join has admitted the key, or has made it wait.
	isNewKey bool
	// name is the name that the machine is to get, and invited is whether the name comes from an invitation.
	name    string
	invited bool
	// nameErr is why no name could be chosen.
	nameErr error
}

func (j *joining) actor() string { return keyActor(j.key) }

func (j *joining) run(ctx context.Context) (*api.JoinResponse, error) {
	if err := checkJoinRequest(j.request); err != nil {
		return nil, err
	}
	response, err := j.identify(ctx)
	if response != nil || err != nil {
		return response, err
	}
	if err := j.checkRole(); err != nil {
		return nil, err
	}
	if j.provesBoot {
		if err := j.checkHasQuote(); err != nil {
			return nil, err
		}
	}

	response, err = j.verifyAndDecide(ctx)
	if err != nil {
		return nil, j.postponeIfSettling(err)
	}
	return response, nil
}

// postponeIfSettling makes the refusal by a rule temporary, if the machine's claims may still be incomplete.
func (j *joining) postponeIfSettling(err error) error {
	refusal, ok := errors.AsType[*api.Error](err)
	if !ok || refusal.Code != api.CodeRuleRefused || j.machine == nil || !j.machine.Settling {
		return err
	}
	postponed := api.Errorf(api.CodeUnavailable,
		"%s; the machine has just started, so its claims may still change", refusal.Message)
	postponed.Hint, postponed.Private = refusal.Hint, refusal.Private
	return postponed
}

// identify returns the response for a known key that needs no evidence. For any other key it loads the grant.
func (j *joining) identify(ctx context.Context) (*api.JoinResponse, error) {
	config := &j.roster.config
	var response *api.JoinResponse
	identify := func(tx *ledger.Tx) error {
		response = nil
		if j.request.Reattest {
			j.isKnownKey = true // Only a known key can be refused here.
			if err := j.identifyBootOwner(tx); err != nil || j.provesBoot {
				return err
			}
		}

		m, err := findMember(tx, j.key)
		j.isKnownKey = m != nil || err != nil
		if err != nil {
			return err
		}

		j.reattesting = m != nil && j.request.Reattest && m.Key == j.key
		switch {
		case m == nil:
			j.grant, err = config.Grants.Load(tx, j.request.Grant)
		case j.reattesting:
			j.subject = m.Subject
			j.grant, err = config.Grants.Load(tx, m.Grant)
		default:
			response, err = j.respond(tx, m)
		}
		return err
	}

	if err := withFacts(ctx, func() error { return config.Ledger.UpdateOptimisticNew(ctx, identify) }); err != nil {
		return nil, err
	}
	return response, nil
}

// checkRole refuses a cluster's agent under a grant for machines, and a machine under a grant for clusters.
func (j *joining) checkRole() error {
	role, isClusterAgent := j.grant.Spec.Role, j.request.Agent != ""
	if isClusterAgent && role != api.RoleCluster {
		return api.Errorf(api.CodeForbidden, "grant %s has role %s, and admits no cluster", j.grant.Name, role).
			WithHint("use the ticket of a grant with role: cluster")
	}
	if !isClusterAgent && role == api.RoleCluster && !j.request.Reattest {
		return api.Errorf(api.CodeForbidden, "grant %s has role cluster, and admits no machine", j.grant.Name).
			WithHint("run `muster cluster agent`")
	}
	return nil
}

// verifyAndDecide verifies the evidence and applies the grant's rule, outside any transaction. It then admits the
// machine, or records the new evidence of a member. If the evidence is missing or incomplete, it returns a challenge.
func (j *joining) verifyAndDecide(ctx context.Context) (*api.JoinResponse, error) {
	verdict, err := j.verify(ctx)
	if err != nil {
		return nil, err
	}
	if verdict.Machine == nil {
		challenge := &api.Challenge{
			Kind:         j.grant.Spec.Evidence.Kind(),
			Params:       verdict.Params,
			CallbackPort: j.grant.CallbackPort(),
		}
		return &api.JoinResponse{Challenge: challenge, Time: j.roster.config.Now()}, nil
	}

	j.machine = verdict.Machine
	if j.provesBoot {
		return j.proveBoot(ctx)
	}
	if err := j.grant.Admits(j.machine); err != nil {
		return nil, err
	}
	if err := j.callBack(ctx); err != nil {
		return nil, err
	}

	if j.reattesting {
		return j.reattest(ctx)
	}
	return j.admit(ctx)
}

func (j *joining) verify(ctx context.Context) (evidence.Verdict, error) {
	attempt := evidence.Attempt{Key: j.key, Subject: j.subject}
	if shown := j.request.Evidence; shown != nil && shown.Kind == j.grant.Spec.Evidence.Kind() {
		attempt.Proof = shown.Proof
		j.showedEvidence = true
	}

	var verdict evidence.Verdict
	err := j.roster.config.WaitOutside(ctx, j.grant.Name, func(ctx context.Context) (err error) {
		verdict, err = j.grant.Verifier.Verify(ctx, attempt)
		return err
	})
	return verdict, err
}

// callBack checks that the key's holder answers at the address in the evidence, if the grant asks for this check.
func (j *joining) callBack(ctx context.Context) error {
	if j.grant.Spec.Callback == nil {
		return nil
	}
	address, err := j.grant.CallbackAddress(j.machine)
	if err != nil {
		return err
	}

	config := &j.roster.config
	return config.WaitOutside(ctx, j.grant.Name, func(ctx context.Context) error {
		return config.CallBack(ctx, address, j.key, j.grant.MayCallBack)
	})
}

// spendEvidence checks that the grant which verified the evidence is still current, and records the use of the
// evidence, so that it admits no more keys than it may.
func (j *joining) spendEvidence(tx *ledger.Tx) error {
	if !j.roster.config.Grants.IsCurrent(tx, j.grant) {
		return errRestartJoin
	}
	if err := records.CheckNotLoginKey(tx, j.key); err != nil {
		return err
	}

	// Evidence that is bound to the key needs a record only under reattest, which accepts each piece just once.
	if bearer := j.machine.Bearer; bearer != nil && (!bearer.Bound || j.grant.Spec.Reattest) {
		if owner := records.Bearers.Get(tx, bearer.Digest); owner != nil && owner.Key != j.key {
			return api.Errorf(api.CodeEvidenceReplayed,
				"this evidence was already used by another key, and cannot be replayed").
				WithHint("get fresh evidence for this machine; " +
					"if it never joined before, someone else has its evidence")
		}
		records.Bearers.Put(tx, bearer.Digest, &records.Bearer{Key: j.key, Expires: bearer.Expires})
	}

	if j.machine.Ticket != "" {
		return tickets.Spend(tx, j.machine.Ticket, j.grant.Name, j.grant.ID)
	}
	return nil
}

// respond returns the response for a key that is the member's, or that waits on the member. It fails if no plan can be
// made for the member. In the transaction that admits a machine, that failure undoes the admission.
func (j *joining) respond(tx *ledger.Tx, m *records.Member) (*api.JoinResponse, error) {
	if c, waits := m.Candidate(j.key); waits {
		identity := api.Identity{Name: c.Name, Grant: c.Grant, State: api.StatePending}
		return &api.JoinResponse{Member: identity, Time: tx.Now()}, nil
	}

	plan, err := j.roster.planner.plan(tx, m, j.request.Addresses, j.facts)
	if err != nil {
		return nil, err
	}
	response := &api.JoinResponse{Member: m.Identity(), Time: tx.Now()}
	conditions := authz.Conditions{Terms: plan.grant.Terms, Now: tx.Now()}
	standing := authz.StandingOf(m)
	response.BootRefused = standing.HasBootProblem(conditions.Terms)
	hasProvedBoot := j.isNewKey || standing.CheckBoot(authz.Plan, j.caller, conditions) == nil
	if m.State == api.StateActive && hasProvedBoot {
		response.Plan = plan.Plan
	}
	return response, nil
}
