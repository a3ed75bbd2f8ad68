// Package kube connects muster to the Kubernetes cluster that members join.
//
// [Load] reads a kubeconfig and returns a [Cluster], which is made of parts that each have one job:
//
//   - [Connection] has the API server's address and CAs, and the client that the other parts use.
//   - [View] caches the Nodes, the API servers' addresses and the kubelet configuration. It answers from memory.
//   - [Nodes] reads, changes and deletes Node objects. Each method calls the API server.
//   - [Signer] has the cluster sign certificates, through the CertificateSigningRequest API.
//   - [K3sSecrets] manages the Secrets that a k3s node needs in order to join.
//   - [Trial] checks how the API server treats a certificate, before members are given such certificates.
//   - [Access] installs and checks the RBAC rights of the muster server itself.
//
// A [Renewer] keeps the token of the server's own ServiceAccount valid.
//
// In the other direction, the API server calls muster. [Webhook] answers its authorization requests, and [Setup] writes
// the configuration files that make the API server send them. Neither needs a [Cluster].
//
// The package makes no decisions about members. The roster decides, and declares what it needs as an interface.
package kube

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
)

// callTimeout limits one call to the API server.
const callTimeout = 10 * time.Second

// Cluster combines the parts that work on one cluster. The parts are embedded, so that a Cluster satisfies interfaces
// that need methods of several parts. Code that needs only one part should take that part.
type Cluster struct {
	*Connection
	*View
	*Nodes
	*Signer
	*K3sSecrets
	*Trial
	*Access
}

// Load reads a kubeconfig. It does not contact the cluster.
func Load(kubeconfig string, log *slog.Logger) (*Cluster, error) {
	connection, err := loadConnection(kubeconfig)
	if err != nil {
		return nil, err
	}
	view, err := newView(connection, log)
	if err != nil {
		return nil, err
	}

	return &Cluster{
		Connection: connection,
		View:       view,
		Nodes:      &Nodes{client: connection.client},
		Signer:     newSigner(connection.client, log),
		K3sSecrets: &K3sSecrets{client: connection.client},
		Trial:      &Trial{config: connection.config},
		Access:     &Access{connection: connection},
	}, nil
}

// Start fills the [View], and keeps it current until ctx ends. The returned function waits until the background work
// has stopped. Call Start before [Signer.Sign], and before any method of the View.
//
// serverID marks the CertificateSigningRequests of this server. If signs is false, the server must make no such
// requests, and it then needs no rights for them.
func (c *Cluster) Start(ctx context.Context, serverID string, signs bool) (wait func()) {
	view, signer := c.View, c.Signer
	signer.serverID = serverID
	view.startInformers(ctx)

	var running sync.WaitGroup
	runOnceSynced := func(job func(context.Context)) {
		running.Go(func() {
			if view.waitForSync(ctx) == nil {
				job(ctx)
			}
		})
	}
	runOnceSynced(view.probeAPIServers)
	if signs {
		runOnceSynced(signer.deleteLeftoversPeriodically)
	}
	return running.Wait
}

// unavailable returns the error that a member or an administrator sees when a call to the API server has failed.
func unavailable(action string, err error) error {
	return api.Errorf(api.CodeUnavailable, "the muster server cannot %s: %v", action, err).
		WithHint("check that the API server runs, and that the server's --kubeconfig has the rights that it needs")
}
