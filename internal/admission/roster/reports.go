package roster

import (
	"context"
	"reflect"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// This file has the calls in which a running agent reports on its machine.

// Turn permits a member to restart its kubelet, or records how the restart went. Package rollout decides.
func (r *Roster) Turn(ctx context.Context, key api.KeyID, request api.TurnRequest) error {
	if len(request.Failure) > api.MaxReasonBytes || isTooLong(request.From) || isTooLong(request.To) {
		return api.Errorf(api.CodeInvalid, "the reason for a failure may have up to %d bytes, and a revision up to %d",
			api.MaxReasonBytes, maxReportedLength)
	}
	request.Failure = display.Printable(request.Failure)

	facts := newLookup(r.cluster)
	decide := func(tx *ledger.Tx, m *records.Member, _ authz.Conditions) error {
		g, err := r.config.Grants.Load(tx, m.Grant)
		if err != nil {
			return err
		}
		// A turn in a rollout depends on the cluster's configuration, so it waits until the cluster has been read.
		if request.From != request.To && !request.Done {
			if _, err := facts.reservedNames(); err != nil {
				return err
			}
		}
		return r.config.Rollouts.Turn(tx, m, g, request)
	}
	return r.authorizer.serve(ctx, authz.Plan, authz.CallerIn(ctx, key), decide)
}

// ReportHealth replaces a member's last report.
func (r *Roster) ReportHealth(ctx context.Context, key api.KeyID, health api.Health) error {
	if err := checkHealth(health); err != nil {
		return err
	}

	store := func(tx *ledger.Tx, m *records.Member, _ authz.Conditions) error {
		if stored := records.HealthOf(health); !reflect.DeepEqual(m.Health, stored) {
			m.Health = stored
			records.Members.Put(tx, m.Name, m)
		}
		return nil
	}
	return r.authorizer.serve(ctx, authz.Plan, authz.CallerIn(ctx, key), store)
}

func checkHealth(health api.Health) error {
	tooLarge := len(health.Problems) > api.MaxHealthProblems
	if health.Kubelet != nil {
		tooLarge = tooLarge || isTooLong(health.Kubelet.Revision)
	}
	for _, problem := range health.Problems {
		tooLarge = tooLarge || len(problem.Check) > maxReportedLength || len(problem.Reason) > api.MaxReasonBytes
	}

	if tooLarge {
		return api.Errorf(api.CodeInvalid,
			"a report may have up to %d problems, each with a reason of up to %d bytes, and names of up to %d bytes",
			api.MaxHealthProblems, api.MaxReasonBytes, maxReportedLength)
	}
	return nil
}

func isTooLong(revision api.KubeletRevision) bool {
	return max(len(revision.Config), len(revision.Patch)) > maxReportedLength
}
