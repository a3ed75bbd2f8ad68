package cluster

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// ClientCAs returns the CAs whose node certificates count as kubelet evidence.
//
// A keyset's bundle is what nodes trust. It also has the CAs of the API server's own certificates, and whoever runs
// such a CA must not be able to create nodes. So the bundle is reduced to the CAs that the cluster trusts for clients.
func (s *Setup) ClientCAs(ctx context.Context, k *keyset.Keyset) ([]*x509.Certificate, error) {
	bundle, err := pki.ParseCerts(k.Bundle)
	if err != nil {
		return nil, err
	}
	var own []*x509.Certificate
	for _, keypair := range k.Keypairs {
		own = append(own, keypair.Chain...)
	}

	switch {
	case s.clientCAs != nil:
		return s.clientCAs, nil
	case s.Kube != nil:
		published, err := s.Kube.ClientCAs(ctx)
		if published != nil || err != nil {
			return withKeysOf(bundle, published), err
		}
		s.log.Warn("cannot read which CAs the cluster trusts for clients, so adoption trusts the keyset's CAs " +
			"and the kubeconfig's; run `muster server install` again to give the server that right")
		return withKeysOf(bundle, append(own, s.Kube.CAs()...)), nil
	case k.Signer == api.SignerGenerated:
		// In this setup, --kube-server-ca often names the cluster's client CA.
		return append(own, s.namedByAPIServer(ctx, bundle)...), nil
	}
	return own, nil
}

// AcceptedClientCAs returns all the CAs from which the API server accepts clients, whether or not nodes trust them. It
// returns nil if they are not known. The Setup must have a connection to the cluster.
func (s *Setup) AcceptedClientCAs(ctx context.Context) ([]*x509.Certificate, error) {
	if s.clientCAs != nil {
		return s.clientCAs, nil
	}
	return s.Kube.ClientCAs(ctx)
}

// ListedClientCAs returns the CAs in --kube-client-ca.
func (s *Setup) ListedClientCAs() []*x509.Certificate { return s.clientCAs }

// withKeysOf returns the CAs that have the same key as one of the others.
func withKeysOf(cas, others []*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(cas, func(ca *x509.Certificate) bool {
		return !slices.ContainsFunc(others, func(other *x509.Certificate) bool {
			return pki.SameKey(ca.PublicKey, other.PublicKey)
		})
	})
}

// namedByAPIServer returns the CAs that the API server names in its TLS handshake. A server without a kubeconfig may
// have no route to the API server, so all CAs are returned if the API server has never been reached.
func (s *Setup) namedByAPIServer(ctx context.Context, cas []*x509.Certificate) []*x509.Certificate {
	err := s.refreshClientCANames(ctx, cas)
	named := s.clientCANames.Load()
	if named == nil {
		s.log.Warn("cannot ask the API server which CAs it trusts for clients, "+
			"so adoption trusts --kube-server-ca too; name the right CAs with --kube-client-ca", "error", err)
		return cas
	}

	return slices.DeleteFunc(cas, func(ca *x509.Certificate) bool {
		return !slices.ContainsFunc(*named, func(subject []byte) bool { return bytes.Equal(subject, ca.RawSubject) })
	})
}

func (s *Setup) refreshClientCANames(ctx context.Context, serverCAs []*x509.Certificate) error {
	if s.APIServer == "" {
		return errors.New("the server has no --kube-server")
	}

	subjects, err := kube.ClientCANames(ctx, s.APIServer, serverCAs)
	if err == nil {
		s.clientCANames.Store(&subjects)
	}
	return err
}
