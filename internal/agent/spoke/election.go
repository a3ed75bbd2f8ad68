package spoke

import (
	"context"
	"os"

	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/internal/lib/kubeclient/election"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// elector is this process's part in the leader election.
type elector struct {
	spoke     *Spoke
	candidate election.Candidate
}

func newElector(spoke *Spoke, onWaiting func(reason string)) *elector {
	hostname, _ := os.Hostname() // The host name only helps people to recognize the replica.
	candidate := election.Candidate{
		Leases:    spoke.client.Leases(spoke.Namespace),
		LeaseName: electionLease,
		Identity:  hostname + "_" + names.Random(),
		OnOtherLeader: func(leader string) {
			spoke.log.Info("standing by, because another replica is the leader", "leader", leader)
			onWaiting("replica " + leader + " leads")
		},
	}
	return &elector{spoke: spoke, candidate: candidate}
}

// ensureLease creates the Lease if it does not exist. The election would create it too, but would retry silently if the
// agent lacks the permission or the namespace is missing.
func (e *elector) ensureLease(ctx context.Context) error {
	leases := e.spoke.client.Leases(e.spoke.Namespace)

	_, err := leases.Get(ctx, electionLease, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease := &coordination.Lease{ObjectMeta: meta.ObjectMeta{Name: electionLease}}
		err = e.spoke.createInNamespace(ctx, func() error {
			_, err := leases.Create(ctx, lease, meta.CreateOptions{})
			return err
		})
	}

	if err != nil && !apierrors.IsAlreadyExists(err) {
		return e.spoke.apiError("create Lease "+e.spoke.Namespace+"/"+electionLease, err)
	}
	return nil
}

// run calls work each time that this replica is elected, and cancels it when the replica loses the Lease. It returns
// when work ends by itself, or when ctx ends.
func (e *elector) run(ctx context.Context, work func(context.Context) error) error {
	for {
		lostLease, err := e.candidate.Lead(ctx, func(ctx context.Context) error {
			e.spoke.log.Info("this replica leads")
			return work(ctx)
		})
		if !lostLease || ctx.Err() != nil {
			return err
		}
		e.spoke.log.Warn("this replica is no longer the leader")
	}
}
