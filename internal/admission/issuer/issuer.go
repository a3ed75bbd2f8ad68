// Package issuer signs certificates. Every certificate of a member is signed behind the [Issuer] interface.
//
// The roster decides what a certificate says, in a transaction. It then calls the issuer outside any transaction, and
// records the certificate in a second transaction, which checks the member and the plan again. A certificate that is
// not recorded never leaves the server. An issuer may therefore be slow, and may use the network.
//
// [Local] signs with a CA key that the server holds, or with a [pki.OutsideKey] in Vault or in a PKCS #11 token. To
// support another system that holds keys, add a kind of URI to package outsidekey. [Cluster] asks the Kubernetes CSR
// API. To have another system issue whole certificates, implement [Issuer] and add one line to [New]. The roster does
// not change. A keyset of the new kind also needs an [api.Signer] constant, and packages keyset and rotation must be
// able to create it.
package issuer

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// Request describes one certificate to sign.
type Request struct {
	// Keyset is the CA. Its signing keypair is the one to use.
	Keyset *keyset.Keyset
	// Profile has the subject, the SANs, the usages and the lifetime.
	Profile api.Profile
	// CSR has the public key. The caller has checked that the CSR matches the profile.
	CSR *x509.CertificateRequest
}

// Issuer signs certificates. It must be safe for concurrent use.
type Issuer interface {
	// Issue returns the new certificate, followed by any intermediates. If it waits for another system, it must
	// return when ctx ends.
	Issue(ctx context.Context, request Request) ([]*x509.Certificate, error)
}

// New returns an issuer for every kind of keyset.
func New(local Local, cluster Cluster) Issuer {
	return bySigner{
		api.SignerGenerated: local,
		api.SignerImported:  local,
		api.SignerCluster:   cluster,
	}
}

// bySigner passes each request to the issuer for its kind of keyset.
type bySigner map[api.Signer]Issuer

func (issuers bySigner) Issue(ctx context.Context, request Request) ([]*x509.Certificate, error) {
	issuer, ok := issuers[request.Keyset.Signer]
	if !ok {
		return nil, fmt.Errorf("this version of muster does not know the signer %q", request.Keyset.Signer)
	}
	return issuer.Issue(ctx, request)
}

// Local signs with the private key of the keyset's signing keypair.
type Local struct {
	Now func() time.Time
	// AcquireCPU waits until CPU-intensive work may start, and returns the function to call when the work is done.
	AcquireCPU func() (release func())
}

// Issue implements [Issuer].
func (l Local) Issue(ctx context.Context, request Request) ([]*x509.Certificate, error) {
	keypair := request.Keyset.Signing()
	if keypair.Key == nil {
		return nil, fmt.Errorf("the server does not have the private key of keypair %s", keypair.ID())
	}

	// An outside key uses another system's CPU, and waiting for it must not delay this server's handshakes.
	if keypair.KeyURI() == "" {
		release := l.AcquireCPU()
		defer release()
	}

	cert, err := keypair.WithContext(ctx).Sign(request.Profile, request.CSR.PublicKey, l.Now())
	if errors.Is(err, pki.ErrOutsideKey) {
		return nil, signerUnavailable(request.Keyset, err)
	}
	if err != nil {
		return nil, err
	}
	return append([]*x509.Certificate{cert}, keypair.Intermediates()...), nil
}

// signerUnavailable is temporary whatever the cause, because a member can only wait for an administrator to fix the
// signer. The member does not learn where the key is.
func signerUnavailable(k *keyset.Keyset, cause error) error {
	failure := api.Errorf(api.CodeUnavailable, "the signer of keyset %s is unavailable", k.Name).
		WithHint("`muster doctor` on the server names the signer and the cause")
	failure.Private = cause.Error()
	return failure
}
