package rotation

import (
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// memberCheck decides whether members are ready for one step of one keyset. It is the only code that does so.
type memberCheck struct {
	config *Config
	keyset string
	step   api.RotateStep
	// keypair is the ID of the keypair that the step stages, promotes or removes.
	keypair string
	// pin belongs to the keypair that signs after the step. Only the root uses it.
	pin api.Pin
}

// newMemberCheck returns the check for a step. k is the keyset before the step, and keypair is the step's keypair.
func (r *Rotator) newMemberCheck(k *keyset.Keyset, step api.RotateStep, keypair string) memberCheck {
	signing := k.Signing()
	if step == api.RotatePromote {
		signing, _ = k.InState(api.KeypairStaged)
	}
	return memberCheck{config: &r.config, keyset: k.Name, step: step, keypair: keypair, pin: signing.Pin()}
}

// verdict is the result of a [memberCheck] for one member.
type verdict struct {
	// trustsKeyset is set for a member that the step affects.
	trustsKeyset bool
	// unready is empty if the member is ready. For the root, it also has the member's candidates.
	unready []unreadyMachine
}

// unreadyMachine is the machine of a member or of a candidate that the step would break.
type unreadyMachine struct {
	Holder
	obstacle obstacle
	// warnOnly is set if the machine does not block the step.
	warnOnly bool
	// candidate is nil for the member's own machine.
	candidate *records.Candidate
}

// obstacle sorts the machines that are not ready by what an administrator must do about them.
type obstacle int

const (
	// unconfirmed is an active member that only has to sync, and to load its new files.
	unconfirmed obstacle = iota
	// outdated is a member whose agent cannot learn a pin.
	outdated
	// waiting is a machine that is locked or waits for approval, and cannot sync.
	waiting
)

func (c memberCheck) isRoot() bool { return c.keyset == api.KeysetRoot }

// judge returns the verdict on one member.
func (c memberCheck) judge(tx *ledger.Tx, m *records.Member) (verdict, error) {
	if c.isRoot() {
		return c.judgePins(m, tx.Now()), nil
	}
	if !m.IsInService() {
		return verdict{}, nil
	}
	g, err := c.config.Grants.Load(tx, m.Grant)
	if err != nil {
		return verdict{}, err
	}

	// Every member trusts the cluster's keyset. It trusts another keyset only if it has a profile of that keyset.
	ofOtherKeyset := func(p api.Profile) bool { return p.Keyset != c.keyset }
	profiles := slices.DeleteFunc(g.Profiles(m.Name, m.Agent), ofOtherKeyset)
	v := verdict{trustsKeyset: len(profiles) > 0 || c.keyset == api.KeysetKubernetes}
	if v.trustsKeyset && c.wouldBreak(m, profiles, tx.Now()) {
		v.unready = append(v.unready, c.unreadyMember(m, tx.Now()))
	}
	return v, nil
}

// wouldBreak reports whether the step would break a member that has the given profiles of the keyset.
func (c memberCheck) wouldBreak(m *records.Member, profiles []api.Profile, now time.Time) bool {
	switch c.step {
	case api.RotateStage:
		return false
	case api.RotatePromote:
		hasSynced := m.History.Counter > 0
		return hasSynced && !slices.Contains(m.Trusted, c.keypair)
	}

	// As long as the member reports that the keypair is in use, its programs may still have an older certificate.
	inUse := m.LatestCertificates()
	if slices.Contains(m.InUse, c.keypair) {
		inUse = m.Certificates
	}
	return slices.ContainsFunc(inUse, func(cert records.Certificate) bool {
		planned := slices.ContainsFunc(profiles, func(p api.Profile) bool { return p.Name == cert.Profile })
		return planned && cert.Keypair == c.keypair && now.Before(cert.NotAfter)
	})
}

// judgePins looks for the machines that would not reach a server under the root that signs after the step.
func (c memberCheck) judgePins(m *records.Member, now time.Time) verdict {
	v := verdict{trustsKeyset: m.HasValidKey()}
	if v.trustsKeyset && !c.hasPin(m.Pins) {
		v.unready = append(v.unready, c.unreadyMember(m, now))
	}

	for _, candidate := range m.Candidates {
		// A key that a locked member has offered belongs to that member's machine.
		if candidate.Copy || c.hasPin(candidate.Pins) {
			continue
		}
		name := candidate.Name + " (candidate " + candidate.Fingerprint + ")"
		v.unready = append(v.unready, unreadyMachine{
			Holder:    Holder{Name: name, LastSeen: candidate.Since},
			obstacle:  waiting,
			warnOnly:  c.skipsWaiting(),
			candidate: &candidate,
		})
	}
	return v
}

// hasPin reports whether a machine that is known to trust the pins is ready for the step.
func (c memberCheck) hasPin(trusted []api.Pin) bool {
	// A machine of which nothing is known has the pin that signed before the rotation.
	keepsOldPin := c.step == api.RotateAbort && len(trusted) == 0
	return c.step == api.RotateStage || keepsOldPin || slices.Contains(trusted, c.pin)
}

// skipsWaiting reports whether the step only warns about machines that cannot sync. The old keypair is still trusted
// after promote, so there is time to approve them.
func (c memberCheck) skipsWaiting() bool { return c.step == api.RotatePromote }

func (c memberCheck) unreadyMember(m *records.Member, now time.Time) unreadyMachine {
	machine := unreadyMachine{Holder: Holder{Name: m.Name}, obstacle: unconfirmed}
	if !c.config.IsConnected(m, now) {
		machine.LastSeen = m.Absence().LastSeen
	}

	// The record has no pins if the last sync went to a server of an earlier release. The agent may then be of any age.
	cannotLearnPins := m.History.Counter > 0 && len(m.Pins) > 0 && !m.LearnsPins
	switch {
	case m.State != api.StateActive:
		machine.obstacle = waiting
		machine.warnOnly = c.skipsWaiting()
	case c.isRoot() && cannotLearnPins:
		machine.obstacle = outdated
	}
	return machine
}
