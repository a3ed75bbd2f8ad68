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
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/pki"
	"github.com/muster-k8s/muster/internal/rule"
)

const maxChain = 5

type params struct {
	Key api.KeyID `json:"key"`
}

type proof struct {
	// Chain is PEM, and Signature is over the statement.
	Chain     string `json:"chain"`
	Signature []byte `json:"signature"`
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

func (p prover) Prove(_ context.Context, raw json.RawMessage) (json.RawMessage, error) {
	var asked params
	if err := json.Unmarshal(raw, &asked); err != nil || !asked.Key.Valid() {
		return nil, errors.New("the server's challenge is malformed")
	}
	chain, key, err := p.load()
	if err != nil {
		return nil, api.Errorf(api.CodeInvalid, "the grant takes a kubelet's certificate, and the agent has none: %v", err).
			WithHint("pass the kubelet's own kubeconfig with --kubelet-kubeconfig; kubeadm's is /etc/kubernetes/kubelet.conf")
	}
	signature, err := pki.SignMessage(key, statement(asked.Key))
	if err != nil {
		return nil, err
	}
	return json.Marshal(proof{Chain: pki.EncodeCerts(chain...), Signature: signature})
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

// NewVerifier returns a verifier that trusts what the cluster's nodes trust.
func NewVerifier(_ api.EvidenceSpec, env evidence.Env) (evidence.Verifier, error) {
	return verifier(env), nil
}

func (v verifier) Verify(ctx context.Context, a evidence.Attempt) (verdict evidence.Verdict, err error) {
	if a.Proof == nil {
		verdict.Params, err = json.Marshal(params{Key: a.Key})
		return verdict, err
	}
	cert, err := v.genuine(ctx, a)
	if err != nil {
		return verdict, err
	}
	name, isNode := strings.CutPrefix(cert.Subject.CommonName, api.NodeUserPrefix)
	if !isNode || !slices.Contains(cert.Subject.Organization, api.NodeGroup) || !slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth) {
		return verdict, api.Errorf(api.CodeEvidenceRefused, "the certificate of %.200q is not a node's client certificate", cert.Subject).
			WithHint("pass the kubelet's own kubeconfig with --kubelet-kubeconfig")
	}
	if now := v.Now(); now.After(cert.NotAfter) || now.Add(time.Minute).Before(cert.NotBefore) {
		return verdict, api.Errorf(api.CodeEvidenceRefused, "the kubelet's certificate has expired, or is not valid yet: it lasts from %s to %s",
			cert.NotBefore.Format(time.RFC3339), cert.NotAfter.Format(time.RFC3339)).
			WithHint("join this node with the ticket from `muster invite NAME --grant GRANT --replace`, under a token grant")
	}
	object, err := json.Marshal(claims{Name: name, Groups: cert.Subject.Organization})
	if err != nil {
		return verdict, err
	}
	verdict.Machine = &evidence.Machine{Subject: name, Node: cert}
	verdict.Machine.Claims, err = rule.ParseClaims(object)
	return verdict, err
}

// genuine returns the certificate, if the cluster's CA once issued it to the caller.
func (v verifier) genuine(ctx context.Context, a evidence.Attempt) (*x509.Certificate, error) {
	var p proof
	if json.Unmarshal(a.Proof, &p) != nil {
		return nil, evidence.Forged("the proof is malformed")
	}
	chain, err := pki.ParseCerts(p.Chain)
	if err != nil || len(chain) > maxChain || slices.ContainsFunc(chain, func(c *x509.Certificate) bool { return pki.CheckKey(c.PublicKey) != nil }) {
		return nil, evidence.Forged("the proof needs 1 to %d certificates with sound keys", maxChain)
	}
	cert := chain[0]
	if err := pki.VerifyMessage(cert, statement(a.Key), p.Signature); err != nil {
		return nil, evidence.Forged("the key of certificate %.200q did not sign for this member key", cert.Subject)
	}
	bundle, err := v.ClusterTrust(ctx)
	if err != nil {
		return nil, err
	}
	options := x509.VerifyOptions{
		Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}, CurrentTime: v.Now(),
	}
	options.Roots.AppendCertsFromPEM([]byte(bundle))
	options.Intermediates.AppendCertsFromPEM([]byte(pki.EncodeCerts(chain[1:]...)))
	// The caller judges the certificate's own dates, so that it can name them.
	timeless := *cert
	timeless.NotBefore, timeless.NotAfter = options.CurrentTime, options.CurrentTime
	if _, err := timeless.Verify(options); err != nil {
		return nil, evidence.Forged("certificate %.200q is not from this cluster's CA: %v", cert.Subject, err)
	}
	return cert, nil
}
