package spoke

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
)

const (
	beatEvery = 10 * time.Second
	// leaseSeconds is how long the hub counts a renewal.
	leaseSeconds = 60
	// A hub takes an instant to act on a new RoleBinding, so a refusal is tried again.
	refusalTries, refusalPause = 20, 100 * time.Millisecond
)

// heartbeat renews the Lease on the hub with the published kubeconfig, so
// that a cluster counts as available only if that works.
type heartbeat struct {
	*run
	home   *home
	output *published
}

// once is for an agent that ends, whose hub may be reachable only over a link.
func (h *heartbeat) once() {
	ctx, cancel := context.WithTimeout(h.ctx, callTimeout/4)
	defer cancel()
	if err := h.renew(ctx); err != nil {
		h.log.Warn("cannot renew the Lease on the hub", "reason", err)
	}
}

// keep also notices a new version of Kubernetes, and Secrets that another has changed.
func (h *heartbeat) keep() {
	started := false
	for failing, ticks := false, time.Tick(beatEvery); ; {
		select {
		case <-h.ctx.Done():
			return
		case <-h.output.written:
			if started && !failing {
				continue
			}
			started = true
		case <-ticks:
			h.readVersion(h.ctx)
			if err := errors.Join(h.home.secret.check(h.ctx), h.output.credentials.check(h.ctx), h.output.secrets.check(h.ctx)); errors.Is(err, errChanged) {
				h.end(errChanged)
			}
		}
		if started {
			err := h.renew(h.ctx)
			if err != nil && !failing && h.ctx.Err() == nil {
				h.log.Warn("cannot renew the Lease on the hub", "reason", err)
			}
			failing = err != nil
		}
	}
}

func (h *heartbeat) renew(ctx context.Context) error {
	content, _ := h.output.credentials.content()
	config, err := kubeconfig.Parse(content[api.HubKubeconfigKey])
	if err != nil {
		return err
	}
	security, err := rest.TLSConfigFor(config)
	if err != nil {
		return err
	}
	client := &http.Client{Timeout: callTimeout, Transport: &http.Transport{TLSClientConfig: security, Proxy: config.Proxy, DisableKeepAlives: true}}
	leases, err := coordinationv1.NewForConfigAndClient(config, client)
	if err != nil {
		return err
	}
	patch, err := json.Marshal(coordination.Lease{Spec: coordination.LeaseSpec{
		HolderIdentity: new(string(content[api.HubAgentKey])), LeaseDurationSeconds: new(int32(leaseSeconds)), RenewTime: new(meta.NewMicroTime(h.home.serverNow())),
	}})
	for try := 0; err == nil || apierrors.IsForbidden(err) && try < refusalTries; try++ {
		if _, err = leases.Leases(string(content[api.HubClusterKey])).Patch(ctx, api.ClusterLease, types.MergePatchType, patch, meta.PatchOptions{}); err == nil {
			break
		}
		select {
		case <-time.After(refusalPause):
		case <-ctx.Done():
			return err
		}
	}
	return err
}
