package rotation

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Rotate takes one step of a CA rotation, unless the step would break something.
func (r *Rotator) Rotate(ctx context.Context, actor string, request api.RotateRequest) (*api.RotateResponse, error) {
	return r.take(ctx, actor, &step{rotator: r, request: request})
}

// Preview is a dry run that writes nothing at all. So it leaves out the trial on the API server, which is audited.
func (r *Rotator) Preview(ctx context.Context, request api.RotateRequest) (*api.RotateResponse, error) {
	request.DryRun = true
	return r.take(ctx, "", &step{rotator: r, request: request, skipsTrial: true})
}

func (r *Rotator) take(ctx context.Context, actor string, s *step) (_ *api.RotateResponse, err error) {
	request := s.request
	if request.Step != api.RotateStage && (request.Cert != "" || request.Key != "") {
		return nil, api.Errorf(api.CodeInvalid, "only stage takes --cert and --key")
	}

	s.keypair, err = r.outsideKeypair(ctx, request.KeysetRequest)
	if err != nil {
		return nil, err
	}

	// The checks read every member and call the cluster, which is too much for a transaction that commits. So they look
	// at a dry run of the step. The real transaction only makes sure that the keyset has not changed since then.
	err = r.config.Ledger.View(ctx, func(tx *ledger.Tx) error {
		if err := s.changeKeyset(tx); err != nil {
			return err
		}
		return s.checkMembers(tx)
	})
	if err != nil {
		return nil, err
	}
	if err := s.checkServers(ctx); err != nil {
		return nil, err
	}
	if err := s.certifySuccessor(); err != nil {
		return nil, err
	}
	s.confirmSuccessor()
	s.checkOutsideKey(ctx)
	s.checkCluster(ctx, actor)
	s.checkPinHolders(ctx)

	if len(s.blockers) > 0 && !request.Force {
		return nil, s.blockedError()
	}
	if !request.DryRun {
		err = s.commit(ctx, actor)
	}
	if err == nil && s.isRoot() && r.config.RefreshRoots != nil {
		// The step has been taken. If this fails, the server learns of the step as the other servers do.
		_ = r.config.RefreshRoots(ctx)
	}
	return s.explain(), err
}

// step is one step of a rotation in progress.
type step struct {
	rotator *Rotator
	request api.RotateRequest
	// skipsTrial is set for a [Rotator.Preview].
	skipsTrial bool
	// isStatus is set for a step that only [Rotator.Rotations] looks at.
	isStatus bool

	before, after *keyset.Keyset
	// keypair is the keypair that is staged, promoted or removed.
	keypair pki.Keypair
	// succession is the certificate of succession for a root that is being staged or promoted.
	succession *x509.Certificate

	// members counts the members that trust the keyset.
	members            int
	blockers, warnings []string
}

func (s *step) commit(ctx context.Context, actor string) error {
	name, checked := s.request.Name, s.before
	return s.rotator.config.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		if err := s.changeKeyset(tx); err != nil {
			return err
		}
		// The ring returns the same pointer for as long as the stored keyset is unchanged.
		if s.before != checked {
			return api.Errorf(api.CodeBlocked, "keyset %s changed meanwhile", name).
				WithHint("look at `muster describe keyset %s`", name)
		}

		detail := fmt.Sprintf("%s keypair %s, force %t", s.request.Step, s.keypair.ID(), s.request.Force)
		tx.Audit(actor, audit.Rotate, "keyset/"+name, detail)
		return s.recordRootStep(tx)
	})
}

// changeKeyset applies the step to the keyset, if it is a valid next step.
func (s *step) changeKeyset(tx *ledger.Tx) (err error) {
	keysets, name, wanted := s.rotator.config.Keysets, s.request.Name, s.request.Step
	s.before, err = keysets.Get(tx, name)
	if err != nil {
		return err
	}
	staged, isStaged := s.before.InState(api.KeypairStaged)
	previous, isPromoted := s.before.InState(api.KeypairPrevious)

	switch {
	case wanted == api.RotateStage && !isStaged && !isPromoted:
		return s.stage(tx)
	case wanted == api.RotatePromote && isStaged:
		s.keypair = staged.Keypair
		s.after, err = keysets.Promote(tx, s.before)
	case wanted == api.RotateAbort && isStaged:
		s.keypair = staged.Keypair
		s.after, err = keysets.Drop(tx, s.before, staged.ID())
	case wanted == api.RotateRetire && isPromoted:
		s.keypair = previous.Keypair
		s.after, err = keysets.Drop(tx, s.before, previous.ID())
	case isStaged:
		return api.Errorf(api.CodeBlocked, "cannot %.10s: keyset %s has keypair %s staged", wanted, name, staged.ID()).
			WithHint("the next step is `muster ca rotate promote %s`, or `abort`", name)
	case isPromoted:
		promoted := s.before.Signing().ID()
		return api.Errorf(api.CodeBlocked, "cannot %.10s: keyset %s has promoted keypair %s", wanted, name, promoted).
			WithHint("the next step is `muster ca rotate retire %s`", name)
	default:
		return api.Errorf(api.CodeBlocked, "cannot %.10s: keyset %s has no rotation under way", wanted, name).
			WithHint("start one with `muster ca rotate stage %s`", name)
	}
	return err
}

func (s *step) stage(tx *ledger.Tx) (err error) {
	// The keypair is made once, in the dry run. The real transaction stores that same keypair.
	if s.keypair.Chain == nil {
		s.keypair, err = keypairFor(s.request.KeysetRequest, s.before.Signer, tx.Now())
		if err != nil {
			return err
		}
	}

	if s.keypair.ID() == s.before.Signing().ID() {
		return api.Errorf(api.CodeInvalid, "this CA has the key that signs already").
			WithHint("give --cert a file that has only the new CA's certificate")
	}
	if err := cmp.Or(s.checkNewRoot(), s.rotator.checkUnshared(tx, s.before.Name, s.keypair)); err != nil {
		return err
	}
	s.after, err = s.rotator.config.Keysets.Stage(tx, s.before, s.keypair)
	return err
}

func (s *step) blockedError() error {
	hint := "fix the problems above and run the command again; "
	if s.request.Step == api.RotatePromote || s.request.Step == api.RotateRetire {
		hint += "`muster ca rotate status " + s.request.Name + "` lists each member that is not ready, and why; "
	}
	hint += "to skip members that have been offline for a week, add --ignore-offline 7d; " +
		"to skip every check, add --force"

	return api.Errorf(api.CodeBlocked, "cannot %s keypair %s of keyset %s yet:\n%s",
		s.request.Step, s.keypair.ID(), s.request.Name, strings.Join(s.blockers, "\n")).
		WithHint("%s", hint)
}

// explain returns what the step does, and what the administrator must do next.
func (s *step) explain() *api.RotateResponse {
	name, id, signing := s.request.Name, s.keypair.ID(), s.before.Signing().ID()
	response := &api.RotateResponse{Keypair: id, Warnings: s.warnings}
	for _, blocker := range s.blockers {
		response.Warnings = append(response.Warnings, "despite this: "+blocker)
	}
	if s.isRoot() {
		s.explainRoot(response)
		return response
	}

	var keysetChange, membersAction string
	switch s.request.Step {
	case api.RotateStage:
		keysetChange = fmt.Sprintf("keypair %s (%s) joins the bundle of keyset %s; %s keeps signing",
			id, s.keypair.Cert().Subject, name, signing)
		membersAction = "get the new bundle"
		response.Next = fmt.Sprintf("make every program that checks these certificates trust `muster ca export %s`, "+
			"and then run `muster ca rotate promote %[1]s`", name)

		if name == api.KeysetKubernetes && s.before.Signer != api.SignerGenerated && s.request.Cert == "" {
			response.Warnings = append(response.Warnings, "a generated key never leaves muster, so it cannot sign "+
				"the API server's own certificates; to rotate the cluster's CA, stage one with --cert and --key")
		}
	case api.RotatePromote:
		keysetChange = fmt.Sprintf("keypair %s signs for keyset %s; %s stays in the bundle", id, name, signing)
		membersAction = "renew their certificates"
		response.Next = fmt.Sprintf("replace every other certificate that %s signed, "+
			"and then run `muster ca rotate retire %s`", signing, name)
	default:
		keysetChange = fmt.Sprintf("keypair %s leaves the bundle of keyset %s, and muster's copy of it is deleted; "+
			"%s keeps signing", id, name, signing)
		membersAction = "stop trusting it"
		response.Next = "make every program that checks these certificates trust only `muster ca export " + name + "`"
	}

	response.Plan = []string{
		keysetChange,
		fmt.Sprintf("%s will %s (now if connected, otherwise at the next sync)",
			display.Count(s.members, "member"), membersAction),
	}
	return response
}
