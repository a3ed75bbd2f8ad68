// Package kubeconfig reads and writes kubeconfigs.
//
// [Load] and [Loader] read a user's kubeconfig as kubectl does, but with a limit on the size of each file.
//
// A kubeconfig that muster generates has one context, one cluster and one user, all called [Name]. [Parse] is much
// narrower than [Load], because it reads kubeconfigs from Secrets that other people may be able to write.
package kubeconfig

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/muster-k8s/muster/internal/lib/proxyenv"
)

// Name is the name of the context, the cluster and the user in a generated kubeconfig.
const Name = "muster"

// directExtension marks a cluster whose tls-server-name does not mean that its URL is an agent's. Earlier versions of
// muster wrote a tls-server-name only for an agent's URL, so the absence of the mark must keep that meaning.
const directExtension = "muster/direct"

// Config describes a kubeconfig with a single context. For the user's credentials, set Token, or Cert and Key, or File.
type Config struct {
	// Server is the URL of the API server.
	Server string
	// ServerName is the name to expect in the API server's certificate, if that differs from the host in Server.
	ServerName string
	// ViaAgent is set if Server is the address of an agent that forwards to the API server. It needs a ServerName.
	ViaAgent bool
	// ProxyURL is the proxy through which to reach the API server.
	ProxyURL string
	// CAs has the PEM certificates that verify the API server.
	CAs string
	// Namespace is the context's default namespace.
	Namespace string

	// Token is a bearer token.
	Token string
	// Renewal, if set, lets the muster server replace Token in the file.
	Renewal *Renewal
	// Cert and Key are a client certificate and its private key, as PEM.
	Cert, Key string
	// File is the path of a file that holds both a client certificate and its private key.
	File string
}

// Encode returns the kubeconfig as YAML.
func (k Config) Encode() ([]byte, error) {
	cluster := &clientcmdapi.Cluster{
		Server:                   k.Server,
		TLSServerName:            k.ServerName,
		ProxyURL:                 k.ProxyURL,
		CertificateAuthorityData: []byte(k.CAs),
	}
	if k.ServerName != "" && !k.ViaAgent {
		cluster.Extensions = map[string]runtime.Object{directExtension: &runtime.Unknown{Raw: []byte("{}")}}
	}
	user := &clientcmdapi.AuthInfo{
		Token:                 k.Token,
		ClientCertificateData: []byte(k.Cert),
		ClientKeyData:         []byte(k.Key),
		ClientCertificate:     k.File,
		ClientKey:             k.File,
	}
	if k.Renewal != nil {
		var err error
		if user.Extensions, err = k.Renewal.extensions(); err != nil {
			return nil, err
		}
	}
	return clientcmd.Write(clientcmdapi.Config{
		CurrentContext: Name,
		Contexts:       map[string]*clientcmdapi.Context{Name: {Cluster: Name, AuthInfo: Name, Namespace: k.Namespace}},
		Clusters:       map[string]*clientcmdapi.Cluster{Name: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{Name: user},
	})
}

// Parse returns the address, the CAs and the client certificate of a self-contained kubeconfig. It ignores every other
// field, so a hostile kubeconfig cannot make the caller read a file or run a program.
func Parse(content []byte) (*rest.Config, error) {
	file, err := clientcmd.Load(content)
	if err != nil {
		return nil, err
	}
	cluster, user := file.Clusters[Name], file.AuthInfos[Name]
	if cluster == nil || user == nil || !strings.HasPrefix(cluster.Server, "https://") {
		return nil, errors.New("the kubeconfig was not written by muster, or has no https URL of an API server")
	}

	config := &rest.Config{
		Host:  cluster.Server,
		Proxy: proxyenv.ForRequest,
		TLSClientConfig: rest.TLSClientConfig{
			ServerName: cluster.TLSServerName,
			CAData:     cluster.CertificateAuthorityData,
			CertData:   user.ClientCertificateData,
			KeyData:    user.ClientKeyData,
		},
	}
	if isViaAgent(cluster) {
		// The address belongs to an agent in this cluster, which forwards to the API server. It needs no proxy.
		config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	}
	return config, nil
}

// IsViaAgent returns the [Config.ViaAgent] with which a kubeconfig was written.
func IsViaAgent(content []byte) bool {
	file, err := clientcmd.Load(content)
	return err == nil && file.Clusters[Name] != nil && isViaAgent(file.Clusters[Name])
}

func isViaAgent(cluster *clientcmdapi.Cluster) bool {
	_, isDirect := cluster.Extensions[directExtension]
	return cluster.TLSServerName != "" && !isDirect
}

// Address returns the HOST:PORT in an API server's URL, or "" if the URL is malformed.
func Address(server string) string {
	u, err := url.Parse(server)
	if err != nil {
		return ""
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443"))
}
