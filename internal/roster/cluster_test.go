package roster_test

import (
	"context"
	"crypto"
	"crypto/x509"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/keyset"
	"github.com/muster-k8s/muster/internal/names"
	"github.com/muster-k8s/muster/internal/pki"
	"github.com/muster-k8s/muster/internal/roster/rostertest"
	"github.com/muster-k8s/muster/test/must"
)

// cluster stands in for Kubernetes, so that tests can make it misbehave.
// test/e2e runs the same rules against the real one.
type cluster struct {
	nodes map[string][]string
	down  error
	// deeds are what was done to Nodes.
	deeds []string
	ca    pki.Keypair
	// signing is called before each signature, and may change what is signed.
	signing func(*api.Profile)
}

func withCluster(f *rostertest.Fixture) *cluster {
	c := &cluster{nodes: map[string][]string{}, ca: must.Get(pki.NewCA("cluster", time.Now())), signing: func(*api.Profile) {}}
	f.Cluster = c
	return c
}

func withCSRAPI(f *rostertest.Fixture) *cluster {
	c := withCluster(f)
	f.SetKubernetes(keyset.Source{Signer: api.SignerCluster, CAs: []pki.Keypair{{Chain: c.ca.Chain}}})
	return c
}

func (c *cluster) KubeletConfig() string { return "" }

func (c *cluster) Reserved(context.Context) (names.Reserved, error) {
	return names.Reserved{names.Host("control-1", "the API server's"), names.Host("10.0.0.1", "the API server's")}, nil
}

func (c *cluster) NodesAt(ip netip.Addr) (nodes []string) {
	for node, addresses := range c.nodes {
		if slices.Contains(addresses, ip.String()) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func (c *cluster) HasNode(_ context.Context, name string) (bool, error) {
	_, ok := c.nodes[name]
	return ok, c.down
}

func (c *cluster) Sign(_ context.Context, p api.Profile, csr *x509.CertificateRequest) ([]*x509.Certificate, error) {
	c.signing(&p)
	cert, err := c.ca.Sign(p, csr.PublicKey, time.Now())
	if c.down != nil {
		return nil, c.down
	}
	return []*x509.Certificate{cert}, err
}

func (c *cluster) Try(context.Context, []*x509.Certificate, crypto.Signer, string) error {
	return c.down
}

func (c *cluster) NodeUID(name string) string {
	if _, ok := c.nodes[name]; ok {
		return "uid-" + name
	}
	return ""
}

func (c *cluster) DeleteStaleNode(_ context.Context, name, _ string) error {
	c.deeds = append(c.deeds, "delete "+name)
	return c.down
}

func (c *cluster) SetNode(_ context.Context, name, _ string, _, next api.NodeSettings, create bool) (string, error) {
	if _, ok := c.nodes[name]; c.down == nil && (ok || create) {
		c.nodes[name], c.deeds = nil, append(c.deeds, fmt.Sprint("set ", name, " ", next))
	}
	return c.NodeUID(name), c.down
}

func (c *cluster) APIServers() []netip.AddrPort {
	return []netip.AddrPort{netip.MustParseAddrPort("10.0.0.1:6443")}
}
