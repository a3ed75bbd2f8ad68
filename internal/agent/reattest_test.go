package agent_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func TestJoinUnderReattestCanBeCutAtAnyStepAndEndsWithOneUseOfTheTicket(t *testing.T) {
	errCut := errors.New("the process has ended")
	for cut, reached := 1, true; reached; cut++ {
		inRig(t, func(t *testing.T, r *rig) {
			steps := 0
			r.onStep(func(string) error {
				steps++
				if steps >= cut {
					return errCut
				}
				return nil
			})
			stop := r.startService()
			_ = stop() // The agent was either interrupted or canceled.
			reached = steps >= cut

			r.onStep(nil)
			must.Equal(t, "delayed secrets", must.Get(r.runOnce()).SecretsDelayed, "")
			must.Equal(t, "it has its secret", r.exists("secrets/disk"), true)

			// The join is complete, so the ticket is no evidence for a copy of the disk.
			key := must.Get(state.Dir(r.dir).Load()).KeyID
			request := api.JoinRequest{Reattest: true, Run: "copy", Evidence: rostertest.Token(r.token)}
			_, err := r.Join(t.Context(), key, request)
			must.Fail(t, err, api.CodeTicketSpent)
		}, "reattest: true", "secrets: {generate: [disk]}")
	}
}

func TestBackOffAfterAnOutageDoesNotTakeAMemberPastMaxOffline(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.startService()
		for range lab.ByTier(2, 10) {
			must.Do(r.RecordHeartbeat(t.Context(), false))
			r.setUnreachable(true)
			time.Sleep(2 * time.Minute)
			must.Do(r.RecordHeartbeat(t.Context(), true))
			r.setUnreachable(false)
			time.Sleep(time.Minute)
			synctest.Wait()
			must.Equal(t, "state", r.Get("node-1").State, api.StateActive)
		}
	}, "maxOffline: 8s")
}
