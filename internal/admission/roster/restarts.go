package roster

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// restarting holds when each member's turn to restart its kubelet runs out.
const restarting ledger.Table[map[string]time.Time] = "meta/"

const (
	restartingName = "restarting"
	// turnLife frees the turn of a member that went away. One whose kubelet
	// does not come back keeps asking, and so keeps it: a change that breaks
	// kubelets breaks only a few.
	turnLife = 2 * time.Minute
)

// Turn lets a member restart its kubelet, if few others are at it, or takes its turn back.
func (r *Roster) Turn(ctx context.Context, key api.KeyID, req api.TurnRequest) error {
	return r.give(ctx, benefitPlan, Caller{Key: key}, func(tx *ledger.Tx, m *member, _ termsNow) error {
		others := map[string]time.Time{}
		if stored := restarting.Get(tx, restartingName); stored != nil {
			others = *stored
		}
		maps.DeleteFunc(others, func(name string, until time.Time) bool {
			left := until.Sub(tx.Now())
			return name == m.Name || left < 0 || left > 2*turnLife // the clock was set back since
		})
		if !req.Done {
			if len(others) >= r.MaxRestarts {
				return api.Errorf(api.CodeRateLimited, "the kubelet must restart, and waits for its turn after %s", display.Some(slices.Sorted(maps.Keys(others))))
			}
			others[m.Name] = tx.Now().Add(turnLife)
		}
		restarting.Put(tx, restartingName, &others)
		return nil
	})
}
