package roster

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/audit"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/ledger"
	"github.com/muster-k8s/muster/internal/names"
	"github.com/muster-k8s/muster/internal/text"
)

// errGrantChanged restarts a join whose evidence was judged by a grant that
// has been replaced since.
var errGrantChanged = errors.New("the grant changed during the join")

// Join admits the holder of key, or says which evidence it must bring. A key
// that is already a member's gets that member, so a join can be repeated.
//
// An [*evidence.ForgedError] must not be shown to the caller.
func (r *Roster) Join(ctx context.Context, key api.KeyID, req api.JoinRequest) (*api.JoinResponse, error) {
	if err := checkAddresses(req.Addresses); err != nil {
		return nil, err
	}
	for {
		if resp, err := r.tryJoin(ctx, key, req); !errors.Is(err, errGrantChanged) {
			return resp, err
		}
	}
}

func (r *Roster) tryJoin(ctx context.Context, key api.KeyID, req api.JoinRequest) (resp *api.JoinResponse, err error) {
	var g *liveGrant
	err = r.Ledger.View(ctx, func(tx *ledger.Tx) (err error) {
		if m := memberByKey(tx, key); m != nil {
			resp, err = r.welcome(tx, m, req)
		} else {
			g, err = r.grant(tx, req.Grant)
		}
		return err
	})
	if g == nil || err != nil {
		return resp, err
	}

	attempt, kind := evidence.Attempt{Key: key}, g.Spec.Evidence.Kind()
	if req.Evidence != nil && req.Evidence.Kind == kind {
		attempt.Proof = req.Evidence.Proof
	}
	verdict, err := g.Verifier.Verify(ctx, attempt)
	if err == nil && verdict.Machine == nil {
		return &api.JoinResponse{Challenge: &api.Challenge{Kind: kind, Params: verdict.Params}, Time: r.Now()}, nil
	}
	if err == nil {
		resp, err = r.admit(ctx, &newcomer{key: key, request: req, grant: g, machine: verdict.Machine})
	}
	if err != nil {
		return nil, r.auditRefusal(ctx, "key/"+string(key), "grant/"+g.Name, err)
	}
	return resp, nil
}

// newcomer is a machine whose evidence is genuine.
type newcomer struct {
	key     api.KeyID
	request api.JoinRequest
	grant   *liveGrant
	machine *evidence.Machine

	name     string
	attested bool
	// isNode is whether the cluster has a Node of that name.
	isNode bool
	// nameErr is why the name cannot be had, or cannot be judged now.
	nameErr error
}

func (r *Roster) admit(ctx context.Context, n *newcomer) (resp *api.JoinResponse, err error) {
	if err := n.grant.Admits(n.machine); err != nil {
		return nil, err
	}
	// This asks the cluster, so it comes before the turn. Its error waits
	// until the evidence has been found unspent.
	n.nameErr = r.lookUpName(ctx, n)

	defer r.turns.take(ctx, n.counter())()
	err = r.Ledger.Update(ctx, func(tx *ledger.Tx) (err error) {
		m := memberByKey(tx, n.key) // a second copy of this request may have won
		if m == nil {
			if m, err = r.enrol(tx, n); err != nil {
				return err
			}
		}
		resp, err = r.welcome(tx, m, n.request)
		return err
	})
	return resp, err
}

// counter names the count that this join shares with others, if any.
func (n *newcomer) counter() string {
	if n.grant.Spec.MaxMembers != nil {
		return n.grant.Name
	}
	return n.machine.Ticket
}

func (r *Roster) lookUpName(ctx context.Context, n *newcomer) (err error) {
	if n.name, n.attested, err = n.grant.NameFor(n.machine, n.request.Name); err != nil {
		return err
	}
	reserved, err := r.reserved(ctx)
	if err != nil {
		return err
	}
	if err := checkUnreserved(reserved, n.name); err != nil {
		return err
	}
	if !n.attested {
		if err := n.grant.CheckChosen(n.name); err != nil {
			return err
		}
	}
	if r.Cluster != nil {
		n.isNode, err = r.Cluster.HasNode(ctx, n.name)
	}
	return err
}

func checkUnreserved(reserved names.Reserved, name string) error {
	if why, is := reserved.Name(name); is {
		return api.Errorf(api.CodeNameReserved, "the name %s is reserved: it is %s", name, why).
			WithHint("no member's certificate may carry it: give the machine another name")
	}
	return nil
}

// enrol makes the newcomer a member, if every rule allows it.
func (r *Roster) enrol(tx *ledger.Tx, n *newcomer) (*member, error) {
	if current, err := r.grants.Get(tx, n.grant.Name); err != nil || current != n.grant {
		return nil, errGrantChanged
	}
	if err := n.spendEvidence(tx); err != nil {
		return nil, err
	}
	if n.nameErr != nil {
		return nil, n.nameErr
	}
	m := &member{Attested: n.machine.Addresses, Member: api.Member{
		Name: n.name, ID: newID(), Grant: n.grant.Name, State: api.StateActive, Key: n.key, JoinedAt: tx.Now(),
		Evidence: n.grant.Spec.Evidence.Kind(), Issuer: n.machine.Issuer, Subject: n.machine.Subject,
	}}
	subject := subjectKey(m.Evidence, m.Issuer, m.Subject)
	if err := n.checkUnclaimed(tx, subject); err != nil {
		return nil, err
	}
	if err := takePlace(tx, n.grant); err != nil {
		return nil, err
	}
	members.Put(tx, m.Name, m)
	lastJoins.Put(tx, m.Grant, &m.JoinedAt)
	keys.Put(tx, string(m.Key), &holder{m.Name})
	subjects.Put(tx, subject, &holder{m.Name})
	tx.Audit("key/"+string(m.Key), audit.Admit, m.object(), fmt.Sprintf("id %s, grant %s, %s subject %q", m.ID, m.Grant, m.Evidence, m.Subject))
	return m, nil
}

// spendEvidence sees to it that the evidence serves no more keys than it may.
func (n *newcomer) spendEvidence(tx *ledger.Tx) error {
	if b := n.machine.Bearer; b != nil {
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

func (n *newcomer) checkUnclaimed(tx *ledger.Tx, subject string) error {
	if h := subjects.Get(tx, subject); h != nil {
		return api.Errorf(api.CodeSubjectTaken, "subject %q is already member %s, with another key", n.machine.Subject, h.Member).
			WithHint("if several machines share this subject, set the grant's subject to a claim that tells them apart")
	}
	if members.Get(tx, n.name) != nil {
		return api.Errorf(api.CodeNameTaken, "the name %s is taken by another member", n.name).
			WithHint("give this machine another name")
	}
	if n.isNode {
		return api.Errorf(api.CodeNameTaken, "the name %s is taken by a Node that is already in the cluster", n.name).
			WithHint("give this machine another name; if that Node is gone for good, run `kubectl delete node %s`", n.name)
	}
	return nil
}

// takePlace counts one more member against the grant's limit, if it has one.
func takePlace(tx *ledger.Tx, g *liveGrant) error {
	limit := g.Spec.MaxMembers
	if limit == nil {
		return nil
	}
	c := counts.Get(tx, g.Name)
	if c == nil {
		// Every change under a limited grant writes the count, so this scan
		// cannot miss one without the transaction failing.
		c = &count{Members: len(membersByGrant(tx)[g.Name])}
	}
	if c.Members >= *limit {
		return api.Errorf(api.CodeGrantFull, "grant %s is full: it has %s, and its maxMembers is %d", g.Name, text.Count(c.Members, "member"), *limit).
			WithHint("raise maxMembers")
	}
	c.Members++
	counts.Put(tx, g.Name, c)
	return nil
}

// welcome returns a member's answer to a join. A member for which there can
// be no plan is refused, and in a join's transaction that undoes the admission.
func (r *Roster) welcome(tx *ledger.Tx, m *member, req api.JoinRequest) (*api.JoinResponse, error) {
	plan, err := r.plan(tx, m, req.Addresses)
	if err != nil {
		return nil, err
	}
	return &api.JoinResponse{Member: m.identity(), Plan: plan.Plan, Time: tx.Now()}, nil
}
