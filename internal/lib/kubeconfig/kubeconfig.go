// Package kubeconfig writes and reads the kubeconfigs that muster makes.
package kubeconfig

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Name is that of the one context, cluster and user.
const Name = "muster"

// Config is a kubeconfig of a single context, with a token, PEM, or the file of a
// certificate and its key.
type Config struct {
	Server, ServerName, CAs, Namespace string
	Token, Cert, Key, File             string
}

// Encode returns the kubeconfig as YAML.
func (k Config) Encode() ([]byte, error) {
	return clientcmd.Write(clientcmdapi.Config{
		CurrentContext: Name,
		Contexts:       map[string]*clientcmdapi.Context{Name: {Cluster: Name, AuthInfo: Name, Namespace: k.Namespace}},
		Clusters:       map[string]*clientcmdapi.Cluster{Name: {Server: k.Server, TLSServerName: k.ServerName, CertificateAuthorityData: []byte(k.CAs)}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{Name: {
			Token: k.Token, ClientCertificateData: []byte(k.Cert), ClientKeyData: []byte(k.Key), ClientCertificate: k.File, ClientKey: k.File,
		}},
	})
}

// Parse returns the address, trust and client certificate of a self-contained
// kubeconfig. It takes nothing else, so none can have it read a file or run a program.
func Parse(content []byte) (*rest.Config, error) {
	file, err := clientcmd.Load(content)
	if err != nil {
		return nil, err
	}
	cluster, user := file.Clusters[Name], file.AuthInfos[Name]
	if cluster == nil || user == nil || !strings.HasPrefix(cluster.Server, "https://") {
		return nil, errors.New("the kubeconfig is not muster's, or names no API server")
	}
	config := &rest.Config{Host: cluster.Server, Proxy: http.ProxyFromEnvironment, TLSClientConfig: rest.TLSClientConfig{
		ServerName: cluster.TLSServerName, CAData: cluster.CertificateAuthorityData, CertData: user.ClientCertificateData, KeyData: user.ClientKeyData,
	}}
	if config.ServerName != "" { // the address is an agent's, in this cluster
		config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	}
	return config, nil
}

// Address returns the HOST:PORT of an API server's URL.
func Address(server string) string {
	u, err := url.Parse(server)
	if err != nil {
		return ""
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443"))
}
