package roster

import (
	"cmp"
	"context"
	"errors"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// admit finishes the join of a machine whose evidence the grant has accepted.
func (r *Roster) admit(ctx context.Context, n *newcomer) (resp *api.JoinResponse, err error) {
	// The cluster is asked before the wait for the counter, so that a slow answer
	// holds up no other join. An error waits until the evidence is known to be unspent.
	n.cluster = &lookup{roster: r}
	n.nameErr = r.chooseName(ctx, n)
	if n.nameErr == nil {
		n.cluster.fetch(ctx, question{n.name, n.grant.Spec.Role})
	}

	defer r.turns.take(ctx, n.counter())()
	err = n.cluster.run(ctx, func() error {
		return r.Ledger.HopeNew(ctx, func(tx *ledger.Tx) error {
			m, err := whoIs(tx, n.key) // a second copy of this request may have won
			if m == nil && err == nil {
				m, err = r.enrol(tx, n)
			}
			if err == nil {
				resp, err = r.welcome(tx, m, n)
			}
			return err
		})
	})
	if refusal, ok := errors.AsType[*api.Error](err); ok && n.mayRetry(refusal.Code) {
		refusal.Code = api.CodeBusy
	}
	return resp, err
}

// mayRetry reports whether a refusal is worth retrying. Where members go with
// their Nodes, a name or a place that is taken may soon be free.
func (n *newcomer) mayRetry(code api.Code) bool {
	if code != api.CodeNameTaken && code != api.CodeGrantFull {
		return false
	}
	spec := n.grant.Spec
	facts, _ := n.cluster.about(n.name, spec.Role) // without facts, no Node is known
	succeedsNode := spec.Replace == api.ReplaceAuto && !n.invited && n.grant.AttestsName() && facts.nodeUID != ""
	return spec.ForgetWithNode || succeedsNode
}

// counter names the record that this join shares with others, if any.
func (n *newcomer) counter() string {
	if n.grant.Spec.MaxMembers != nil || n.grant.Spec.Approval == api.ApprovalManual {
		return n.grant.Name
	}
	return n.machine.Ticket
}

// chooseName takes the newcomer's name from its invitation, its evidence or its request.
func (r *Roster) chooseName(ctx context.Context, n *newcomer) error {
	err := r.Ledger.HopeNew(ctx, func(tx *ledger.Tx) error {
		n.name = invitedName(tx, n.grant.Name, n.machine)
		return nil
	})
	if err != nil {
		return err
	}
	n.invited = n.name != ""
	if !n.invited {
		n.name, _, err = n.grant.NameFor(n.machine, n.request.Name)
		return err
	}
	if asked := names.Normalize(n.request.Name); n.machine.Ticket != "" && asked != n.name {
		return api.Errorf(api.CodeNameInvalid, "this ticket is an invitation for the name %s alone, not %.70q",
			n.name, asked).
			WithHint("leave out --name")
	}
	return nil
}

// enrol finds the newcomer its place, and returns the member that it now is or waits on.
func (r *Roster) enrol(tx *ledger.Tx, n *newcomer) (*member, error) {
	if err := r.spendEvidence(tx, n); err != nil {
		return nil, err
	}
	if n.nameErr != nil {
		return nil, n.nameErr
	}
	if name := invitedName(tx, n.grant.Name, n.machine); (name != "") != n.invited || n.invited && name != n.name {
		return nil, errRestart
	}

	app := n.application(tx)
	switch place := app.place; {
	case n.invited, !place.hasKey() && n.grant.Spec.Approval == api.ApprovalAuto:
		return r.activate(tx, app, n.actor(), audit.Admit)
	case place.hasKey() && r.mayTakeOver(tx, place, app.Candidate):
		return r.activate(tx, app, n.actor(), audit.Replace)
	}

	// The key must wait for approval. It may wait only if it could be approved now.
	a, err := r.checkAdmission(tx, app)
	if err != nil {
		return nil, err
	}
	if a.place.hasKey() {
		a.ControlPlane = a.facts.namesAPIServer(a.Name)
		a.place.noteJoinRun(a.Key, a.run)
		return a.place, r.addCandidate(tx, a.place, a.Candidate, n.actor())
	}
	m, err := r.newMember(tx, a, n.actor())
	if err != nil {
		return nil, err
	}
	return m, r.change(tx, m, n.actor(), audit.Admit, "id "+m.ID+", "+describe(a.Candidate))
}

// application returns what the newcomer asks for: the record of its name or, if
// that name is free, the place of the member that has its subject.
func (n *newcomer) application(tx *ledger.Tx) *application {
	app := &application{cluster: n.cluster, justVerified: true, run: n.request.Run, place: recordOf(tx, n.name)}
	app.Candidate = api.Candidate{
		Key: n.key, Fingerprint: n.key.Short(), Name: n.name, Grant: n.grant.Name, Since: tx.Now(),
		Evidence: n.grant.Spec.Evidence.Kind(), Issuer: n.machine.Issuer, Subject: n.machine.Subject,
		Attested: n.machine.Addresses, Claims: n.machine.Claims.JSON(), Agent: n.request.Agent,
	}
	if cert := n.machine.Node; cert != nil {
		facts, _ := n.cluster.about(n.name, n.grant.Spec.Role) // checkAdmission reports the error
		app.NodeUID = cmp.Or(facts.nodeUID, noNode)
		app.Adopted = &api.Certificate{
			Profile: api.ProfileAdopted, Fingerprint: pki.Fingerprint(cert), Keyset: api.KeysetKubernetes,
			IssuedAt: cert.NotBefore, NotAfter: cert.NotAfter,
		}
	}

	rival := subjects.Get(tx, app.subjectKey())
	switch {
	case rival == nil || n.invited:
	case !n.grant.AttestsName() && n.grant.Spec.Role != api.RoleCluster:
		// A known machine keeps its name, whatever its host name is now. A cluster's name is a deliberate choice.
		app.Name, app.place = rival.Member, recordOf(tx, rival.Member)
	case !app.place.exists():
		app.place = recordOf(tx, rival.Member)
	}
	return app
}
