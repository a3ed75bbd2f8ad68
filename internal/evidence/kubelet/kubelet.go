// Package kubelet is the evidence of a node that is already in the cluster:
// the client certificate that its kubelet has, and a signature by that key.
package kubelet

import (
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

type params struct {
	Key api.KeyID `json:"key"`
}

type claims struct {
	Name   string   `json:"name"`
	Groups []string `json:"groups"`
}

// statement is what the kubelet's key signs. It serves one member key, and
// cannot be taken for a TLS handshake or a CSR.
func statement(key api.KeyID) []byte {
	return []byte("muster kubelet evidence for member key " + key)
}

type prover string

// NewProver returns a prover that reads a kubelet's kubeconfig anew for each try.
func NewProver(s evidence.Sources) evidence.Prover { return prover(s.KubeletKubeconfig) }

func (p prover) Prove(_ context.Context, q evidence.Question) (json.RawMessage, error) {
	chain, key, err := p.load()
	if err != nil {
		return nil, api.Errorf(api.CodeInvalid, "the grant takes a kubelet's certificate, and the agent has none: %v", err).
			WithHint("pass the kubelet's own kubeconfig with --kubelet-kubeconfig; kubeadm's is /etc/kubernetes/kubelet.conf")
	}
	signed, err := evidence.Sign(chain, key, statement(q.KeyID))
	if err != nil {
		return nil, err
	}
	return json.Marshal(signed)
}

func (p prover) load() ([]*x509.Certificate, crypto.Signer, error) {
	config, err := clientcmd.BuildConfigFromFlags("", string(p))
	if err == nil {
		err = rest.LoadTLSFiles(config)
	}
	if err != nil {
		return nil, nil, err
	}
	if _, err := tls.X509KeyPair(config.CertData, config.KeyData); err != nil {
		return nil, nil, fmt.Errorf("%s has no client certificate with its key: %w", p, err)
	}
	chain, chainErr := pki.ParseCerts(string(config.CertData))
	key, err := pki.ParseKey(string(config.KeyData))
	return chain, key, errors.Join(chainErr, err)
}

type verifier evidence.Env

// NewVerifier returns a verifier that trusts the CAs which the API server trusts for clients.
func NewVerifier(_ api.EvidenceSpec, env evidence.Env) (evidence.Verifier, error) {
	return verifier(env), nil
}

func (v verifier) Verify(ctx context.Context, a evidence.Attempt) (verdict evidence.Verdict, err error) {
	if a.Proof == nil {
		return evidence.Ask(params{Key: a.Key})
	}
	cert, err := v.genuine(ctx, a)
	if err != nil {
		return verdict, err
	}
	name, isNode := strings.CutPrefix(cert.Subject.CommonName, api.NodeUserPrefix)
	if !isNode || !slices.Contains(cert.Subject.Organization, api.NodeGroup) || !slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth) {
		return verdict, evidence.Refuse("the certificate of %.200q is not a node's client certificate", cert.Subject).
			WithHint("pass the kubelet's own kubeconfig with --kubelet-kubeconfig")
	}
	if refusal := evidence.CheckDates("the kubelet's certificate", cert, v.Now()); refusal != nil {
		return verdict, refusal.WithHint("join this node with the ticket from `muster invite NAME --grant GRANT --replace`, under a token grant")
	}
	verdict.Machine = &evidence.Machine{Subject: name, Node: cert, Claims: rule.ClaimsOf(claims{Name: name, Groups: cert.Subject.Organization})}
	return verdict, nil
}

func (verifier) BlankClaims() rule.Claims { return rule.ClaimsOf(claims{}) }

// genuine returns the certificate, if the cluster's CA once issued it to the caller.
func (v verifier) genuine(ctx context.Context, a evidence.Attempt) (*x509.Certificate, error) {
	var p evidence.Signed
	if json.Unmarshal(a.Proof, &p) != nil {
		return nil, evidence.Forged("the proof is malformed")
	}
	bundle, err := v.ClusterTrust(ctx)
	if err != nil {
		return nil, err
	}
	roots, err := pki.ParseCerts(bundle)
	if err != nil {
		return nil, err
	}
	// ClientCAs may call the API server, so a certificate from an unknown CA must not get that far.
	if _, _, err := p.Verify(statement(a.Key), roots, v.Now()); err != nil {
		return nil, evidence.Forged("%v", err)
	}

	clientCAs, err := v.ClientCAs(ctx)
	if err != nil {
		return nil, err
	}
	cert, _, err := p.Verify(statement(a.Key), clientCAs, v.Now())
	if err != nil {
		return nil, evidence.Impostor("the cluster does not accept client certificates from this CA: %v", err)
	}
	return cert, nil
}
