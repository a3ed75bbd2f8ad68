package output

import (
	"bytes"
	"errors"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/manifest"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// defaultKubeletConfig is used if the cluster publishes no KubeletConfiguration. It states the kubelet's own defaults
// for authentication and authorization.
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

// maxBaseBytes limits the size of the file at [Machine.Base].
const maxBaseBytes = 1 << 20

// kubeletConfig returns the configuration of a kubelet that uses muster's certificates.
func (m Machine) kubeletConfig(content Content) (string, error) {
	node := content.Node
	if m.Base != "" {
		base, err := textfile.ReadFile(m.Base, maxBaseBytes)
		if err != nil {
			return "", err
		}
		// Falling back to the default would remove the node's static pods and its runtime settings.
		if strings.TrimSpace(base) == "" {
			return "", errors.New("it is empty")
		}
		node.KubeletConfig = base
	}

	return editKubeletConfig(node, m.abs(trustPath(api.KeysetKubernetes)), func(root *yaml.Node) {
		// With either of these settings, the kubelet would replace muster's certificates with its own.
		*field(root, "rotateCertificates") = boolean(false)
		*field(root, "serverTLSBootstrap") = boolean(false)

		if content.hasProfile(api.ProfileKubeletServer) {
			credential := m.abs(credentialPath(api.ProfileKubeletServer))
			field(root, "tlsCertFile").SetString(credential)
			field(root, "tlsPrivateKeyFile").SetString(credential)
		}
	})
}

// OwnKubeletConfig returns the configuration of a kubelet that renews its own certificate. It is for a node that leaves
// muster.
func OwnKubeletConfig(node api.Node, caFile string) (string, error) {
	return editKubeletConfig(node, caFile, func(root *yaml.Node) {
		*field(root, "rotateCertificates") = boolean(true)
	})
}

// editKubeletConfig applies the node's settings and the edit to the node's KubeletConfiguration. It edits the YAML as a
// tree, so that the settings of any version of the kubelet pass through unchanged.
func editKubeletConfig(node api.Node, caFile string, edit func(root *yaml.Node)) (string, error) {
	root, err := parseKubeletConfig(node.KubeletConfig)
	if err != nil {
		return "", err
	}

	x509 := field(field(root, "authentication"), "x509")
	field(x509, "clientCAFile").SetString(caFile)
	edit(root)

	// The kubelet uses these two settings only if it creates its Node itself.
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

// parseKubeletConfig returns the top-level mapping of the source, or the default mapping if the source is blank.
func parseKubeletConfig(source string) (*yaml.Node, error) {
	if strings.TrimSpace(source) == "" {
		source = defaultKubeletConfig
	}

	documents, err := manifest.Parse("its text", source)
	if err != nil {
		return nil, err
	}
	if len(documents) == 0 || documents[0].Node().Kind != yaml.MappingNode {
		return nil, errors.New("it is not a KubeletConfiguration")
	}

	// A source in JSON is written back as block YAML, because JSON cannot start with the banner's comment.
	root := documents[0].Node()
	root.Style = 0
	return root, nil
}

// field returns the value of a key in a mapping, and adds the key if it is missing. A parent that is not a mapping is
// replaced with an empty mapping first.
func field(parent *yaml.Node, key string) *yaml.Node {
	if parent.Kind != yaml.MappingNode {
		*parent = yaml.Node{Kind: yaml.MappingNode}
	}

	// The content of a mapping alternates between keys and values.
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
