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
)

const probeEvery = time.Minute

// apiServers collects every name and address that an API server was seen to
// have. Kubernetes has no object that lists them; the serving certificates do.
type apiServers struct {
	mu    sync.Mutex
	hosts map[string]bool
	list  names.Reserved
}

func (s *apiServers) add(hosts ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hosts == nil {
		s.hosts = map[string]bool{}
	}
	for _, host := range hosts {
		if !s.hosts[host] {
			s.hosts[host] = true
			s.list = append(s.list, names.Host(host, "a name or address of the API server"))
		}
	}
}

func (s *apiServers) addSANs(chain []*x509.Certificate) {
	if len(chain) == 0 {
		return
	}
	s.add(chain[0].DNSNames...)
	for _, ip := range chain[0].IPAddresses {
		s.add(ip.String())
	}
}

func (s *apiServers) reserved() names.Reserved {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.list)
}

// observer notes the certificate of whichever API server answers a call.
type observer struct {
	next    http.RoundTripper
	servers *apiServers
}

func (o observer) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := o.next.RoundTrip(request)
	if err == nil && response.TLS != nil {
		o.servers.addSANs(response.TLS.PeerCertificates)
	}
	return response, err
}

// probeAPIServers reads the certificate of each API server, where there are
// several: calls may never land on some of them.
func (c *Cluster) probeAPIServers(ctx context.Context) {
	config, err := rest.TLSConfigFor(c.config)
	if err != nil || config == nil || c.view.wait(ctx) != nil {
		return
	}
	config.ServerName = "kubernetes.default.svc"
	for ok := true; ok; ok = pause(ctx, probeEvery) {
		endpoints := c.view.apiServerEndpoints()
		if len(endpoints) < 2 {
			continue
		}
		for _, endpoint := range endpoints {
			if err := c.probe(ctx, config, endpoint.String()); err != nil {
				c.log.Debug("cannot read an API server's certificate", "address", endpoint, "error", err)
			}
		}
	}
}

func (c *Cluster) probe(ctx context.Context, config *tls.Config, address string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	c.servers.addSANs(conn.(*tls.Conn).ConnectionState().PeerCertificates)
	return conn.Close()
}
