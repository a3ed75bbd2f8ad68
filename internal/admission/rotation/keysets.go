// Package rotation serves the administrators' commands for keysets: it lists and creates them, and rotates their CAs.
//
// A rotation has three steps. Stage adds a new keypair to the bundle that members trust. Promote makes the new keypair
// sign. Retire removes the old keypair. Abort removes a keypair that is only staged. Package keyset stores the result
// of each step. This package decides whether a step is safe: it checks what each member has confirmed, and it tries a
// new certificate against the API server.
//
// One function judges each member (verdict.go). A step's checks, a rotation's status (status.go) and a member's
// concerns (holdups.go) all use it, so they name the same members.
//
// # The root
//
// The keyset root has the same steps, but its clients trust a pin and not a bundle. The servers serve every root of the
// keyset, so a client that has not learned the new pin keeps working until retire. This package checks the members.
// Each other kind of client, such as administrators or relays, implements [PinHolders] and is added with
// [Rotator.AddPinHolders].
package rotation

import (
	"context"
	"crypto"
	"crypto/x509"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/catalog"
	"github.com/muster-k8s/muster/internal/admission/issuer"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Prober tries credentials against the API server.
type Prober interface {
	// Try connects with a client certificate, trusting only the bundle. It fails unless each side accepts the other.
	Try(ctx context.Context, chain []*x509.Certificate, key crypto.Signer, bundle string) error
}

// Config has what a [Rotator] works with.
type Config struct {
	Ledger  *ledger.Ledger
	Keysets *keyset.Ring
	Grants  *catalog.Catalog
	Issuer  issuer.Issuer
	// Prober is nil for a server that has no kubeconfig.
	Prober Prober
	// IsConnected reports whether a member has a link to any server.
	IsConnected func(m *records.Member, now time.Time) bool
	// OlderServers lists the running servers of an earlier release. It may be nil.
	OlderServers func(context.Context) ([]api.ServerStatus, error)
	// RefreshRoots is called after a step of the root, so that this server's next ticket has the right pin. It may be
	// nil.
	RefreshRoots func(context.Context) error
	Now          func() time.Time
}

// olderServerIDs calls a function like [Config.OlderServers], which may be nil, and returns the servers' IDs.
func olderServerIDs(ctx context.Context, list func(context.Context) ([]api.ServerStatus, error)) ([]string, error) {
	if list == nil {
		return nil, nil
	}
	older, err := list(ctx)

	var ids []string
	for _, server := range older {
		ids = append(ids, server.ID)
	}
	return ids, err
}

// Rotator manages the keysets in one store. It is safe for concurrent use.
type Rotator struct {
	config Config
	// pinHolders are asked before each step of a rotation of the root.
	pinHolders []PinHolders
}

// New returns a rotator.
func New(config Config) *Rotator { return &Rotator{config: config} }

// AllKeysets returns every keyset, as one page.
func (r *Rotator) AllKeysets(ctx context.Context, _ records.Page) (api.List[api.Keyset], error) {
	var list api.List[api.Keyset]
	err := r.config.Ledger.View(ctx, func(tx *ledger.Tx) error {
		for _, name := range r.config.Keysets.Names(tx) {
			k, err := r.config.Keysets.Get(tx, name)
			if err != nil {
				return err
			}
			list.Items = append(list.Items, k.Public())
		}
		return nil
	})
	return list, err
}

// Keyset returns one keyset.
func (r *Rotator) Keyset(ctx context.Context, name string) (*api.Keyset, error) {
	k, err := r.config.Keysets.Read(ctx, r.config.Ledger, name)
	if err != nil {
		return nil, err
	}
	return new(k.Public()), nil
}

// CreateKeyset adds a keyset for the profiles that grants define.
func (r *Rotator) CreateKeyset(ctx context.Context, actor string, request api.KeysetRequest) (*api.Keyset, error) {
	if err := names.CheckLabel(request.Name); err != nil {
		return nil, api.Errorf(api.CodeInvalid, "%v", err)
	}
	signer := api.SignerGenerated
	if request.Cert != "" {
		signer = api.SignerImported
	}
	ca, err := r.outsideKeypair(ctx, request)
	if err == nil && ca.Chain == nil {
		ca, err = keypairFor(request, signer, r.config.Now())
	}
	if err != nil {
		return nil, err
	}

	err = r.config.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		tx.Audit(actor, audit.SetKeyset, "keyset/"+request.Name, "signer "+string(signer)+", keypair "+ca.ID())
		if err := r.checkUnshared(tx, request.Name, ca); err != nil {
			return err
		}
		return r.config.Keysets.Create(tx, request.Name, signer, ca)
	})
	if err != nil {
		return nil, err
	}
	return r.Keyset(ctx, request.Name)
}

// checkUnshared refuses a CA that another keyset has. Certificates of the named keyset would be trusted as if the other
// keyset had issued them, although the other keyset's rules had not been applied.
func (r *Rotator) checkUnshared(tx *ledger.Tx, name string, ca pki.Keypair) error {
	for _, other := range r.config.Keysets.Names(tx) {
		k, err := r.config.Keysets.Get(tx, other)
		if err != nil {
			return err
		}
		if _, hasCA := k.ByID(ca.ID()); hasCA && other != name {
			return api.Errorf(api.CodeInUse, "this CA is a keypair of keyset %s", other).
				WithHint("give each keyset a CA of its own")
		}
	}
	return nil
}

// keypairFor returns the CA that a request contains for a keyset with the given signer, or else generates a CA.
func keypairFor(request api.KeysetRequest, signer api.Signer, now time.Time) (pki.Keypair, error) {
	hasCert, hasKey := request.Cert != "", request.Key != ""
	switch {
	case signer == api.SignerCluster && (!hasCert || hasKey):
		return pki.Keypair{}, api.Errorf(api.CodeInvalid,
			"the cluster signs for keyset %s, so muster takes the new CA's certificate, and never its key",
			request.Name).
			WithHint("give --cert alone")
	case signer != api.SignerCluster && hasCert != hasKey:
		return pki.Keypair{}, api.Errorf(api.CodeInvalid,
			"the server signs for keyset %s, so it needs both the CA's certificate and its key", request.Name).
			WithHint("give --cert and --key, or neither to have a CA generated")
	case !hasCert:
		return keyset.Generate(request.Name, now)
	}

	ca, err := parseKeypair(request, now)
	if err != nil {
		return ca, unusableCA(err)
	}
	return ca, nil
}

func unusableCA(cause error) error {
	return api.Errorf(api.CodeInvalid, "the CA cannot be used: %v", cause)
}

func parseKeypair(request api.KeysetRequest, now time.Time) (pki.Keypair, error) {
	certs, err := pki.ParseCerts(request.Cert)
	if err != nil {
		return pki.Keypair{}, err
	}

	var key crypto.Signer
	if request.Key != "" {
		key, err = pki.ParseKey(request.Key)
		if err != nil {
			return pki.Keypair{}, err
		}
	}
	return pki.KeypairFrom(certs, key, now)
}
