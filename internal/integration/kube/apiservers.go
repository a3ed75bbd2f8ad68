package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/periodic"
)

const probeInterval = time.Minute

// apiServerHosts collects every name and address that an API server is known to have. No member may get a certificate
// for one of them, because the member could then impersonate the API server.
//
// Kubernetes has no object that lists those names, so they are read from the API servers' serving certificates.
type apiServerHosts struct {
	mu       sync.Mutex
	known    map[string]bool
	reserved names.Reserved
}

func (h *apiServerHosts) add(hosts ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()

	if h.known == nil {
		h.known = map[string]bool{}
	}
	for _, host := range hosts {
		if !h.known[host] {
			h.known[host] = true
			h.reserved = append(h.reserved, names.Host(host, "a name or address of the API server"))
		}
	}
}

// addFromCertificate adds the subject alternative names of the first certificate in a chain.
func (h *apiServerHosts) addFromCertificate(chain []*x509.Certificate) {
	if len(chain) == 0 {
		return
	}
	h.add(chain[0].DNSNames...)
	for _, ip := range chain[0].IPAddresses {
		h.add(ip.String())
	}
}

func (h *apiServerHosts) list() names.Reserved {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.reserved)
}

// hostRecorder is an HTTP transport that records the names in the certificate of each API server that answers.
type hostRecorder struct {
	next  http.RoundTripper
	hosts *apiServerHosts
}

func (r hostRecorder) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err == nil && response.TLS != nil {
		r.hosts.addFromCertificate(response.TLS.PeerCertificates)
	}
	return response, err
}

// probeAPIServers regularly reads the certificate of each API server, until ctx ends. This is needed only if there are
// several API servers, because ordinary calls may then never reach some of them.
func (v *View) probeAPIServers(ctx context.Context) {
	tlsConfig, err := rest.TLSConfigFor(v.connection.config)
	if err != nil || tlsConfig == nil {
		return
	}
	tlsConfig.ServerName = "kubernetes.default.svc" // Every API server's certificate has this name.

	probeAll := func(ctx context.Context) error {
		endpoints := v.currentEndpoints()
		if len(endpoints) < 2 {
			return nil
		}
		for _, endpoint := range endpoints {
			if err := v.connection.apiServerHosts.probe(ctx, tlsConfig, endpoint.String()); err != nil {
				v.log.Debug("cannot read an API server's certificate", "address", endpoint, "error", err)
			}
		}
		return nil
	}
	periodic.Job{Interval: probeInterval, Do: probeAll}.Run(ctx)
}

// probe connects to one API server, and adds the names in its certificate.
func (h *apiServerHosts) probe(ctx context.Context, config *tls.Config, address string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	dialer := tls.Dialer{Config: config}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	h.addFromCertificate(conn.(*tls.Conn).ConnectionState().PeerCertificates)
	return conn.Close()
}
