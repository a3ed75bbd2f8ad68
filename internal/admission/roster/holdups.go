package roster

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/rollout"
	"github.com/muster-k8s/muster/internal/admission/rotation"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// holdups finds the members that hold up the rollout or a rotation.
type holdups struct {
	rollout   rollout.Holdups
	rotations rotation.NextSteps
	// incomplete is the value for [api.Condition.Incomplete].
	incomplete string
}

// readHoldups reads the rollout and the keysets, once for a whole page of members. After an error, the result finds no
// member. It has a transaction of its own, so that a damaged keyset cannot keep an administrator from finding a member.
func readHoldups(ctx context.Context, config *Config) (holdups, error) {
	var h holdups
	err := config.Ledger.View(ctx, func(tx *ledger.Tx) (err error) {
		h.rollout = config.Rollouts.Holdups(tx)
		h.rotations, err = config.NextSteps(tx)
		return err
	})
	if err != nil {
		return holdups{incomplete: "the server cannot read a keyset or the rollout: run `muster doctor`"}, err
	}
	return h, nil
}

func (h holdups) concerns(tx *ledger.Tx, m *records.Member) []api.Concern {
	return append(h.rollout.Concerns(m), h.rotations.Concerns(tx, m)...)
}
