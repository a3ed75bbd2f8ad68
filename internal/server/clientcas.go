package server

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

// clientCAs returns the CAs whose node certificates count as kubelet evidence.
//
// A keyset's bundle is what nodes trust. It also has the CAs of the API server's
// own certificates, and whoever runs such a CA must not be able to make nodes. So
// the bundle is cut down to the CAs that the cluster trusts for clients.
func (s *Server) clientCAs(ctx context.Context, k *keyset.Keyset) ([]*x509.Certificate, error) {
	bundle, err := pki.ParseCerts(k.Bundle)
	if err != nil {
		return nil, err
	}
	var own []*x509.Certificate
	for _, keypair := range k.Keypairs {
		own = append(own, keypair.Chain...)
	}

	switch {
	case s.cluster.clientCAs != nil:
		return s.cluster.clientCAs, nil
	case s.cluster.kube != nil:
		published, err := s.cluster.kube.ClientCAs(ctx)
		if published != nil || err != nil {
			return withKeysOf(bundle, published), err
		}
		s.log.Warn("cannot read which CAs the cluster trusts for clients, so adoption trusts the keyset's CAs " +
			"and the kubeconfig's; run `muster server install` again to give the server that right")
		return withKeysOf(bundle, append(own, s.cluster.kube.CAs()...)), nil
	case k.Signer == api.SignerGenerated:
		// Here --kube-server-ca often names the cluster's client CA.
		return append(own, s.withoutUnnamed(ctx, bundle)...), nil
	}
	return own, nil
}

// withKeysOf returns those of the CAs that have the key of one of the others.
func withKeysOf(cas, others []*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(cas, func(ca *x509.Certificate) bool {
		return !slices.ContainsFunc(others, func(other *x509.Certificate) bool {
			return pki.SameKey(ca.PublicKey, other.PublicKey)
		})
	})
}

// withoutUnnamed leaves out the CAs that the API server does not name in its TLS
// handshake. A server without a kubeconfig need not have a route to the API
// server, so it keeps all CAs if it has never reached it.
func (s *Server) withoutUnnamed(ctx context.Context, cas []*x509.Certificate) []*x509.Certificate {
	err := errors.New("the server has no --kube-server")
	if s.cluster.apiServer != "" {
		var subjects [][]byte
		if subjects, err = kube.ClientCANames(ctx, s.cluster.apiServer, cas); err == nil {
			s.cluster.clientCANames.Store(&subjects)
		}
	}
	named := s.cluster.clientCANames.Load()
	if named == nil {
		s.log.Warn("cannot ask the API server which CAs it trusts for clients, "+
			"so adoption trusts --kube-server-ca too; name the right ones with --kube-client-ca", "error", err)
		return cas
	}
	return slices.DeleteFunc(cas, func(ca *x509.Certificate) bool {
		return !slices.ContainsFunc(*named, func(subject []byte) bool { return bytes.Equal(subject, ca.RawSubject) })
	})
}
