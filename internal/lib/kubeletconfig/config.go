// Package kubeletconfig edits the kubelet's configuration file, a KubeletConfiguration.
//
// A [Config] keeps the file as a YAML tree, so the settings of any version of the kubelet pass through unchanged, with
// their order and their comments. A patch is a Config too. [CheckPatch] compares a patch with the kubelet's own Go
// types, because a kubelet ignores a misspelt field with only a line in its log.
package kubeletconfig

import (
	"bytes"
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/manifest"
)

// MaxBytes limits the size of a configuration file.
const MaxBytes = 1 << 20

// defaultConfig is used if the cluster publishes no KubeletConfiguration. It states the kubelet's own defaults for
// authentication and authorization.
const defaultConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous:
    enabled: false
  webhook:
    enabled: true
authorization:
  mode: Webhook
`

// pathFields are the fields that the kubelet resolves against the directory of its configuration file.
var pathFields = []string{
	"staticPodPath", "podLogsDir", "resolvConf", "volumePluginDir",
	"tlsCertFile", "tlsPrivateKeyFile", "authentication.x509.clientCAFile",
}

// Config is a KubeletConfiguration, or a patch for one. Its methods name a field by its keys, separated by dots.
type Config struct {
	root *yaml.Node
}

// Parse reads a configuration in YAML or JSON. Blank text gives the default configuration.
func Parse(text string) (*Config, error) {
	if strings.TrimSpace(text) == "" {
		text = defaultConfig
	}

	documents, err := manifest.Parse("its text", text)
	if err != nil {
		return nil, err
	}
	if len(documents) == 0 || documents[0].Node().Kind != yaml.MappingNode {
		return nil, errors.New("it is not a KubeletConfiguration")
	}

	// JSON is written back as block YAML, so that the file can start with a comment.
	root := documents[0].Node()
	root.Style = 0
	return &Config{root: root}, nil
}

// Encode returns the configuration as YAML.
func (c *Config) Encode() (string, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(c.root), encoder.Close())
	return out.String(), err
}

// Has reports whether a field has a value other than null.
func (c *Config) Has(field string) bool { return c.find(field) != nil }

// Text returns the value of a field that is a string, a number or a boolean. It returns "" if the field is not set.
func (c *Config) Text(field string) string {
	if node := c.find(field); node != nil {
		return node.Value
	}
	return ""
}

// SetString sets a field to a string.
func (c *Config) SetString(field, value string) { c.findOrAdd(field).SetString(value) }

// SetBool sets a field to true or false.
func (c *Config) SetBool(field string, value bool) {
	*c.findOrAdd(field) = yaml.Node{Kind: yaml.ScalarNode, Tag: "!!bool", Value: strconv.FormatBool(value)}
}

// Taints returns the taints with which the kubelet registers its Node. It returns nil if the field is not set.
func (c *Config) Taints() []api.Taint {
	node := c.find("registerWithTaints")
	if node == nil {
		return nil
	}

	taints := []api.Taint{}
	_ = node.Decode(&taints) // The kubelet itself reports a malformed list.
	return taints
}

// AddTaints adds to the taints with which the kubelet registers its Node.
func (c *Config) AddTaints(taints []api.Taint) error {
	if len(taints) == 0 {
		return nil
	}
	all := api.MergeTaints(c.Taints(), taints)
	return c.findOrAdd("registerWithTaints").Encode(all)
}

// ResolvePaths makes each relative path absolute, as if the configuration were a file in dir.
func (c *Config) ResolvePaths(dir string) {
	for _, field := range pathFields {
		if path := c.Text(field); path != "" && !filepath.IsAbs(path) {
			c.SetString(field, filepath.Join(dir, path))
		}
	}
}

// Merge applies a patch by the rules of RFC 7386: mappings are merged, null removes a field, and any other value,
// including a list, replaces the field.
func (c *Config) Merge(patch *Config) { merge(c.root, patch.root) }

func merge(target, patch *yaml.Node) {
	for pair := range slices.Chunk(patch.Content, 2) {
		key, value := pair[0].Value, pair[1]
		switch {
		case isNull(value):
			if i := indexOf(target, key); i >= 0 {
				target.Content = slices.Delete(target.Content, i, i+2)
			}
		case value.Kind == yaml.MappingNode:
			merge(asMapping(child(target, key)), value)
		default:
			*child(target, key) = *value
		}
	}
}

// find returns the value of a field, or nil if the field is missing or null.
func (c *Config) find(field string) *yaml.Node {
	node := c.root
	for key := range strings.SplitSeq(field, ".") {
		i := indexOf(node, key)
		if i < 0 || isNull(node.Content[i+1]) {
			return nil
		}
		node = node.Content[i+1]
	}
	return node
}

// findOrAdd returns the value of a field, and adds the field and its parents if they are missing.
func (c *Config) findOrAdd(field string) *yaml.Node {
	node := c.root
	for key := range strings.SplitSeq(field, ".") {
		node = child(asMapping(node), key)
	}
	return node
}

// asMapping replaces a node that is not a mapping with an empty mapping.
func asMapping(node *yaml.Node) *yaml.Node {
	if node.Kind != yaml.MappingNode {
		*node = yaml.Node{Kind: yaml.MappingNode}
	}
	return node
}

// child returns the value of a key in a mapping, and adds the key if it is missing.
func child(mapping *yaml.Node, key string) *yaml.Node {
	if i := indexOf(mapping, key); i >= 0 {
		return mapping.Content[i+1]
	}

	value := new(yaml.Node)
	mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: key}, value)
	return value
}

// indexOf returns the position of a key in a mapping's content, which alternates between keys and values, or -1.
func indexOf(mapping *yaml.Node, key string) int {
	if mapping.Kind != yaml.MappingNode {
		return -1
	}
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return i
		}
	}
	return -1
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }
