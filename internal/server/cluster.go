package server

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// clusterSetup is what the --kube flags amount to.
type clusterSetup struct {
	// kube is nil without --kubeconfig.
	kube      *kube.Cluster
	source    keyset.Source
	apiServer string
	// serverCA is the file of the CA that signs the API server's own certificates.
	serverCA string
	// clientCAs are those of --kube-client-ca, and clientCANames the last that the API server named.
	clientCAs     []*x509.Certificate
	clientCANames atomic.Pointer[[][]byte]
	reserved      names.Reserved
	warnings      []string
}

func loadCluster(config Config) (c *clusterSetup, err error) {
	c = &clusterSetup{source: keyset.Source{Signer: api.SignerGenerated}, apiServer: config.KubeServer}
	if config.Kubeconfig == "" {
		c.warnings = append(c.warnings, "without --kubeconfig, the server cannot see Nodes or the API server's addresses, and cannot keep a member from taking theirs")
	} else {
		if c.kube, err = kube.Load(config.Kubeconfig, config.Log); err != nil {
			return nil, invalid("--kubeconfig %s: %v", config.Kubeconfig, err)
		}
		c.source.AlsoTrust, c.serverCA = c.kube.CAs(), c.kube.CAFile()
		if c.apiServer == "" {
			c.apiServer = c.kube.URL()
		}
	}
	switch {
	case (config.KubeCACert == "") != (config.KubeCAKey == ""):
		err = invalid("--kube-ca-cert and --kube-ca-key go together").WithHint("give both; or neither and --kubeconfig, to have the cluster sign")
	case config.KubeCACert != "":
		err = c.importCA(config)
	case c.kube != nil:
		err = c.useCSRAPI(config)
	}
	if err != nil {
		return nil, err
	}
	if config.KubeServerCA != "" {
		certs, err := pki.ReadCerts(config.KubeServerCA)
		if err == nil {
			c.serverCA, err = pki.ReadVerbatim(config.KubeServerCA)
		}
		if err != nil {
			return nil, invalid("--kube-server-ca: %v", err)
		}
		c.source.AlsoTrust = append(c.source.AlsoTrust, certs...)
	}
	if config.KubeClientCA != "" {
		if c.clientCAs, err = pki.ReadCerts(config.KubeClientCA); err != nil {
			return nil, invalid("--kube-client-ca: %v", err)
		}
	}
	return c, c.checkAPIServer()
}

func (c *clusterSetup) importCA(config Config) error {
	certs, err := pki.ReadCerts(config.KubeCACert)
	if err != nil {
		return invalid("--kube-ca-cert: %v", err)
	}
	key, err := pki.ReadKey(config.KubeCAKey)
	if err != nil {
		return invalid("--kube-ca-key: %v", err)
	}
	ca, err := pki.Assemble(certs, key, config.Now())
	if err != nil {
		return invalid("--kube-ca-cert and --kube-ca-key: %v", err).WithHint("kubeadm keeps them in /etc/kubernetes/pki, as ca.crt and ca.key")
	}
	c.source = keyset.Source{Signer: api.SignerImported, CAs: []pki.Keypair{ca}, AlsoTrust: append(certs, c.source.AlsoTrust...)}
	return nil
}

func (c *clusterSetup) useCSRAPI(config Config) error {
	c.source.Signer = api.SignerCluster
	certs := c.kube.CAs()
	for i := range certs {
		if ca, err := pki.Assemble(certs[i:], nil, config.Now()); err == nil {
			c.source.CAs = append(c.source.CAs, ca)
		}
	}
	if len(c.source.CAs) == 0 {
		return invalid("--kubeconfig %s has no valid CA as its certificate-authority, so nodes could not be told whom to trust", config.Kubeconfig).
			WithHint("add the cluster's CA to it")
	}
	return nil
}

func (c *clusterSetup) checkAPIServer() error {
	if c.apiServer == "" {
		c.warnings = append(c.warnings, "without --kube-server or --kubeconfig, members' kubeconfigs name no API server")
		return nil
	}
	u, err := url.Parse(c.apiServer)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
		return invalid("the API server's URL must be https://HOST:PORT").WithHint("give it with --kube-server")
	}
	c.reserved = names.Reserved{names.Host(u.Hostname(), "a name or address of the API server")}
	if ip, _ := netip.ParseAddr(u.Hostname()); ip.IsLoopback() || u.Hostname() == "localhost" {
		c.warnings = append(c.warnings, "the API server's URL for nodes, "+c.apiServer+", works on this machine only: give another with --kube-server")
	}
	return nil
}

// digest tells apart the flags that would leave the keyset different.
func (c *clusterSetup) digest() string {
	var fingerprints []string
	for _, cert := range c.source.AlsoTrust {
		fingerprints = append(fingerprints, pki.Fingerprint(cert))
	}
	slices.Sort(fingerprints)
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, c.source.Signer, slices.Compact(fingerprints))))
}
