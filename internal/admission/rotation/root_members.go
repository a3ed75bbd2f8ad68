package rotation

import (
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// unreadyMembers sorts the members that do not trust the needed pin by what an administrator must do about them.
type unreadyMembers struct {
	// unconfirmed are active, and only have to sync.
	unconfirmed []Holder
	// outdated run an agent that cannot learn a pin.
	outdated []Holder
	// waiting are locked or wait for approval, and cannot sync.
	waiting []Holder
}

// checkMembersPins looks for the members that would not reach a server under the root that signs after the step.
func (s *step) checkMembersPins(tx *ledger.Tx) {
	var unready unreadyMembers
	for _, m := range s.scanMembers(tx) {
		if m.HasValidKey() {
			s.members++
			s.sortMember(&unready, m, tx.Now())
		}
		for _, c := range m.Candidates {
			// A key that a locked member has offered belongs to that member's machine.
			if !c.Copy && !s.isReady(c.Pins) {
				name := c.Name + " (candidate " + c.Fingerprint + ")"
				unready.waiting = append(unready.waiting, Holder{Name: name, LastSeen: c.Since})
			}
		}
	}

	problem := "have not confirmed the new pin"
	if s.request.Step == api.RotateAbort {
		problem = "trust only the staged pin"
	}
	s.reportUnready(Unready{
		Problem: "these members " + problem,
		Fix:     "start or run their agents, and upgrade any agent of an earlier release",
		Holders: unready.unconfirmed,
	})
	s.reportUnready(Unready{
		Problem: "these members " + problem + ", because their agents are too old to learn a pin",
		Fix:     "upgrade muster on them",
		Holders: unready.outdated,
	})
	s.reportUnready(Unready{
		Problem: "these members " + problem + ", and cannot sync while they are locked or pending",
		Fix:     "approve or deny them before retire",
		Holders: unready.waiting,
		// The old root is still served after promote, so there is time to approve them.
		WarnOnly: s.request.Step == api.RotatePromote,
	})
}

func (s *step) sortMember(unready *unreadyMembers, m *records.Member, now time.Time) {
	if s.isReady(m.Pins) {
		return
	}
	holder := Holder{Name: m.Name}
	if !s.rotator.config.IsConnected(m, now) {
		holder.LastSeen = m.Absence().LastSeen
	}

	// The record has no pins if the last sync went to a server of an earlier release. The agent may then be of any age.
	isOutdated := m.History.Counter > 0 && len(m.Pins) > 0 && !m.LearnsPins
	switch {
	case m.State != api.StateActive:
		unready.waiting = append(unready.waiting, holder)
	case isOutdated:
		unready.outdated = append(unready.outdated, holder)
	default:
		unready.unconfirmed = append(unready.unconfirmed, holder)
	}
}

// isReady reports whether a machine that is known to trust the pins is ready for the step.
func (s *step) isReady(trusted []api.Pin) bool {
	// A machine of which nothing is known has the pin that signed before the rotation.
	keepsOldPin := s.request.Step == api.RotateAbort && len(trusted) == 0
	return s.request.Step == api.RotateStage || keepsOldPin || slices.Contains(trusted, s.after.Signing().Pin())
}
