package rotation

import (
	"context"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Rotations returns every rotation that is under way, as one page. It signs nothing and writes nothing.
func (r *Rotator) Rotations(ctx context.Context, _ records.Page) (api.List[api.Rotation], error) {
	list := api.List[api.Rotation]{Items: []api.Rotation{}}
	var root *step

	err := r.config.Ledger.View(ctx, func(tx *ledger.Tx) error {
		next, err := r.NextSteps(tx)
		if err != nil || len(next.checks) == 0 {
			return err
		}
		if list.Items, err = next.survey(tx); err != nil {
			return err
		}

		for _, check := range next.checks {
			if check.isRoot() {
				request := api.RotateRequest{KeysetRequest: api.KeysetRequest{Name: check.keyset}, Step: check.step}
				root = &step{rotator: r, request: request, isStatus: true}
				return root.changeKeyset(tx) // A view discards the change.
			}
		}
		return nil
	})
	if err != nil {
		return api.List[api.Rotation]{}, err
	}

	for i, rotation := range list.Items {
		if rotation.Keyset == api.KeysetRoot {
			list.Items[i].OtherBlockers = root.otherBlockers(ctx)
		}
	}
	return list, nil
}

// survey judges every member for each of the steps, in one scan.
func (n NextSteps) survey(tx *ledger.Tx) ([]api.Rotation, error) {
	rotations := make([]api.Rotation, len(n.checks))
	for i, check := range n.checks {
		rotations[i] = api.Rotation{Keyset: check.keyset, Next: check.step, Keypair: check.keypair}
	}

	// A record that is not authentic blocks every step; see [step.scanMembers].
	notAuthentic := func(name string) {
		for i := range rotations {
			rotations[i].Members++
			rotations[i].Blocking = append(rotations[i].Blocking, api.Holdup{
				Name:   fmt.Sprintf("%.253s", name),
				Reason: "its record in the store is not authentic, so the server cannot tell whether it is ready",
				Fix:    "run `muster doctor`, which lists such records and says how to recover",
			})
		}
	}
	for _, m := range records.Members.ScanReporting(tx, notAuthentic) {
		for i, check := range n.checks {
			if err := check.count(tx, m, &rotations[i]); err != nil {
				return nil, err
			}
		}
	}
	return rotations, nil
}

// count adds the verdict on one member to a rotation's progress.
func (c memberCheck) count(tx *ledger.Tx, m *records.Member, rotation *api.Rotation) error {
	v, err := c.judge(tx, m)
	if err != nil || (!v.trustsKeyset && len(v.unready) == 0) {
		return err
	}

	rotation.Members++
	holdup, blocks := c.explain(m, v)
	switch {
	case blocks:
		rotation.Blocking = append(rotation.Blocking, holdup)
	case len(v.unready) > 0:
		rotation.Skipped = append(rotation.Skipped, holdup)
	default:
		rotation.Ready++
	}
	return nil
}

// otherBlockers returns what keeps a step of the root from being taken, apart from the members.
func (s *step) otherBlockers(ctx context.Context) []string {
	if err := s.checkServers(ctx); err != nil {
		s.blockers = append(s.blockers, err.Error())
	}
	s.checkPinHolders(ctx)
	return s.blockers
}
