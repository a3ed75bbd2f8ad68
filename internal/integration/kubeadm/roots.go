package kubeadm

// This file makes the API server follow a rotation of muster's root. The API server does not watch its webhook
// kubeconfig, so only a restart makes it trust the roots in a new file.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
)

// recordWait is how long the muster server gets to record which roots the API server trusts.
const recordWait = 5 * time.Second

func keypairIDs(keyset *api.Keyset) []string {
	var ids []string
	for _, keypair := range keyset.Keypairs {
		ids = append(ids, keypair.ID)
	}
	return ids
}

// trustsOtherRoots reports whether the running API server needs a restart for its roots, even if its files are up to
// date. That happens after `muster kube setup --out`. seen has the roots that the muster server has seen it trust.
func trustsOtherRoots(seen, wanted []string) bool {
	if len(seen) == 0 {
		return len(wanted) > 1
	}
	return !slices.Equal(slices.Sorted(slices.Values(seen)), slices.Sorted(slices.Values(wanted)))
}

// awaitRootsRecorded waits until the next step of the rotation can see that this API server is ready. The muster server
// records that in the background. If it does not, the API server still works, so that is only a warning.
func (p *Plan) awaitRootsRecorded(ctx context.Context, progress Progress) {
	if !trustsOtherRoots(p.key.trustedRoots, p.roots) {
		return
	}

	err := poll(ctx, recordWait, func(ctx context.Context) error {
		key, err := p.options.Muster.WebhookKey(ctx, string(p.key.id))
		if err == nil && trustsOtherRoots(key.Roots, p.roots) {
			return errors.New("another API server may be using the same key")
		}
		return err
	})
	if err != nil {
		progress("warning: the muster server has not recorded that webhook key %s trusts its current roots: %v",
			p.Key(), err)
	}
}
