// Package kube is the server's side of the Kubernetes cluster that members
// join: what the cluster already has, and its CSR API.
package kube

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	certificatesv1 "k8s.io/client-go/kubernetes/typed/certificates/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	discoveryv1 "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/lib/version"
)

// callTimeout bounds one call to the API server.
const callTimeout = 10 * time.Second

// Cluster is a connection to a cluster.
type Cluster struct {
	config *rest.Config
	log    *slog.Logger
	cas    []*x509.Certificate
	caFile string

	core         corev1.CoreV1Interface
	discovery    discoveryv1.DiscoveryV1Interface
	certificates certificatesv1.CertificatesV1Interface

	view     *view
	servers  apiServers
	requests requests
}

// Load reads a kubeconfig. It contacts nobody until [Cluster.Start].
func Load(kubeconfig string, log *slog.Logger) (*Cluster, error) {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}
	raw, err := rules.Load()
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*raw, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("it has no current context with a cluster")
	} else if err != nil {
		return nil, err
	}
	c := &Cluster{config: config, log: log}
	if err := c.loadCAs(); err != nil {
		return nil, err
	}
	config.UserAgent = "muster/" + version.String()
	config.ContentType = runtime.ContentTypeProtobuf
	config.QPS = -1 // the API server's own flow control is the limit
	config.WarningHandler = rest.NoWarnings{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return observer{next, &c.servers} })

	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	var errs [4]error
	c.core, errs[0] = corev1.NewForConfigAndClient(config, client)
	c.discovery, errs[1] = discoveryv1.NewForConfigAndClient(config, client)
	c.certificates, errs[2] = certificatesv1.NewForConfigAndClient(config, client)
	if errors.Join(errs[:]...) == nil {
		c.view, errs[3] = newView(c)
	}
	if u, err := url.Parse(config.Host); err == nil {
		c.servers.add(u.Hostname())
	}
	return c, errors.Join(errs[:]...)
}

func (c *Cluster) loadCAs() (err error) {
	switch tls := c.config.TLSClientConfig; {
	case tls.Insecure || !rest.IsConfigTransportTLS(*c.config):
		return errors.New("it does not verify the API server: give it an https server and a certificate-authority")
	case len(tls.CAData) > 0:
		c.caFile = string(tls.CAData)
		c.cas, err = pki.ParseCerts(c.caFile)
	case tls.CAFile != "":
		if c.cas, err = pki.ReadCerts(tls.CAFile); err == nil {
			c.caFile, err = pki.ReadVerbatim(tls.CAFile)
		}
	}
	if err != nil {
		return fmt.Errorf("its certificate-authority: %w", err)
	}
	return nil
}

// Config returns that of the connection.
func (c *Cluster) Config() *rest.Config { return rest.CopyConfig(c.config) }

// URL returns the API server's URL in the kubeconfig.
func (c *Cluster) URL() string { return c.config.Host }

// CAs returns the certificate authorities in the kubeconfig.
func (c *Cluster) CAs() []*x509.Certificate { return c.cas }

// CAFile returns their PEM, byte for byte.
func (c *Cluster) CAFile() string { return c.caFile }

// Start follows the cluster until ctx ends; wait returns once that has stopped.
// The server's ID marks its signing requests. If signs is false it makes none,
// and needs no right to them.
func (c *Cluster) Start(ctx context.Context, server string, signs bool) (wait func()) {
	var running sync.WaitGroup
	c.requests.server, c.requests.slots = server, make(chan struct{}, maxOpenRequests)
	c.view.start(ctx)
	running.Go(func() { c.probeAPIServers(ctx) })
	if signs {
		running.Go(func() { c.sweepRequests(ctx) })
	}
	return running.Wait
}

// pause waits for d, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func unavailable(what string, err error) error {
	return api.Errorf(api.CodeUnavailable, "the muster server cannot %s: %v", what, err).
		WithHint("check that the API server runs, and that the server's --kubeconfig has the rights that it needs")
}
