package output

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/manifest"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const banner = "# Written by muster agent, which undoes changes to this file.\n"

// defaultKubeletConfig is for a cluster that publishes none. It spells out
// the kubelet's own defaults for who may call it.
const defaultKubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous:
    enabled: false
  webhook:
    enabled: true
authorization:
  mode: Webhook
`

const (
	kubeletConfigPath = "kubelet.yaml"
	maxBaseBytes      = 1 << 20
)

func isKubeletConfig(f state.File) bool { return f.Path == kubeletConfigPath }

func kubeconfigPath(profile string) string { return profile + ".kubeconfig" }

func (d Dir) renderConfigs(content Content) ([]file, error) {
	var files []file
	env := "NODE_NAME=" + content.Member + "\n"
	if content.has(api.ProfileKubelet) {
		config, err := d.kubeletConfig(content)
		if err != nil {
			return nil, fmt.Errorf("%s cannot be used: %w", cmp.Or(content.base, "the cluster's ConfigMap kube-system/kubelet-config"), err)
		}
		files = append(files, file{kubeletConfigPath, banner + config})
		env += "KUBECONFIG=" + quoteEnv(d.abs(kubeconfigPath(api.ProfileKubelet))) + "\n"
	}
	files = append(files, file{"node.env", env})
	for _, c := range content.Credentials {
		if c.Profile.Keyset == api.KeysetKubernetes && c.Profile.Has(api.UsageClient) {
			config, err := d.kubeconfig(c.Profile.Name, content.Node.APIServer)
			if err != nil {
				return nil, err
			}
			files = append(files, file{kubeconfigPath(c.Profile.Name), banner + config})
		}
	}
	return files, nil
}

// kubeconfig refers to the credential by path, so that clients follow renewals.
func (d Dir) kubeconfig(profile, apiServer string) (string, error) {
	const name = "muster"
	credential := d.abs(credentialPath(profile))
	config, err := kubeyaml.Marshal(clientcmd.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: name,
		Clusters:  []clientcmd.NamedCluster{{Name: name, Cluster: clientcmd.Cluster{Server: apiServer, CertificateAuthority: d.abs(trustPath(api.KeysetKubernetes))}}},
		AuthInfos: []clientcmd.NamedAuthInfo{{Name: profile, AuthInfo: clientcmd.AuthInfo{ClientCertificate: credential, ClientKey: credential}}},
		Contexts:  []clientcmd.NamedContext{{Name: name, Context: clientcmd.Context{Cluster: name, AuthInfo: profile}}},
	})
	return string(config), err
}

// kubeletConfig edits the YAML as a tree, so that settings of any version of
// the kubelet pass through untouched.
func (d Dir) kubeletConfig(content Content) (_ string, err error) {
	if content.base != "" {
		if content.Node.KubeletConfig, err = textfile.ReadFile(content.base, maxBaseBytes); err != nil {
			return "", err
		} else if strings.TrimSpace(content.Node.KubeletConfig) == "" {
			// The default would take the node's static pods and runtime away.
			return "", errors.New("it is empty")
		}
	}
	return editKubeletConfig(content.Node, d.abs(trustPath(api.KeysetKubernetes)), func(root *yaml.Node) {
		// With either on, the kubelet would replace muster's certificates with its own.
		*field(root, "rotateCertificates") = boolean(false)
		*field(root, "serverTLSBootstrap") = boolean(false)
		if content.has(api.ProfileKubeletServer) {
			field(root, "tlsCertFile").SetString(d.abs(credentialPath(api.ProfileKubeletServer)))
			field(root, "tlsPrivateKeyFile").SetString(d.abs(credentialPath(api.ProfileKubeletServer)))
		}
	})
}

// OwnKubeletConfig returns the configuration of a kubelet that renews its own
// certificate, for a node that leaves muster.
func OwnKubeletConfig(node api.Node, caFile string) (string, error) {
	return editKubeletConfig(node, caFile, func(root *yaml.Node) {
		*field(root, "rotateCertificates") = boolean(true)
	})
}

func editKubeletConfig(node api.Node, caFile string, edit func(root *yaml.Node)) (string, error) {
	source := node.KubeletConfig
	if strings.TrimSpace(source) == "" {
		source = defaultKubeletConfig
	}
	documents, err := manifest.Parse("its text", source)
	if err != nil {
		return "", err
	}
	if len(documents) == 0 || documents[0].Node().Kind != yaml.MappingNode {
		return "", errors.New("it is not a KubeletConfiguration")
	}
	root := documents[0].Node()
	root.Style = 0 // JSON becomes YAML, which may have the banner
	field(field(field(root, "authentication"), "x509"), "clientCAFile").SetString(caFile)
	edit(root)

	// These count when the kubelet makes its Node itself.
	if node.ProviderID != "" {
		field(root, "providerID").SetString(node.ProviderID)
	}
	if len(node.Taints) > 0 {
		if err := field(root, "registerWithTaints").Encode(node.Taints); err != nil {
			return "", err
		}
	}

	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err = errors.Join(encoder.Encode(root), encoder.Close())
	return out.String(), err
}

// field returns the value of a key, which it adds if need be. It makes a
// mapping of a parent that is none.
func field(parent *yaml.Node, key string) *yaml.Node {
	if parent.Kind != yaml.MappingNode {
		*parent = yaml.Node{Kind: yaml.MappingNode}
	}
	for i := 0; i+1 < len(parent.Content); i += 2 {
		if parent.Content[i].Value == key {
			return parent.Content[i+1]
		}
	}
	value := new(yaml.Node)
	parent.Content = append(parent.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, value)
	return value
}

func boolean(b bool) yaml.Node {
	return yaml.Node{Kind: yaml.ScalarNode, Tag: "!!bool", Value: strconv.FormatBool(b)}
}

var (
	plainEnv  = regexp.MustCompile(`^[A-Za-z0-9_./+-]*$`)
	envEscape = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
)

// quoteEnv writes a value that a shell and systemd's EnvironmentFile read alike.
func quoteEnv(value string) string {
	if plainEnv.MatchString(value) {
		return value
	}
	return `"` + envEscape.Replace(value) + `"`
}
