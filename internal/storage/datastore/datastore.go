// Package datastore connects to the etcd, or the kine, that --datastore names.
package datastore

import (
	"crypto/tls"
	"net/url"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

const (
	maxURLs = 16
	// A member that has fallen silent is left after pingEvery and pingTimeout.
	// gRPC pings no more often than this.
	pingEvery, pingTimeout = 10 * time.Second, 3 * time.Second
	// redialWithin replaces gRPC's two minutes, for a member that comes back.
	redialWithin = 2 * time.Second
)

// Config is the --datastore flags.
type Config struct {
	URLs []string
	// CA, Cert and Key are files.
	CA, Cert, Key string
}

// Given reports whether any of the flags is.
func (c Config) Given() bool { return len(c.URLs) > 0 || c.CA+c.Cert+c.Key != "" }

func (c Config) String() string { return strings.Join(c.URLs, ",") }

// Dial checks the flags and returns a client, which connects when it is first
// used. Each of its calls but a watch ends within [CallTimeout], and a write
// is never applied twice.
func (c Config) Dial() (*clientv3.Client, error) {
	endpoints, err := c.endpoints()
	if err != nil {
		return nil, err
	}
	security, err := c.tls(strings.HasPrefix(endpoints[0], "http:"))
	if err != nil {
		return nil, err
	}
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = redialWithin/20, redialWithin
	return clientv3.New(clientv3.Config{
		Endpoints: endpoints, TLS: security, Logger: zap.NewNop(),
		DialKeepAliveTime: pingEvery, DialKeepAliveTimeout: pingTimeout,
		MaxUnaryRetries: 1, // that is one try: call does the others
		DialOptions: []grpc.DialOption{
			grpc.WithChainUnaryInterceptor(call), grpc.WithNoProxy(),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: CallTimeout}),
		},
	})
}

func (c Config) endpoints() (endpoints []string, err error) {
	var scheme string
	for i, raw := range c.URLs {
		raw = strings.TrimSpace(raw)
		u, err := url.Parse(raw)
		switch {
		case raw == "":
			continue
		case err != nil || u.User != nil || u.RawQuery != "" || !reachable(u):
			// It is not quoted: a database's URL has a password in it.
			return nil, invalid("URL %d of --datastore is not https://HOST:PORT, http://HOST:PORT or unix://PATH", i+1).
				WithHint("give etcd's client URLs, or for an SQL database kine's")
		case scheme != "" && u.Scheme != scheme:
			return nil, invalid("--datastore mixes %s and %s URLs", scheme, u.Scheme).WithHint("use one scheme for all")
		}
		scheme, endpoints = u.Scheme, append(endpoints, raw)
	}
	if len(endpoints) == 0 || len(endpoints) > maxURLs {
		return nil, invalid("--datastore needs from 1 to %d URLs", maxURLs).WithHint("give etcd's client URLs, such as https://10.0.0.1:2379")
	}
	return endpoints, nil
}

func reachable(u *url.URL) bool {
	if u.Scheme == "unix" {
		return u.Host+u.Path != ""
	}
	return (u.Scheme == "http" || u.Scheme == "https") && names.CheckAddress(u.Host) == nil && strings.Trim(u.Path, "/") == ""
}

// tls returns nil for the scheme's default.
func (c Config) tls(plain bool) (*tls.Config, error) {
	switch {
	case c.CA+c.Cert+c.Key == "":
		return nil, nil
	case plain:
		return nil, invalid("--datastore has http URLs, which would ignore --datastore-ca, --datastore-cert and --datastore-key").WithHint("write https://")
	case (c.Cert == "") != (c.Key == ""):
		return nil, invalid("--datastore-cert and --datastore-key go together")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CA != "" {
		certs, err := pki.ReadCerts(c.CA)
		if err != nil {
			return nil, invalid("--datastore-ca: %v", err)
		}
		config.RootCAs = pki.Pool(certs)
	}
	if c.Cert == "" {
		return config, nil
	}
	// The files are read for each connection, so that renewing them needs no restart.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.certificate() }
	_, err := c.certificate()
	return config, err
}

func (c Config) certificate() (*tls.Certificate, error) {
	certs, err := pki.ReadCerts(c.Cert)
	if err != nil {
		return nil, invalid("--datastore-cert: %v", err)
	}
	key, err := pki.ReadKey(c.Key)
	if err != nil {
		return nil, invalid("--datastore-key: %v", err)
	}
	if !pki.SameKey(certs[0].PublicKey, key.Public()) {
		return nil, invalid("--datastore-key %s is not the key of --datastore-cert %s", c.Key, c.Cert)
	}
	certificate := &tls.Certificate{PrivateKey: key}
	for _, cert := range certs {
		certificate.Certificate = append(certificate.Certificate, cert.Raw)
	}
	return certificate, nil
}

func invalid(format string, args ...any) *api.Error {
	return api.Errorf(api.CodeInvalid, format, args...)
}
