package api

import (
	"bytes"
	"encoding/json"
	"strings"
)

// NodeSpec is what a grant sets on its members' Nodes.
type NodeSpec struct {
	// Labels has a CEL expression for each label's value.
	Labels map[string]string `json:"labels,omitempty"`
	Taints []Taint           `json:"taints,omitempty"`
	// ProviderID is a CEL expression.
	ProviderID string `json:"providerID,omitempty"`
}

// NodeSettings is a [NodeSpec] worked out for one member.
type NodeSettings struct {
	Labels     map[string]string `json:"labels,omitempty"`
	Taints     []Taint           `json:"taints,omitempty"`
	ProviderID string            `json:"providerID,omitempty"`
}

// Empty reports whether nothing is set.
func (s NodeSettings) Empty() bool {
	return len(s.Labels) == 0 && len(s.Taints) == 0 && s.ProviderID == ""
}

// Taint is a Node's. It may also be written as kubectl takes it: "KEY=VALUE:EFFECT".
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// UnmarshalText reads the short form.
func (t *Taint) UnmarshalText(text []byte) error {
	pair, effect, _ := strings.Cut(strings.TrimSpace(string(text)), ":")
	key, value, _ := strings.Cut(pair, "=")
	*t = Taint{Key: key, Value: value, Effect: effect}
	return nil
}

// UnmarshalJSON implements [json.Unmarshaler].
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
