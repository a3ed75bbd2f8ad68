package roster

import (
	"context"
	"fmt"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Rotate takes one step of a CA rotation, unless something would break.
func (r *Roster) Rotate(ctx context.Context, actor string, req api.RotateRequest) (*api.RotateResponse, error) {
	if req.Name == api.KeysetRoot {
		return nil, api.Errorf(api.CodeInvalid, "keyset %s never changes: every ticket and agent has its pin", api.KeysetRoot)
	}
	if req.Step != api.RotateStage && (req.Cert != "" || req.Key != "") {
		return nil, api.Errorf(api.CodeInvalid, "only stage takes --cert and --key")
	}

	// The checks read every member and call the cluster, so they are made on
	// a rehearsal, and the transaction only sees to it that the keyset is the same.
	ro := &rotation{Roster: r, request: req}
	err := r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		if err := ro.step(tx); err != nil {
			return err
		}
		return ro.checkMembers(tx)
	})
	if err != nil {
		return nil, err
	}
	ro.checkCluster(ctx, actor)
	if len(ro.blockers) > 0 && !req.Force {
		return nil, api.Errorf(api.CodeBlocked, "cannot %s keypair %s of keyset %s yet:\n%s", req.Step, ro.keypair.ID(), req.Name, strings.Join(ro.blockers, "\n")).
			WithHint("mend that, and run this again; --ignore-offline DURATION disregards members that have been away that long, and --force everything")
	}
	if !req.DryRun {
		rehearsed := ro.before
		err = r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
			if err := ro.step(tx); err != nil {
				return err
			}
			if ro.before != rehearsed {
				return api.Errorf(api.CodeBlocked, "keyset %s changed meanwhile", req.Name).WithHint("look at `muster describe keyset %s`", req.Name)
			}
			tx.Audit(actor, audit.Rotate, "keyset/"+req.Name, fmt.Sprintf("%s keypair %s, force %t", req.Step, ro.keypair.ID(), req.Force))
			return nil
		})
	}
	return ro.explain(), err
}

// rotation is one step under way.
type rotation struct {
	*Roster
	request api.RotateRequest

	before, after *keyset.Keyset
	// keypair is the one that is staged, promoted or dropped.
	keypair pki.Keypair

	// users counts the members that trust the keyset.
	users              int
	blockers, warnings []string
}

// step changes the keyset.
func (ro *rotation) step(tx *ledger.Tx) (err error) {
	name := ro.request.Name
	if ro.before, err = ro.Keysets.Get(tx, name); err != nil {
		return err
	}
	staged, isStaged := ro.before.InState(api.KeypairStaged)
	previous, isPromoted := ro.before.InState(api.KeypairPrevious)

	switch step := ro.request.Step; {
	case step == api.RotateStage && !isStaged && !isPromoted:
		return ro.stage(tx)
	case step == api.RotatePromote && isStaged:
		ro.keypair = staged.Keypair
		ro.after, err = ro.Keysets.Promote(tx, ro.before)
	case step == api.RotateAbort && isStaged:
		ro.keypair = staged.Keypair
		ro.after, err = ro.Keysets.Drop(tx, ro.before, staged.ID())
	case step == api.RotateRetire && isPromoted:
		ro.keypair = previous.Keypair
		ro.after, err = ro.Keysets.Drop(tx, ro.before, previous.ID())
	case isStaged:
		return api.Errorf(api.CodeBlocked, "cannot %.10s: keyset %s has keypair %s staged", step, name, staged.ID()).
			WithHint("the next step is `muster ca rotate promote %s`, or `abort`", name)
	case isPromoted:
		return api.Errorf(api.CodeBlocked, "cannot %.10s: keyset %s has promoted keypair %s", step, name, ro.before.Signing().ID()).
			WithHint("the next step is `muster ca rotate retire %s`", name)
	default:
		return api.Errorf(api.CodeBlocked, "cannot %.10s: keyset %s has no rotation under way", step, name).
			WithHint("start one with `muster ca rotate stage %s`", name)
	}
	return err
}

func (ro *rotation) stage(tx *ledger.Tx) (err error) {
	if ro.keypair.Chain == nil { // the rehearsal's keypair is the one to store
		if ro.keypair, err = keypairFor(ro.request.KeysetRequest, ro.before.Signer != api.SignerCluster, tx.Now()); err != nil {
			return err
		}
	}
	if ro.keypair.ID() == ro.before.Signing().ID() {
		return api.Errorf(api.CodeInvalid, "this CA has the key that signs already").WithHint("give --cert the new CA's certificate alone")
	}
	if err := ro.checkUnshared(tx, ro.before.Name, ro.keypair); err != nil {
		return err
	}
	ro.after, err = ro.Keysets.Stage(tx, ro.before, ro.keypair)
	return err
}

// explain returns the step's plan.
func (ro *rotation) explain() *api.RotateResponse {
	name, id, old := ro.request.Name, ro.keypair.ID(), ro.before.Signing().ID()
	resp := &api.RotateResponse{Keypair: id, Warnings: ro.warnings}
	for _, blocker := range ro.blockers {
		resp.Warnings = append(resp.Warnings, "despite this: "+blocker)
	}
	say := func(format string, args ...any) { resp.Plan = append(resp.Plan, fmt.Sprintf(format, args...)) }
	const each = "members (%d) %s: connected ones now, others at their next sync"
	switch ro.request.Step {
	case api.RotateStage:
		say("keypair %s (%s) joins the bundle of keyset %s; %s goes on signing", id, ro.keypair.Cert().Subject, name, old)
		say(each, ro.users, "get the new bundle")
		resp.Next = "have all that checks these certificates trust `muster ca export " + name + "`, and then run `muster ca rotate promote " + name + "`"
		if name == api.KeysetKubernetes && ro.before.Signer != api.SignerGenerated && ro.request.Cert == "" {
			resp.Warnings = append(resp.Warnings, "a generated key never leaves muster, so it cannot sign the API server's own certificates; to rotate the cluster's CA, stage one with --cert and --key")
		}
	case api.RotatePromote:
		say("keypair %s signs for keyset %s; %s stays in the bundle", id, name, old)
		say(each, ro.users, "renew their certificates")
		resp.Next = "replace every other certificate that " + old + " signed, and then run `muster ca rotate retire " + name + "`"
	default:
		say("keypair %s leaves the bundle of keyset %s, and muster's copy of it is deleted; %s goes on signing", id, name, old)
		say(each, ro.users, "stop trusting it")
		resp.Next = "have all that checks these certificates trust only `muster ca export " + name + "`"
	}
	return resp
}
