// Package admission assembles the layer that has muster's rules. No package in this layer opens a network connection:
// whatever needs one is passed in through [Config].
//
// The packages, from the bottom up:
//
//   - grant, keyset and secret compile a grant, keep the CAs, and keep the secrets.
//   - records defines the stored members, tickets and grants.
//   - authz decides what an existing member may be given now.
//   - catalog, tickets and secretaccess give access to compiled grants, to tickets and to secrets.
//   - adminrule compiles the rules under which administrators log in.
//   - devicecrl stores the CRLs that are fetched for grants, and finds the members that they revoke.
//   - condition says why a member needs attention.
//   - issuer signs certificates, and rollout decides when a node gets new settings for its kubelet.
//   - rotation changes keysets for administrators, and knows which members are ready for each step.
//   - roster decides each join and each sync, and makes every change to a member.
//   - apply changes grants and invitations for administrators.
//   - view answers from memory, for links and for the webhook.
package admission

import (
	"context"
	"crypto/x509"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/adminrule"
	"github.com/muster-k8s/muster/internal/admission/apply"
	"github.com/muster-k8s/muster/internal/admission/catalog"
	"github.com/muster-k8s/muster/internal/admission/issuer"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/rollout"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/rotation"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/admission/secretaccess"
	"github.com/muster-k8s/muster/internal/admission/tickets"
	"github.com/muster-k8s/muster/internal/admission/view"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Config has what the layer needs from the server.
type Config struct {
	Ledger  *ledger.Ledger
	Keysets *keyset.Ring
	Secrets *secret.Keeper
	DataKey seal.Sealer
	Now     func() time.Time

	// Pins returns the pins that the server serves now.
	Pins func() api.Pins
	// OlderServers and RefreshRoots are those of [rotation.Config].
	OlderServers func(context.Context) ([]api.ServerStatus, error)
	RefreshRoots func(context.Context) error

	// NewVerifier makes the verifier for a grant's kind of evidence.
	NewVerifier evidence.NewVerifier
	// NewLoginVerifier makes the verifier for an AdminRule.
	NewLoginVerifier evidence.NewLoginVerifier
	// ClientCAs returns those CAs in the bundle of the cluster's keyset from which the API server accepts client
	// certificates.
	ClientCAs func(context.Context, *keyset.Keyset) ([]*x509.Certificate, error)
	// Issuer signs every certificate.
	Issuer issuer.Issuer
	// Prober is nil for a server that has no kubeconfig.
	Prober rotation.Prober
	// TicketFor adds this server's addresses and pin to a ticket, and encodes it.
	TicketFor func(api.Ticket) string
	// OffersService and IgnoringGrantFields are those of [apply.Config].
	OffersService       func(name string) bool
	IgnoringGrantFields func(context.Context) ([]api.ServerStatus, error)

	roster.Environment
}

// Services are the parts of the layer that the server calls. All of them are safe for concurrent use.
type Services struct {
	Roster     *roster.Roster
	Grants     *catalog.Catalog
	AdminRules *adminrule.Catalog
	Tickets    *tickets.Manager
	Secrets    *secretaccess.Service
	Applier    *apply.Applier
	Rotator    *rotation.Rotator
	Rollouts   *rollout.Coordinator
	// Access is empty until its Follow method is called.
	Access *view.Access
}

// New returns the services for the ledger's store.
func New(config Config) *Services {
	s := &Services{Tickets: tickets.NewManager(config.Ledger)}
	s.Grants = catalog.New(config.Ledger, config.NewVerifier, evidenceEnv(config, s.Tickets))
	s.AdminRules = adminrule.NewCatalog(config.Ledger, config.NewLoginVerifier, config.Now)
	s.Secrets = secretaccess.New(config.Ledger, config.Secrets, s.Grants, config.Heartbeat)
	s.Rollouts = rollout.New(rollout.Config{
		Ledger:        config.Ledger,
		ClusterConfig: clusterConfigOf(config.Cluster),
		VisitNodes:    func(visit func(rollout.Node) bool) bool { return s.Access.VisitNodes(visit) },
		MaxRestarts:   config.MaxRestarts,
	})
	s.Roster = roster.New(roster.Config{
		Ledger:      config.Ledger,
		Grants:      s.Grants,
		Keysets:     config.Keysets,
		Secrets:     s.Secrets,
		Rollouts:    s.Rollouts,
		Issuer:      config.Issuer,
		Now:         config.Now,
		NextSteps:   func(tx *ledger.Tx) (rotation.NextSteps, error) { return s.Rotator.NextSteps(tx) },
		Environment: config.Environment,
	})
	s.Applier = apply.New(apply.Config{
		AdminRules:    s.AdminRules,
		Ledger:        config.Ledger,
		Grants:        s.Grants,
		Keysets:       config.Keysets,
		Secrets:       config.Secrets,
		Roster:        s.Roster,
		Environment:   config.Environment,
		TicketFor:     config.TicketFor,
		OffersService: config.OffersService,

		IgnoringGrantFields: config.IgnoringGrantFields,
	})
	s.Rotator = rotation.New(rotation.Config{
		Ledger:       config.Ledger,
		Keysets:      config.Keysets,
		Grants:       s.Grants,
		Issuer:       config.Issuer,
		Prober:       config.Prober,
		IsConnected:  s.Roster.IsConnected,
		OlderServers: config.OlderServers,
		RefreshRoots: config.RefreshRoots,
		Now:          config.Now,
	})
	s.Access = view.New(view.Config{
		Ledger:     config.Ledger,
		Authorizer: s.Roster,
		Heartbeat:  config.Heartbeat,
		Now:        config.Now,
	})
	return s
}

// clusterConfigOf returns the function for [rollout.Config.ClusterConfig].
func clusterConfigOf(cluster roster.Cluster) func() (string, bool) {
	if cluster == nil {
		return nil
	}
	return cluster.KubeletConfig
}

// evidenceEnv returns what verifiers may know about the server.
func evidenceEnv(config Config, ticketManager *tickets.Manager) evidence.Env {
	clusterKeyset := func(ctx context.Context) (*keyset.Keyset, error) {
		return config.Keysets.Read(ctx, config.Ledger, api.KeysetKubernetes)
	}

	return evidence.Env{
		Now:       config.Now,
		Pins:      config.Pins,
		DataKey:   config.DataKey,
		TokenHash: ticketManager.TokenHash,
		ClusterTrust: func(ctx context.Context) (string, error) {
			k, err := clusterKeyset(ctx)
			if err != nil {
				return "", err
			}
			return k.Bundle, nil
		},
		ClientCAs: func(ctx context.Context) ([]*x509.Certificate, error) {
			k, err := clusterKeyset(ctx)
			if err != nil {
				return nil, err
			}
			return config.ClientCAs(ctx, k)
		},
	}
}
