package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// NodeSpec says what the server sets on the Node of each member.
type NodeSpec struct {
	// Labels maps each label's key to a CEL expression that gives the label's value.
	Labels map[string]string `json:"labels,omitempty"`
	Taints []Taint           `json:"taints,omitempty"`
	// ProviderID is a CEL expression that gives the Node's provider ID.
	ProviderID string `json:"providerID,omitempty"`
}

// NodeSettings is the result of evaluating a [NodeSpec] for one member.
type NodeSettings struct {
	Labels     map[string]string `json:"labels,omitempty"`
	Taints     []Taint           `json:"taints,omitempty"`
	ProviderID string            `json:"providerID,omitempty"`
}

// Empty reports whether nothing is set.
func (s NodeSettings) Empty() bool {
	return len(s.Labels) == 0 && len(s.Taints) == 0 && s.ProviderID == ""
}

// With returns the settings together with the overrides, which take precedence.
func (s NodeSettings) With(overrides NodeSettings) NodeSettings {
	merged := NodeSettings{
		Labels:     maps.Clone(s.Labels),
		Taints:     MergeTaints(s.Taints, overrides.Taints),
		ProviderID: cmp.Or(overrides.ProviderID, s.ProviderID),
	}
	if merged.Labels == nil {
		merged.Labels = maps.Clone(overrides.Labels)
	}
	maps.Copy(merged.Labels, overrides.Labels)
	return merged
}

// Registration is what a machine's own settings tell its kubelet to put on a new Node. A kubelet does that only if it
// creates the Node itself, so the server does the same when it creates the Node first.
type Registration struct {
	// Labels come from --node-labels.
	Labels map[string]string `json:"labels,omitempty"`
	// Taints is nil if the machine leaves registerWithTaints to the cluster's KubeletConfiguration.
	Taints     []Taint `json:"taints,omitzero"`
	ProviderID string  `json:"providerID,omitempty"`
	// ExternalCloudProvider is set for --cloud-provider=external. A cloud controller then initializes the Node.
	ExternalCloudProvider bool `json:"externalCloudProvider,omitempty"`
}

// Taint is a taint of a Node. It may also be written as a string, in kubectl's form "KEY=VALUE:EFFECT".
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// MergeTaints returns the taints of both lists. A taint in overrides replaces one that has the same key and effect.
func MergeTaints(base, overrides []Taint) []Taint {
	merged := slices.Clone(base)
	for _, taint := range overrides {
		merged = slices.DeleteFunc(merged, func(t Taint) bool { return t.Key == taint.Key && t.Effect == taint.Effect })
		merged = append(merged, taint)
	}
	return merged
}

// UnmarshalText reads the form "KEY=VALUE:EFFECT". It does not check the parts.
func (t *Taint) UnmarshalText(text []byte) error {
	pair, effect, _ := strings.Cut(strings.TrimSpace(string(text)), ":")
	key, value, _ := strings.Cut(pair, "=")
	*t = Taint{Key: key, Value: value, Effect: effect}
	return nil
}

// UnmarshalJSON implements [json.Unmarshaler]. It accepts an object or a string.
func (t *Taint) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		var short string
		if err := json.Unmarshal(data, &short); err != nil {
			return err
		}
		return t.UnmarshalText([]byte(short))
	}
	type fields Taint
	return json.Unmarshal(data, (*fields)(t))
}
