package spoke

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/kubeclient"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/periodic"
)

const (
	heartbeatInterval = 10 * time.Second
	// hubLeaseSeconds is how long after a renewal the hub counts the cluster as available.
	hubLeaseSeconds = 60

	// A new RoleBinding takes a moment to have an effect on the hub, so a forbidden renewal is tried again.
	forbiddenAttempts = 20
	forbiddenPause    = 100 * time.Millisecond

	// onceTimeout is short, because an agent that runs once has no link, and may be unable to reach the hub at all.
	onceTimeout = callTimeout / 4
)

// heartbeat renews the cluster's Lease on the hub. It uses the published kubeconfig, so the cluster counts as available
// only while the credentials of its controllers work.
type heartbeat struct {
	credentials *secret
	serverNow   func() time.Time
	log         *slog.Logger

	// wake starts a renewal early.
	wake chan struct{}
	// healthy is set from the success of one renewal until the start of the next.
	healthy atomic.Bool
}

func newHeartbeat(credentials *secret, serverNow func() time.Time, log *slog.Logger) *heartbeat {
	return &heartbeat{credentials: credentials, serverNow: serverNow, log: log, wake: make(chan struct{}, 1)}
}

// credentialsPublished starts the first renewal. Later it repeats a failed renewal at once, because the new credentials
// may have fixed the cause.
func (h *heartbeat) credentialsPublished() {
	if h.healthy.Load() {
		return
	}

	select {
	case h.wake <- struct{}{}:
	default: // A renewal has already been requested.
	}
}

// run waits for the first credentials, and then renews the Lease until ctx ends.
func (h *heartbeat) run(ctx context.Context) {
	select {
	case <-h.wake:
	case <-ctx.Done():
		return
	}

	// The errors of one outage can all differ, for example in a port number. Only the first one is logged.
	failing := false
	periodic.Job{
		Interval: heartbeatInterval,
		Wake:     h.wake,
		Do: func(ctx context.Context) error {
			h.healthy.Store(false)
			err := h.renew(ctx)
			h.healthy.Store(err == nil)
			return err
		},
		OnFailure: func(err error) {
			if !failing {
				h.logFailure(err)
			}
			failing = true
		},
		OnRecovery: func() { failing = false },
	}.Run(ctx)
}

// renewOnce is the heartbeat of an agent that is about to exit. A failure is only a warning.
func (h *heartbeat) renewOnce(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, onceTimeout)
	defer cancel()

	if err := h.renew(ctx); err != nil {
		h.logFailure(err)
	}
}

func (h *heartbeat) logFailure(err error) {
	h.log.Warn("cannot renew the Lease on the hub", "reason", err)
}

func (h *heartbeat) renew(ctx context.Context) error {
	data := h.credentials.data()
	client, err := newHubClient(data[api.HubKubeconfigKey])
	if err != nil {
		return err
	}
	leases := client.Leases(string(data[api.HubClusterKey]))

	patch, err := json.Marshal(coordination.Lease{Spec: coordination.LeaseSpec{
		HolderIdentity:       new(string(data[api.HubAgentKey])),
		LeaseDurationSeconds: new(int32(hubLeaseSeconds)),
		RenewTime:            new(meta.NewMicroTime(h.serverNow())),
	}})
	if err != nil {
		return err
	}

	for attempt := 1; ; attempt++ {
		_, err := leases.Patch(ctx, api.ClusterLease, types.MergePatchType, patch, meta.PatchOptions{})
		if !apierrors.IsForbidden(err) || attempt == forbiddenAttempts {
			return err
		}

		select {
		case <-time.After(forbiddenPause):
		case <-ctx.Done():
			return err
		}
	}
}

// newHubClient returns a client that makes a new connection for each call. So each renewal proves that the current
// certificate passes a TLS handshake.
func newHubClient(hubKubeconfig []byte) (*kubeclient.Client, error) {
	config, err := kubeconfig.Parse(hubKubeconfig)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}

	transport := &http.Transport{TLSClientConfig: tlsConfig, Proxy: config.Proxy, DisableKeepAlives: true}
	return kubeclient.NewWithHTTPClient(config, &http.Client{Timeout: callTimeout, Transport: transport})
}
