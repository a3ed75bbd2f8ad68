package kube

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// The files that an API server needs.
const (
	AuthorizationFile = "authorization.yaml"
	EgressFile        = "egress.yaml"
	WebhookKubeconfig = "webhook.kubeconfig"
)

// The API server caches each answer for its TTL, which is therefore how long
// a revocation can take to bite.
const authorizationConfig = `# Written by muster kube setup, for kube-apiserver's --authorization-config.
apiVersion: apiserver.config.k8s.io/v1beta1
kind: AuthorizationConfiguration
authorizers:
- type: Webhook
  name: muster
  webhook:
    timeout: 1s
    authorizedTTL: 500ms
    unauthorizedTTL: 500ms
    failurePolicy: %s
    subjectAccessReviewVersion: v1
    matchConditionSubjectAccessReviewVersion: v1
    connectionInfo:
      type: KubeConfigFile
      kubeConfigFile: %q
    matchConditions:
    - expression: >-
        request.user.startsWith('` + api.NodeUserPrefix + `') || request.user == '` + api.KubeProxyUser + `' ||
        '` + api.GroupMembers + `' in request.groups
- type: Node
  name: node
- type: RBAC
  name: rbac
`

// Setup is a directory, by its absolute path, of the files that have an API
// server ask muster's webhook.
type Setup string

// Path returns that of one of the files.
func (s Setup) Path(file string) string { return filepath.Join(string(s), file) }

// Key returns the key with which the API server asks, or nil if none is set up.
func (s Setup) Key() crypto.Signer {
	if user := s.user(); user != nil {
		if key, err := pki.ParseKey(string(user.ClientKeyData)); err == nil {
			return key
		}
	}
	return nil
}

func (s Setup) user() *clientcmdapi.AuthInfo {
	if config, err := clientcmd.LoadFromFile(s.Path(WebhookKubeconfig)); err == nil {
		return config.AuthInfos[kubeconfig.Name]
	}
	return nil
}

// Write writes the files. With failClosed, members are refused while muster does not answer.
func (s Setup) Write(webhook api.WebhookResponse, key crypto.Signer, failClosed bool) (changed bool, err error) {
	keyPEM, keyErr := pki.EncodeKey(key)
	cert, err := s.certificate(key)
	if err := errors.Join(keyErr, err); err != nil {
		return false, err
	}
	encoded, err := kubeconfig.Config{
		Server: "https://" + webhook.Address + WebhookPath, ServerName: webhook.ServerName, CAs: webhook.CABundle, Cert: pki.EncodeCerts(cert), Key: keyPEM,
	}.Encode()
	if err != nil {
		return false, err
	}
	if changed, err = atomicfile.Update(s.Path(WebhookKubeconfig), encoded); err != nil {
		return false, err
	}
	policy := "NoOpinion"
	if failClosed {
		policy = "Deny"
	}
	also, err := atomicfile.Update(s.Path(AuthorizationFile), fmt.Appendf(nil, authorizationConfig, policy, s.Path(WebhookKubeconfig)))
	return changed || also, err
}

func (s Setup) certificate(key crypto.Signer) (*x509.Certificate, error) {
	if user := s.user(); user != nil {
		if certs, err := pki.ParseCerts(string(user.ClientCertificateData)); err == nil && pki.SameKey(certs[0].PublicKey, key.Public()) {
			return certs[0], nil
		}
	}
	return pki.Wrap(key.Public())
}

const egressConfig = `# Written by muster kube setup, for kube-apiserver's --egress-selector-config-file.
apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection:
    proxyProtocol: HTTPConnect
    transport:
      uds:
        udsName: %q
`

// WriteEgress writes the file with which the API server calls nodes through the socket.
func (s Setup) WriteEgress(socket string) (changed bool, err error) {
	return atomicfile.Update(s.Path(EgressFile), fmt.Appendf(nil, egressConfig, socket))
}

// Flags returns the API server's, for a server with a webhook, an egress socket or both.
func (s Setup) Flags(webhook bool, socket string) (flags []string) {
	if webhook {
		flags = append(flags, "--authorization-config="+s.Path(AuthorizationFile))
	}
	if socket != "" {
		// The socket finds a node by its name.
		flags = append(flags, "--egress-selector-config-file="+s.Path(EgressFile), "--kubelet-preferred-address-types=Hostname,InternalIP,ExternalIP")
	}
	return flags
}

// ClusterConfiguration returns the flags and their mounts as what to add to
// kubeadm's, so that an upgrade keeps them. Given --authorization-config,
// kubeadm leaves out --authorization-mode.
func (s Setup) ClusterConfiguration(flags []string, socket string) string {
	const mount = "  - {name: %s, hostPath: %q, mountPath: %[2]q, readOnly: true, pathType: DirectoryOrCreate}\n"
	config := "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\napiServer:\n  extraArgs:\n"
	for _, flag := range flags {
		name, value, _ := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		config += fmt.Sprintf("  - {name: %s, value: %q}\n", name, value)
	}
	config += "  extraVolumes:\n" + fmt.Sprintf(mount, "muster", string(s))
	// Its directory, since the socket is made anew at each start.
	if dir := filepath.Dir(socket); socket != "" && dir != string(s) {
		config += fmt.Sprintf(mount, "muster-egress", dir)
	}
	return config
}
