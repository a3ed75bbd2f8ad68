package server

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/devicecrl"
	"github.com/muster-k8s/muster/internal/integration/k3s/bootstrap"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/server/admin"
	"github.com/muster-k8s/muster/internal/server/crls"
	"github.com/muster-k8s/muster/internal/server/egress"
	"github.com/muster-k8s/muster/internal/server/health"
	"github.com/muster-k8s/muster/internal/server/identity"
	"github.com/muster-k8s/muster/internal/server/optional"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/server/webhook"
)

// This file chooses the optional parts from the flags. See package part.

// webhookPart is the webhook or its placeholder.
type webhookPart interface {
	part.Part
	AllowKey(ctx context.Context, actor string, request api.WebhookRequest) (*api.WebhookResponse, error)
	CheckAsked(found *findings.List, probedAt time.Time)
}

// kubernetesPart is the connection to the cluster or its placeholder.
type kubernetesPart interface {
	part.Part
	admin.Nodes
	NodeAddress(name string) (netip.Addr, bool)
}

// listParts lists the parts that contribute to requests and reports.
//
// Their order is the order of warnings and checks. It matters in two more places. The hub comes before the webhook,
// which does not warn about a member whose rights the hub has removed. k3s comes before Vault, which changes the
// secrets in the answer to a sync.
func (b *builder) listParts(hook webhookPart, kubernetes kubernetesPart) {
	b.parts = part.List{
		b.storeKeys,
		b.newSignersPart(),
		b.newHubPart(),
		hook,
		kubernetes,
		b.newEgressPart(kubernetes),
		b.newK3sPart(),
		b.newVaultPart(),
		b.newCRLsPart(),
		identity.Reporter{Roots: b.roots},
	}
	b.parts = append(b.parts, b.recoveryParts()...)
}

// listListenerParts adds the parts that only offer the finished API or its metrics on another listener.
func (b *builder) listListenerParts(monitor *health.Monitor) {
	// A server that has the store to itself has no other server to leave the relay's clients to.
	var checkStore func(context.Context) error
	if b.dir.Shared() {
		checkStore = b.dir.CheckStore
	}

	reports := &optional.RelayReports{ServerID: b.dir.ID, Group: b.group}
	b.admission.Rotator.AddPinHolders(reports)
	for _, address := range slices.Compact(slices.Sorted(slices.Values(b.config.Relays))) {
		// The server's first heartbeat must already name the relay.
		reports.Update(api.RelayStatus{Address: address})
		b.parts = append(b.parts, &optional.Relay{
			Address:      address,
			Roots:        b.roots,
			Certificates: b.certificates,
			Reports:      reports,
			MaxBytes:     b.config.limits.RelayBytes,
			CheckStore:   checkStore,
			Frontend:     b.frontend,
			Handler:      b.endpoint.Handler,
			Counters:     b.counters,
			Log:          b.config.Log,
		})
	}
	if len(b.config.Relays) > 0 {
		b.parts = append(b.parts, &optional.DirectLinks{
			Puncher:  b.puncher,
			Registry: b.linkRegistry,
			Frontend: b.frontend,
			Handler:  b.endpoint.Handler,
		})
	}

	if b.listeners.metrics != nil {
		b.parts = append(b.parts, &health.Metrics{
			Listener:   b.listeners.metrics,
			Monitor:    monitor,
			CheckRoots: b.roots.CheckServing,
			Servers:    b.newServerList().All,
			Links:      b.linkRegistry,
			Frontend:   b.frontend,
			Counters:   b.counters,
		})
	}
}

func (b *builder) newWebhookPart() (webhookPart, error) {
	// Even a server without a webhook must check the keys, because another server of the store may have one.
	b.admission.Rotator.AddPinHolders(b.webhookKeys)
	if b.listeners.webhook == nil {
		return webhook.Disabled{GroupAskedAt: b.group.LastAsked}, nil
	}

	b.reviewer.Judge = b.admission.Access.TrackCertificates().Judge
	return webhook.New(webhook.Config{
		Listener:     b.listeners.webhook,
		ServerID:     b.dir.ID,
		Reviewer:     b.reviewer,
		Keys:         b.webhookKeys,
		Roots:        b.roots,
		Keyset:       b.admission.Rotator.Keyset,
		GroupAskedAt: b.group.LastAsked,
		Lifetime:     b.lifetime,
		Log:          b.config.Log,
	})
}

func (b *builder) newKubernetesPart(hook webhookPart) kubernetesPart {
	if b.cluster.Kube == nil {
		return optional.NoKubernetes{Setup: b.cluster}
	}
	return &optional.Kubernetes{
		Setup:        b.cluster,
		Roster:       b.admission.Roster,
		Rotator:      b.admission.Rotator,
		ServerID:     b.dir.ID,
		ClusterSigns: b.signer == api.SignerCluster,
		SyncWithin:   b.syncWithin,
		NotifyAll:    b.linkRegistry.NotifyAll,
		CheckWebhook: hook.CheckAsked,
		Log:          b.config.Log,
	}
}

func (b *builder) newHubPart() part.Part {
	if b.hub == nil {
		return part.Base{}
	}
	return &optional.Hub{Hub: b.hub, Roster: b.admission.Roster, Reconciler: b.reconciler}
}

func (b *builder) newEgressPart(kubernetes kubernetesPart) part.Part {
	if b.listeners.egress == nil {
		return egress.Disabled{K3s: b.cluster.IsK3s}
	}
	return &egress.Proxy{
		Listener:    b.listeners.egress,
		Path:        b.config.EgressSocket,
		Links:       b.links,
		NodeAddress: kubernetes.NodeAddress,
		Lifetime:    b.lifetime,
		Log:         b.config.Log,
	}
}

func (b *builder) newK3sPart() part.Part {
	p := &optional.K3s{Secrets: b.admission.Secrets, Reconciler: b.reconciler, Log: b.config.Log}
	if b.cluster.Kube != nil {
		p.Tokens = &bootstrap.Tokens{
			Ledger:  b.dir.Ledger,
			Roster:  b.admission.Roster,
			Cluster: b.cluster.Kube,
			Now:     b.config.Now,
		}
	}
	return p
}

func (b *builder) newVaultPart() part.Part {
	if b.vault == nil {
		return optional.NoVault{Secrets: b.secrets, Log: b.config.Log}
	}
	return &optional.Vault{
		Vault:      b.vault,
		URL:        b.config.Vault.URL,
		Logins:     b.admission.Secrets,
		Secrets:    b.secrets,
		Reconciler: b.reconciler,
		NotifyAll:  b.linkRegistry.NotifyAll,
		Log:        b.config.Log,
	}
}

func (b *builder) newCRLsPart() part.Part {
	return &crls.Part{
		Keeper:       devicecrl.Keeper{Ledger: b.dir.Ledger, Catalog: b.admission.Grants},
		Roster:       b.admission.Roster,
		OlderServers: b.group.IgnoringGrantFields,
		Now:          b.config.Now,
		Log:          b.config.Log,
	}
}
