package roster

import (
	"context"
	"errors"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// errRestart restarts a join that began under a grant or an invitation which
// has changed since.
var errRestart = errors.New("the roster changed during the join")

// Join admits the holder of key, or says which evidence it must bring. A key
// that is already known gets its member, so a join can be repeated.
//
// An [*evidence.ForgedError] must not be shown to the caller.
func (r *Roster) Join(ctx context.Context, key api.KeyID, req api.JoinRequest) (*api.JoinResponse, error) {
	if err := checkAddresses(req.Addresses); err != nil {
		return nil, err
	} else if req.Agent != "" && names.CheckLabel(req.Agent) != nil {
		return nil, api.Errorf(api.CodeInvalid, "the agent's own name must be a DNS label")
	} else if len(req.Run) > maxVersion {
		return nil, api.Errorf(api.CodeInvalid, "the run has more than %d characters", maxVersion)
	}
	for {
		if resp, err := r.tryJoin(ctx, key, req); !errors.Is(err, errRestart) {
			return resp, err
		}
	}
}

func (r *Roster) tryJoin(ctx context.Context, key api.KeyID, req api.JoinRequest) (resp *api.JoinResponse, err error) {
	n := &newcomer{key: key, request: req}
	var decide func(context.Context, *newcomer) (*api.JoinResponse, error)
	err = r.Ledger.HopeNew(ctx, func(tx *ledger.Tx) error {
		n.grant, resp, decide = nil, nil, r.admit
		m, err := whoIs(tx, key)
		switch {
		case err != nil:
		case m == nil:
			n.grant, err = r.grant(tx, req.Grant)
		case req.Reattest && m.Key == key:
			n.grant, err = r.grant(tx, m.Grant)
			decide = r.reattest
		default:
			resp, err = r.welcome(tx, m, n)
		}
		return err
	})
	if n.grant == nil || err != nil {
		return resp, err
	}

	if role := n.grant.Spec.Role; req.Agent != "" && role != api.RoleCluster {
		return nil, api.Errorf(api.CodeForbidden, "grant %s has role %s, and admits no cluster", n.grant.Name, role).WithHint("use the ticket of a grant with role: cluster")
	} else if req.Agent == "" && role == api.RoleCluster && !req.Reattest {
		return nil, api.Errorf(api.CodeForbidden, "grant %s has role cluster, and admits no machine", n.grant.Name).WithHint("run `muster cluster agent`")
	}

	attempt, kind := evidence.Attempt{Key: key}, n.grant.Spec.Evidence.Kind()
	if req.Evidence != nil && req.Evidence.Kind == kind {
		attempt.Proof = req.Evidence.Proof
	}
	var verdict evidence.Verdict
	err = r.WaitOutside(ctx, n.grant.Name, func(ctx context.Context) (err error) {
		verdict, err = n.grant.Verifier.Verify(ctx, attempt)
		return err
	})
	if n.machine = verdict.Machine; err == nil && n.machine == nil {
		return &api.JoinResponse{Challenge: &api.Challenge{Kind: kind, Params: verdict.Params, CallbackPort: n.grant.CallbackPort()}, Time: r.Now()}, nil
	}
	if err == nil {
		err = n.grant.Admits(n.machine)
	}
	if err == nil && n.grant.Spec.Callback != nil {
		err = r.callBack(ctx, n)
	}
	if err == nil {
		resp, err = decide(ctx, n)
	}
	if err != nil {
		return nil, r.auditRefusal(ctx, n.actor(), "grant/"+n.grant.Name, err)
	}
	return resp, nil
}

func (r *Roster) callBack(ctx context.Context, n *newcomer) error {
	address, err := n.grant.CallbackAddress(n.machine)
	if err != nil {
		return err
	}
	return r.WaitOutside(ctx, n.grant.Name, func(ctx context.Context) error {
		return r.CallBack(ctx, address, n.key, n.grant.MayCallBack)
	})
}

// newcomer is a machine that brings evidence.
type newcomer struct {
	key     api.KeyID
	request api.JoinRequest
	grant   *liveGrant
	machine *evidence.Machine

	name string
	// invited is whether the name comes from an invitation.
	invited bool
	// cluster has the facts about the name.
	cluster *lookup
	// nameErr is why the name cannot be had, or cannot be judged now.
	nameErr error
}

func (n *newcomer) actor() string { return "key/" + string(n.key) }

// spendEvidence sees to it that the evidence was judged by the present grant,
// and serves no more keys than it may.
func (r *Roster) spendEvidence(tx *ledger.Tx, n *newcomer) error {
	if current, err := r.grants.Get(tx, n.grant.Name); err != nil || current != n.grant {
		return errRestart
	}
	if b := n.machine.Bearer; b != nil && (!b.Bound || n.grant.Spec.Reattest) {
		if owner := bearers.Get(tx, b.Digest); owner != nil && owner.Key != n.key {
			return api.Errorf(api.CodeEvidenceReplayed, "this evidence was already used by another key, and cannot be replayed").
				WithHint("get fresh evidence for this machine; if it never joined before, someone else has its evidence")
		}
		bearers.Put(tx, b.Digest, &bearer{Key: n.key, Expires: b.Expires})
	}
	if n.machine.Ticket != "" {
		return spendTicket(tx, n.machine.Ticket, n.grant)
	}
	return nil
}

// welcome returns the answer to a join. A member for which there can be no
// plan is refused, and in a join's transaction that undoes the admission.
func (r *Roster) welcome(tx *ledger.Tx, m *member, n *newcomer) (*api.JoinResponse, error) {
	if c, waits := m.candidate(n.key); waits {
		return &api.JoinResponse{Member: api.Identity{Name: c.Name, Grant: c.Grant, State: api.StatePending}, Time: tx.Now()}, nil
	}
	plan, err := r.plan(tx, m, n.request.Addresses)
	if err != nil {
		return nil, err
	}
	resp := &api.JoinResponse{Member: m.identity(), Time: tx.Now()}
	if m.State == api.StateActive {
		resp.Plan = plan.Plan
	}
	return resp, nil
}
