package roster

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// restartPermitLifetime frees the permit of a member that has disappeared. A member whose kubelet does not come back
// keeps asking, and so keeps its permit. A change that breaks kubelets therefore breaks only a few.
const restartPermitLifetime = 2 * time.Minute

// Turn permits a member to restart its kubelet, unless too many other members are restarting theirs. If the request
// says that the restart is done, Turn takes the permit back.
func (r *Roster) Turn(ctx context.Context, key api.KeyID, request api.TurnRequest) error {
	updatePermits := func(tx *ledger.Tx, m *records.Member, _ authz.Conditions) error {
		permits := validRestartPermits(tx)
		delete(permits, m.Name)

		if !request.Done {
			if len(permits) >= r.config.MaxRestarts {
				others := display.ShortList(slices.Sorted(maps.Keys(permits)))
				return api.Errorf(api.CodeRateLimited,
					"the kubelet must restart, and waits for its turn after %s", others)
			}
			permits[m.Name] = tx.Now().Add(restartPermitLifetime)
		}
		records.Restarts.Put(tx, records.Only, &permits)
		return nil
	}
	return r.authorizer.serve(ctx, authz.Plan, authz.Caller{Key: key}, updatePermits)
}

// validRestartPermits returns when the permit of each restarting member expires.
func validRestartPermits(tx *ledger.Tx) map[string]time.Time {
	stored := records.Restarts.Get(tx, records.Only)
	if stored == nil {
		return map[string]time.Time{}
	}

	maps.DeleteFunc(*stored, func(_ string, expires time.Time) bool {
		left := expires.Sub(tx.Now())
		clockWasSetBack := left > 2*restartPermitLifetime
		return left < 0 || clockWasSetBack
	})
	return *stored
}
