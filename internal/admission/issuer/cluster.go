package issuer

import (
	"context"
	"crypto/x509"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// MinClusterTTL is the shortest lifetime that the CSR API accepts as expirationSeconds.
const MinClusterTTL = api.Duration(10 * time.Minute)

// CSRAPI is the certificates API of a Kubernetes cluster.
type CSRAPI interface {
	// Sign submits a request, approves it, and returns the chain that the cluster issues.
	Sign(ctx context.Context, profile api.Profile, csr *x509.CertificateRequest) ([]*x509.Certificate, error)
}

// Cluster has the cluster sign, so that the CA key never leaves the control plane.
//
// The cluster shows each certificate to anyone who may read CSRs, whether or not muster records the certificate. The
// caller must therefore commit the hash of the key before it calls Issue, and must check the result with
// [VerifyFromCluster].
type Cluster struct {
	// API is nil for a server that has no kubeconfig.
	API CSRAPI
}

// Issue implements [Issuer].
func (c Cluster) Issue(ctx context.Context, request Request) ([]*x509.Certificate, error) {
	if c.API == nil {
		return nil, api.Errorf(api.CodeUnavailable,
			"the cluster signs for this keyset, and this server has no --kubeconfig")
	}
	return c.API.Sign(ctx, request.Profile, request.CSR)
}

// ClusterCanSign reports whether one of the signers that are built into Kubernetes accepts the profile.
func ClusterCanSign(profile api.Profile) bool {
	return !profile.Has(api.UsageServer) || profile.Name == api.ProfileKubeletServer
}

// VerifyFromCluster checks that the cluster signed what was requested, and returns the keypair with which it signed.
func VerifyFromCluster(request Request, chain []*x509.Certificate, now time.Time) (keyset.Keypair, error) {
	cert := chain[0]
	if err := pki.CheckIssued(request.Profile, request.CSR.PublicKey, cert); err != nil {
		return keyset.Keypair{}, fmt.Errorf("the cluster signed something other than it was asked to: %w", err)
	}

	// An agent would renew an expired certificate at once, and would never stop doing so.
	if now.After(cert.NotAfter) {
		return keyset.Keypair{}, fmt.Errorf(
			"the cluster signed a certificate that expired at %s, and the server's time is %s: check both clocks",
			display.Timestamp(cert.NotAfter), display.Timestamp(now))
	}

	keypair, trusted := request.Keyset.IssuerOf(chain)
	if !trusted {
		return keypair, fmt.Errorf("the cluster signed with CA %q, which is not in the keyset", cert.Issuer)
	}
	return keypair, nil
}
