package rotation

import (
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/condition"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// This file tells an administrator why a member is not ready for the next step of a rotation, and what to do.

// NextSteps has the checks of the next step of each rotation that is under way.
type NextSteps struct {
	checks []memberCheck
}

// NextSteps reads the keysets. The result can judge any number of members without reading them again.
func (r *Rotator) NextSteps(tx *ledger.Tx) (NextSteps, error) {
	var next NextSteps
	for _, name := range r.config.Keysets.Names(tx) {
		k, err := r.config.Keysets.Get(tx, name)
		if err != nil {
			return NextSteps{}, err
		}
		if staged, ok := k.InState(api.KeypairStaged); ok {
			next.checks = append(next.checks, r.newMemberCheck(k, api.RotatePromote, staged.ID()))
		} else if previous, ok := k.InState(api.KeypairPrevious); ok {
			next.checks = append(next.checks, r.newMemberCheck(k, api.RotateRetire, previous.ID()))
		}
	}
	return next, nil
}

// Concerns returns a concern for each step that the member blocks.
func (n NextSteps) Concerns(tx *ledger.Tx, m *records.Member) []api.Concern {
	var concerns []api.Concern
	add := func(reason, fix string) {
		concerns = append(concerns, api.Concern{Kind: api.ConcernRotation, Reason: reason, Fix: fix})
	}

	lacksGrant := false
	for _, check := range n.checks {
		v, err := check.judge(tx, m)
		if err != nil {
			lacksGrant = true
		} else if holdup, blocks := check.explain(m, v); blocks {
			add(fmt.Sprintf("it blocks the step %s of keyset %s: %s", check.step, check.keyset, holdup.Reason),
				holdup.Fix)
		}
	}

	// The reason names no keyset. A limited administrator must not learn of keysets that only other grants use.
	if lacksGrant {
		add("it blocks the next step of a CA rotation: its grant cannot be loaded",
			"apply the grant again with `muster apply`")
	}
	return concerns
}

// explain describes the first machine in the verdict that blocks the step. If none does, it describes the first machine
// about which the step would warn. It returns the zero value for a member that is ready.
func (c memberCheck) explain(m *records.Member, v verdict) (_ api.Holdup, blocks bool) {
	if len(v.unready) == 0 {
		return api.Holdup{}, false
	}
	first := slices.IndexFunc(v.unready, func(machine unreadyMachine) bool { return !machine.warnOnly })
	machine := v.unready[max(first, 0)]

	holdup := api.Holdup{Name: m.Name}
	if candidate := machine.candidate; candidate != nil {
		holdup.Reason = "the key " + candidate.Fingerprint + " waits to replace it, and does not have the new pin"
		holdup.Fix = fmt.Sprintf("check the waiting machine, and run `muster approve %s --fingerprint %s` "+
			"or `muster deny %[1]s --fingerprint %[2]s`", m.Name, candidate.Fingerprint)
	} else {
		cause, fix := c.diagnose(m, machine)
		holdup.Reason = c.symptom() + ", and " + cause
		holdup.Fix = fix
	}
	return holdup, !machine.warnOnly
}

// symptom says what the check has found.
func (c memberCheck) symptom() string {
	switch {
	case c.isRoot():
		return "it has not confirmed the new pin"
	case c.step == api.RotatePromote:
		return "it has not confirmed the new bundle"
	}
	return "it still uses a certificate from the old keypair"
}

// diagnose returns the most likely reason why a member's own machine is not ready, and the fix.
func (c memberCheck) diagnose(m *records.Member, machine unreadyMachine) (cause, fix string) {
	reports := func(check api.HealthCheck) bool {
		return slices.ContainsFunc(m.Health.Problems, func(p records.HealthProblem) bool { return p.Check == check })
	}

	// An agent confirms a pin once it has saved the pin. It confirms a bundle or a certificate only once the programs
	// on the machine have loaded the new files.
	switch {
	case m.State == api.StateLocked:
		return "it cannot sync while it is locked", condition.UnlockFix(m.Name)
	case machine.obstacle == waiting:
		return "it cannot sync while it is pending", condition.ApprovalFix(m.Name, m.Admitted)
	case machine.obstacle == outdated:
		return "its agent is too old to learn a pin", "upgrade muster on the machine"
	case !c.isRoot() && reports(api.HealthOnChange):
		return "its --on-change command fails", condition.ProblemFix(api.HealthOnChange)
	case reports(api.HealthFiles):
		return "its agent cannot write its files", condition.ProblemFix(api.HealthFiles)
	case !machine.LastSeen.IsZero():
		return "its agent is not connected", condition.StartFix(m.Name)
	case c.keyset == api.KeysetKubernetes && reports(api.HealthKubelet):
		return "its kubelet is down", condition.ProblemFix(api.HealthKubelet)
	case c.keyset == api.KeysetKubernetes && m.Health.Kubelet != nil:
		return "its kubelet may be waiting for its turn to restart",
			"wait, and follow the restarts with `muster rollout status`"
	}
	return "its agent is connected", "wait for its next sync, or run `muster agent status` on the machine"
}
