package roster

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// admit finishes the join of a new key whose evidence the grant has accepted.
func (j *joining) admit(ctx context.Context) (*api.JoinResponse, error) {
	// The cluster is asked before the lock is taken, so that a slow answer delays no other join. An error about the
	// name is reported only later, once the evidence is known to be unspent.
	j.nameErr = j.chooseName(ctx)
	if j.nameErr == nil {
		j.nameFacts().fetch(ctx)
	}

	unlock := j.roster.joinLocks.lock(ctx, j.sharedCounter())
	defer unlock()

	var response *api.JoinResponse
	decide := func(tx *ledger.Tx) error {
		m, err := findMember(tx, j.key) // A duplicate of this request may have committed first.
		j.isNewKey = m == nil && err == nil
		if j.isNewKey {
			m, err = j.register(tx)
		}
		if err != nil {
			return err
		}
		response, err = j.respond(tx, m)
		return err
	}

	err := withFacts(ctx, func() error { return j.roster.config.Ledger.UpdateOptimisticNew(ctx, decide) })
	if refusal, ok := errors.AsType[*api.Error](err); ok && j.mayRetry(refusal.Code) {
		refusal.Code = api.CodeBusy
	}
	return response, err
}

func (j *joining) nameFacts() *fact[nameFacts] { return j.facts.about(j.name, j.grant.Spec.Role) }

// nodeUID returns the UID of the Node that has the chosen name, or "" if no such Node is known.
func (j *joining) nodeUID() string {
	facts, _ := j.nameFacts().get() // If the lookup failed, admitter.check reports the error.
	return facts.nodeUID
}

// mayRetry reports whether a refusal may change without an administrator's help. If members are removed together with
// their Nodes, a name or a place that is taken now may soon be free.
func (j *joining) mayRetry(code api.Code) bool {
	if code != api.CodeNameTaken && code != api.CodeGrantFull {
		return false
	}
	spec := j.grant.Spec
	mayInheritNode := spec.Replace == api.ReplaceAuto && !j.invited && j.grant.AttestsName() && j.nodeUID() != ""
	return spec.ForgetWithNode || mayInheritNode
}

// sharedCounter names the record that this join and other joins all update, or returns "" if there is none.
func (j *joining) sharedCounter() string {
	if j.grant.Spec.MaxMembers != nil || j.grant.Spec.Approval == api.ApprovalManual {
		return j.grant.Name
	}
	return j.machine.Ticket
}

// chooseName takes the machine's name from its invitation, its evidence or its request.
func (j *joining) chooseName(ctx context.Context) error {
	err := j.roster.config.Ledger.UpdateOptimisticNew(ctx, func(tx *ledger.Tx) error {
		j.name = invitedName(tx, j.grant.Name, j.machine)
		return nil
	})
	if err != nil {
		return err
	}

	j.invited = j.name != ""
	if !j.invited {
		j.name, _, err = j.grant.NameFor(j.machine, j.request.Name)
		return err
	}

	requested := names.Normalize(j.request.Name)
	if j.machine.Ticket != "" && requested != j.name {
		return api.Errorf(api.CodeNameInvalid,
			"this ticket is an invitation for the name %s alone, not %.70q", j.name, requested).
			WithHint("leave out --name")
	}
	return nil
}

// invitationChanged reports whether the machine's invitation is different from the one that chooseName saw.
func (j *joining) invitationChanged(tx *ledger.Tx) bool {
	name := invitedName(tx, j.grant.Name, j.machine)
	if j.invited {
		return name != j.name
	}
	return name != ""
}

// register makes the key active, or makes it wait for approval. It returns the member that has the key, or on which
// the key waits.
func (j *joining) register(tx *ledger.Tx) (*records.Member, error) {
	if err := j.spendEvidence(tx); err != nil {
		return nil, err
	}
	if j.nameErr != nil {
		return nil, j.nameErr
	}
	if j.invitationChanged(tx) {
		return nil, errRestartJoin
	}

	admitter, app := j.roster.admitter, j.application(tx)
	replacesMember := app.place.HasKey()
	switch {
	case !replacesMember && (j.invited || j.grant.Spec.Approval == api.ApprovalAuto):
		return admitter.activate(tx, app, j.actor(), audit.Admit)
	case replacesMember && (j.invited || admitter.mayTakeOver(tx, app.place, app.Candidate)):
		return admitter.activate(tx, app, j.actor(), audit.Replace)
	default:
		return admitter.holdForApproval(tx, app, j.actor())
	}
}

// application returns what the machine asks for. This is the record of its name, unless a member already has the
// machine's subject.
func (j *joining) application(tx *ledger.Tx) *application {
	app := &application{
		Candidate:    j.candidate(tx.Now()),
		place:        records.MemberNamed(tx, j.name),
		facts:        j.facts,
		justVerified: true,
		run:          j.request.Run,
	}

	sameMachine := records.Subjects.Get(tx, app.SubjectKey())
	if sameMachine == nil || j.invited {
		return app
	}

	// A known machine keeps its name, whatever its host name is now. But a cluster's name is a deliberate choice.
	keepsName := !j.grant.AttestsName() && j.grant.Spec.Role != api.RoleCluster
	if keepsName {
		app.Name = sameMachine.Member
	}
	if keepsName || !app.place.Exists() {
		app.place = records.MemberNamed(tx, sameMachine.Member)
	}
	return app
}

func (j *joining) candidate(now time.Time) records.Candidate {
	c := records.Candidate{
		Key:         j.key,
		Fingerprint: j.key.Short(),
		Name:        j.name,
		Grant:       j.grant.Name,
		Evidence:    j.grant.Spec.Evidence.Kind(),
		Issuer:      j.machine.Issuer,
		Subject:     j.machine.Subject,
		Attested:    j.machine.Addresses,
		Chain:       j.machine.Chain,
		Claims:      j.machine.Claims.JSON(),
		Agent:       j.request.Agent,
		Since:       now,
		Pins:        j.request.Pins,
		Boot:        records.BootOf(j.machine),
	}

	if cert := j.machine.Node; cert != nil {
		c.NodeUID = cmp.Or(j.nodeUID(), records.NoNode)
		c.Adopted = &records.Certificate{
			Profile:     api.ProfileAdopted,
			Fingerprint: pki.Fingerprint(cert),
			Keyset:      api.KeysetKubernetes,
			IssuedAt:    cert.NotBefore,
			NotAfter:    cert.NotAfter,
		}
	}
	return c
}
