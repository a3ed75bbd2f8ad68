package kube

import (
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	authentication "k8s.io/api/authentication/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	authenticationv1 "k8s.io/client-go/kubernetes/typed/authentication/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// Try connects to the API server as the holder of a client certificate who
// trusts only the bundle, and fails unless each side accepts the other.
func (c *Cluster) Try(ctx context.Context, chain []*x509.Certificate, key crypto.Signer, bundle string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	config, err := c.as(chain, key, bundle)
	if err != nil {
		return err
	}
	client, err := authenticationv1.NewForConfig(config)
	if err != nil {
		return err
	}
	review, err := client.SelfSubjectReviews().Create(ctx, &authentication.SelfSubjectReview{}, meta.CreateOptions{})
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return errors.New("nodes would no longer trust the API server's own certificate: have the CA that stays sign a new one")
	}
	if apierrors.IsUnauthorized(err) || err == nil && review.Status.UserInfo.Username != chain[0].Subject.CommonName {
		return fmt.Errorf("the API server rejects a trial certificate from CA %q: add that CA to its --client-ca-file", chain[0].Issuer)
	}
	if err != nil {
		return fmt.Errorf("cannot show the API server a trial certificate: %w", err)
	}
	return nil
}

func (c *Cluster) as(chain []*x509.Certificate, key crypto.Signer, bundle string) (*rest.Config, error) {
	keyPEM, err := pki.EncodeKey(key)
	config := rest.AnonymousClientConfig(c.config)
	config.TLSClientConfig = rest.TLSClientConfig{
		ServerName: c.config.ServerName, CAData: []byte(bundle), CertData: []byte(pki.EncodeCerts(chain...)), KeyData: []byte(keyPEM),
	}
	return config, err
}

// Restricts reports whether the API server keeps a node from making another's Node. It only rehearses that.
func (c *Cluster) Restricts(ctx context.Context, chain []*x509.Certificate, key crypto.Signer, bundle string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	config, err := c.as(chain, key, bundle)
	var client *corev1.CoreV1Client
	if err == nil {
		client, err = corev1.NewForConfig(config)
	}
	if err != nil {
		return false, err
	}
	_, err = client.Nodes().Create(ctx, &core.Node{ObjectMeta: meta.ObjectMeta{Name: "muster-doctor-" + names.Random()}}, meta.CreateOptions{DryRun: []string{meta.DryRunAll}})
	if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "is not allowed to modify") {
		return true, nil
	}
	return false, err
}
