package kubelet

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"

	"k8s.io/apimachinery/pkg/util/version"
)

const defaultPort = "10250"

// firstToReload is the first kubelet that gives a renewed serving certificate to every client. An earlier kubelet keeps
// giving the certificate that it started with to clients that dial its IP address, as the API server and metrics-server
// do. See https://github.com/kubernetes/kubernetes/issues/133001.
var firstToReload = version.MajorMinor(1, 36)

// ReloadsServingCertificate reports whether the kubelet serves a renewed certificate without a restart. It returns
// false if the kubelet's version cannot be found out.
func (l *Local) ReloadsServingCertificate(ctx context.Context) bool {
	if l.Service == nil {
		return false
	}
	installed := l.Service.Version(ctx)
	return installed != nil && installed.AtLeast(firstToReload)
}

// ServedCertificate returns the certificate that the kubelet gives to a client that dials its IP address.
func (l *Local) ServedCertificate(ctx context.Context) (*x509.Certificate, error) {
	config := readConfig(l.ConfigFile)
	if config == nil {
		return nil, ErrNotChecked
	}
	host := dialHost(cmp.Or(config.Text("address"), "0.0.0.0"))
	address := net.JoinHostPort(host, cmp.Or(config.Text("port"), defaultPort))

	ctx, cancel := context.WithTimeout(ctx, healthzTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}} //nolint:gosec // Nothing is sent or trusted.
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("the kubelet does not answer at %s: %w", address, err)
	}
	defer conn.Close()
	return conn.(*tls.Conn).ConnectionState().PeerCertificates[0], nil
}
