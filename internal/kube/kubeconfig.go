package kube

import (
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const contextName = "muster"

// Kubeconfig is one of a single context, with a token, PEM, or the file of a
// certificate and its key.
type Kubeconfig struct {
	Server, ServerName, CAs string
	Token, Cert, Key, File  string
}

// Encode returns the kubeconfig as YAML.
func (k Kubeconfig) Encode() ([]byte, error) {
	return clientcmd.Write(clientcmdapi.Config{
		CurrentContext: contextName,
		Contexts:       map[string]*clientcmdapi.Context{contextName: {Cluster: contextName, AuthInfo: contextName}},
		Clusters:       map[string]*clientcmdapi.Cluster{contextName: {Server: k.Server, TLSServerName: k.ServerName, CertificateAuthorityData: []byte(k.CAs)}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{contextName: {
			Token: k.Token, ClientCertificateData: []byte(k.Cert), ClientKeyData: []byte(k.Key), ClientCertificate: k.File, ClientKey: k.File,
		}},
	})
}
