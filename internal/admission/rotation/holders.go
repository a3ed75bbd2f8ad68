package rotation

import (
	"context"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// holdersTimeout limits the answers of all [PinHolders] together.
const holdersTimeout = 10 * time.Second

// PinHolders is one kind of client that must learn the pin of a new root, such as administrators or relays.
type PinHolders interface {
	// NotReady returns the clients that are not known to trust [RootStep.Needed]. It is called before promote, retire
	// and abort, also in a dry run and for a rotation's status, and outside any transaction. An error blocks the step
	// like a client does.
	NotReady(ctx context.Context, step RootStep) ([]Unready, error)
}

// RootStep is a step of a rotation of the root that is about to be taken.
type RootStep struct {
	// Step is promote, retire or abort.
	Step api.RotateStep
	// Needed is the pin that signs after the step: the new pin for promote and retire, and the old pin for abort.
	Needed api.Pin
	// Before and After are the server's pins before and after the step.
	Before, After api.Pins
	// NoWait asks for an answer at once, without waiting for clients that may be about to become ready.
	NoWait bool
}

// Unready lists clients that are not ready for a step, all for the same reason.
type Unready struct {
	// Problem is the text before the list of names, such as "these relays have not accepted the new pin".
	Problem string
	// Fix says what to do about it.
	Fix     string
	Holders []Holder
	// WarnOnly lets the step proceed with a warning. Otherwise the clients block the step, unless --force is given or
	// --ignore-offline applies to them.
	WarnOnly bool
}

// Holder is one client that holds a pin.
type Holder struct {
	Name string
	// LastSeen is when the client was last in contact with a server. --ignore-offline skips a client that has been
	// silent for long enough. It is zero for a client that is connected now, or that must never be skipped.
	LastSeen time.Time
}

// AddPinHolders makes every rotation of the root check another kind of client. Call it before the first rotation.
func (r *Rotator) AddPinHolders(holders PinHolders) { r.pinHolders = append(r.pinHolders, holders) }

// Patience returns how long to wait for clients that may be about to become ready, given the usual time.
func (s RootStep) Patience(usual time.Duration) time.Duration {
	if s.NoWait {
		return 0
	}
	return usual
}

// rootStep describes the step, which must be one of the keyset root.
func (s *step) rootStep() RootStep {
	after := s.after.Pins()
	return RootStep{
		Step:   s.request.Step,
		Needed: after.Signing,
		Before: s.before.Pins(),
		After:  after,
		NoWait: s.isStatus,
	}
}

// checkPinHolders asks each kind of client whether it is ready for a step of the root.
func (s *step) checkPinHolders(ctx context.Context) {
	if !s.isRoot() || s.request.Step == api.RotateStage {
		return
	}

	ctx, cancel := context.WithTimeout(ctx, holdersTimeout)
	defer cancel()
	for _, holders := range s.rotator.pinHolders {
		groups, err := holders.NotReady(ctx, s.rootStep())
		if err != nil {
			s.blockers = append(s.blockers, "cannot check who has learned the pin: "+err.Error())
		}
		for _, group := range groups {
			s.reportUnready(group)
		}
	}
}

// reportUnready turns a group of clients into a blocker and a warning, as far as each is needed.
func (s *step) reportUnready(group Unready) {
	var blocking, skipped []string
	for _, holder := range group.Holders {
		if group.WarnOnly || s.ignoresAsOffline(holder) {
			skipped = append(skipped, holder.Name)
		} else {
			blocking = append(blocking, holder.Name)
		}
	}

	describe := func(names []string) string {
		return fmt.Sprintf("%s: %s; %s", group.Problem, display.ShortList(names), group.Fix)
	}
	if len(blocking) > 0 {
		s.blockers = append(s.blockers, describe(blocking))
	}
	switch {
	case len(skipped) > 0 && group.WarnOnly:
		s.warnings = append(s.warnings, describe(skipped))
	case len(skipped) > 0:
		s.warnings = append(s.warnings, "skipped as offline: "+describe(skipped))
	}
}
