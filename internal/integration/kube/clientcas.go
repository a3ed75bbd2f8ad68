package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// The API server publishes the content of its --client-ca-file here.
const (
	authenticationConfigMap = "extension-apiserver-authentication"
	clientCAKey             = "client-ca-file"
)

// ClientCAs returns the CAs that the API server accepts client certificates from.
// It returns nil if the cluster does not publish them, or this connection may not read them.
func (c *Cluster) ClientCAs(ctx context.Context) ([]*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	published, err := c.core.ConfigMaps(meta.NamespaceSystem).Get(ctx, authenticationConfigMap, meta.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || err == nil && published.Data[clientCAKey] == "" {
		return nil, nil
	}
	var cas []*x509.Certificate
	if err == nil {
		cas, err = pki.ParseCerts(published.Data[clientCAKey])
	}
	if err != nil {
		return nil, unavailable("read the cluster's client CAs", err)
	}
	return cas, nil
}

// ClientCANames returns the DER subjects of the CAs that an API server names when
// it asks a TLS client for a certificate. It needs no credentials. The API server
// must have a certificate from one of the given CAs.
func ClientCANames(ctx context.Context, url string, serverCAs []*x509.Certificate) (subjects [][]byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{
		MinVersion: tls.VersionTLS12,
		RootCAs:    pki.Pool(serverCAs),
		GetClientCertificate: func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			subjects = request.AcceptableCAs
			return new(tls.Certificate), nil
		},
	}}
	var conn net.Conn
	if conn, err = dialer.DialContext(ctx, "tcp", kubeconfig.Address(url)); err != nil {
		return nil, err
	}
	_ = conn.Close() // the answer is in the handshake
	return subjects, nil
}
