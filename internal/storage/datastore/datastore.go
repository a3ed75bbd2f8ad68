// Package datastore connects to the etcd that --datastore names, or to a kine that serves etcd's API from an SQL
// database.
//
// [Config.Dial] checks the flags and returns an ordinary etcd client with stricter rules for its calls: every call
// except a watch ends within [CallTimeout], and a write is never applied twice. The server's shared store and
// `muster controlplane sync` both use this client.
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

	// The client leaves an etcd member that has been silent for pingInterval plus pingTimeout. gRPC does not allow a
	// shorter interval.
	pingInterval = 10 * time.Second
	pingTimeout  = 3 * time.Second

	// maxRedialDelay replaces gRPC's default of two minutes, so that a member that has restarted is soon used again.
	maxRedialDelay = 2 * time.Second
)

// Config holds the values of the --datastore flags.
type Config struct {
	// URLs are the client URLs of the etcd members.
	URLs []string
	// CA is the file of the certificates that verify etcd.
	CA string
	// Cert is the file of the client certificate.
	Cert string
	// Key is the file of the client certificate's private key.
	Key string
}

// Given reports whether any of the flags is set.
func (c Config) Given() bool { return len(c.URLs) > 0 || c.hasTLSFiles() }

func (c Config) hasTLSFiles() bool { return c.CA != "" || c.Cert != "" || c.Key != "" }

// String returns the URLs in the form that --datastore takes.
func (c Config) String() string { return strings.Join(c.URLs, ",") }

// Dial checks the flags and returns a client. The client connects when it is first used.
func (c Config) Dial() (*clientv3.Client, error) {
	endpoints, err := c.endpoints()
	if err != nil {
		return nil, err
	}
	plaintext := strings.HasPrefix(endpoints[0], "http:")
	tlsConfig, err := c.tlsConfig(plaintext)
	if err != nil {
		return nil, err
	}

	redial := backoff.DefaultConfig
	redial.BaseDelay = maxRedialDelay / 20
	redial.MaxDelay = maxRedialDelay

	return clientv3.New(clientv3.Config{
		Endpoints:            endpoints,
		TLS:                  tlsConfig,
		Logger:               zap.NewNop(),
		DialKeepAliveTime:    pingInterval,
		DialKeepAliveTimeout: pingTimeout,
		MaxUnaryRetries:      1, // This means one attempt in total. callWithRetries makes the other attempts.
		DialOptions: []grpc.DialOption{
			grpc.WithChainUnaryInterceptor(callWithRetries),
			grpc.WithNoProxy(),
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: CallTimeout}),
		},
	})
}

// endpoints returns the URLs that are not empty. There is at least one, and all have the same scheme.
func (c Config) endpoints() ([]string, error) {
	var endpoints []string
	var scheme string
	for i, raw := range c.URLs {
		raw = strings.TrimSpace(raw)
		if raw == "" {
			continue
		}

		u, err := url.Parse(raw)
		if err != nil || !isEndpoint(u) {
			// The message does not quote the URL, because the URL of a database contains a password.
			return nil, invalid("URL %d of --datastore is not https://HOST:PORT, http://HOST:PORT or unix://PATH", i+1).
				WithHint("give etcd's client URLs; to use an SQL database, run kine and give its URL")
		}
		if scheme != "" && u.Scheme != scheme {
			return nil, invalid("--datastore mixes %s and %s URLs", scheme, u.Scheme).
				WithHint("use one scheme for all")
		}

		scheme = u.Scheme
		endpoints = append(endpoints, raw)
	}

	if len(endpoints) == 0 || len(endpoints) > maxURLs {
		return nil, invalid("--datastore needs from 1 to %d URLs", maxURLs).
			WithHint("give etcd's client URLs, such as https://10.0.0.1:2379")
	}
	return endpoints, nil
}

// isEndpoint reports whether u has one of the forms that --datastore accepts.
func isEndpoint(u *url.URL) bool {
	if u.User != nil || u.RawQuery != "" {
		return false
	}

	switch u.Scheme {
	case "unix":
		return u.Host != "" || u.Path != ""
	case "http", "https":
		return names.CheckAddress(u.Host) == nil && strings.Trim(u.Path, "/") == ""
	default:
		return false
	}
}

// tlsConfig returns nil if no TLS file is given. The etcd client then uses the default for the URLs' scheme.
func (c Config) tlsConfig(plaintext bool) (*tls.Config, error) {
	switch {
	case !c.hasTLSFiles():
		return nil, nil
	case plaintext:
		const flags = "--datastore-ca, --datastore-cert and --datastore-key"
		return nil, invalid("--datastore has http URLs, which would ignore %s", flags).WithHint("write https://")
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

	// The files are read for each connection, so that renewing them needs no restart. They are also read once now, so
	// that a mistake is reported at the start.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return c.readCertificate()
	}
	_, err := c.readCertificate()
	return config, err
}

func (c Config) readCertificate() (*tls.Certificate, error) {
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
