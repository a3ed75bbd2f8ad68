package kube

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/kubeclient"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/lib/version"
)

// Connection holds what a kubeconfig says about a cluster, and a client for that cluster.
type Connection struct {
	config *rest.Config
	client *kubeclient.Client
	cas    []*x509.Certificate
	caPEM  string
	// proxyURL is the proxy-url in the kubeconfig.
	proxyURL string
	// apiServerHosts learns from every response that the client receives.
	apiServerHosts *apiServerHosts

	// path is the path of the kubeconfig.
	path       string
	credential api.ClusterCredential
	// token and recoveryPath are set only for [api.CredentialRenewedToken].
	token        *currentToken
	recoveryPath string
}

func loadConnection(path string) (*Connection, error) {
	loaded, err := kubeconfig.Load(path)
	if err != nil {
		return nil, err
	}
	config := loaded.Config
	if config.Insecure || !rest.IsConfigTransportTLS(*config) {
		return nil, errors.New("it does not verify the API server: give it an https server and a certificate-authority")
	}
	cas, caPEM, err := readCAs(config.TLSClientConfig)
	if err != nil {
		return nil, fmt.Errorf("its certificate-authority: %w", err)
	}

	hosts := new(apiServerHosts)
	if serverURL, err := url.Parse(config.Host); err == nil {
		hosts.add(serverURL.Hostname())
	}

	config.UserAgent = "muster/" + version.String()
	config.ContentType = runtime.ContentTypeProtobuf
	config.QPS = -1 // The client does not limit its rate, because the API server has its own flow control.
	config.WarningHandler = rest.NoWarnings{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return hostRecorder{next: next, hosts: hosts} })

	c := &Connection{
		config:         config,
		cas:            cas,
		caPEM:          caPEM,
		proxyURL:       loaded.ProxyURL,
		apiServerHosts: hosts,
		path:           path,
		credential:     credentialOf(loaded),
	}
	if c.credential == api.CredentialRenewedToken {
		c.token = newCurrentToken(config.BearerToken)
		c.recoveryPath = loaded.Renewal.RecoveryKubeconfig
		config.BearerToken = ""
		config.Wrap(c.token.wrap)
	}

	if c.client, err = kubeclient.New(config); err != nil {
		return nil, err
	}
	return c, nil
}

// ReadConfig returns the client configuration in a kubeconfig, which must verify the API server.
func ReadConfig(path string) (*rest.Config, error) {
	connection, err := loadConnection(path)
	if err != nil {
		return nil, err
	}
	return connection.Config(), nil
}

// readCAs returns the CAs that a kubeconfig contains or names, and their PEM. It returns none if the kubeconfig relies
// on the system's CAs.
func readCAs(config rest.TLSClientConfig) (cas []*x509.Certificate, caPEM string, err error) {
	if len(config.CAData) > 0 {
		caPEM = string(config.CAData)
		cas, err = pki.ParseCerts(caPEM)
		return cas, caPEM, err
	}
	if config.CAFile == "" {
		return nil, "", nil
	}

	cas, err = pki.ReadCerts(config.CAFile)
	if err != nil {
		return nil, "", err
	}
	caPEM, err = pki.ReadVerbatim(config.CAFile)
	return cas, caPEM, err
}

// Config returns a copy of the client's configuration.
func (c *Connection) Config() *rest.Config { return rest.CopyConfig(c.config) }

// URL returns the API server's URL from the kubeconfig.
func (c *Connection) URL() string { return c.config.Host }

// ServerName returns the tls-server-name in the kubeconfig, or "".
func (c *Connection) ServerName() string { return c.config.ServerName }

// Credential says which kind of credential the kubeconfig has.
func (c *Connection) Credential() api.ClusterCredential { return c.credential }

// HasProxy reports whether the kubeconfig has a proxy-url.
func (c *Connection) HasProxy() bool { return c.proxyURL != "" }

// CAs returns the certificate authorities from the kubeconfig.
func (c *Connection) CAs() []*x509.Certificate { return c.cas }

// CAFile returns the PEM of those certificate authorities, with every byte as the kubeconfig has it.
func (c *Connection) CAFile() string { return c.caPEM }
