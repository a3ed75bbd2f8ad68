package vault

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// version is one version of a path of KV version 2.
type version struct {
	Data     map[string]json.RawMessage `json:"data"`
	Metadata struct {
		Version int `json:"version"`
	} `json:"metadata"`
}

// binary is how a value that is not UTF-8 stands in Vault, which holds JSON.
type binary struct {
	Base64 []byte `json:"base64"`
}

// secrets passes over what someone wrote to Vault that no secret may be.
func (v version) secrets() api.Secrets {
	all := api.Secrets{}
	for key, raw := range v.Data {
		value, text, wrapped := []byte(raw), "", binary{}
		if json.Unmarshal(raw, &text) == nil {
			value = []byte(text)
		} else if json.Unmarshal(raw, &wrapped) == nil && wrapped.Base64 != nil {
			value = wrapped.Base64
		}
		if names.CheckSecretKey(key) == nil && len(value) <= api.MaxSecretBytes {
			all[key] = value
		}
	}
	return all
}

func encodeValue(value []byte) json.RawMessage {
	raw, _ := json.Marshal(string(value))
	if !utf8.Valid(value) {
		raw, _ = json.Marshal(binary{value})
	}
	return raw
}

// Read implements [secret.Remote].
func (v *Vault) Read(ctx context.Context, o secret.Owner) (api.Secrets, error) {
	current, err := read[version](ctx, v.client, v.dataPath(o))
	if err != nil || current.Metadata.Version == 0 {
		return nil, err
	}
	return current.secrets(), nil
}

// Update implements [secret.Remote], by compare-and-set.
func (v *Vault) Update(ctx context.Context, o secret.Owner, edit func(api.Secrets) error) error {
	if err := v.Check(ctx); err != nil {
		return err
	}
	for {
		current, err := read[version](ctx, v.client, v.dataPath(o))
		if err != nil {
			return err
		}
		before := current.secrets()
		after := maps.Clone(before)
		if err := edit(after); err != nil || maps.EqualFunc(before, after, bytes.Equal) {
			return err
		}
		var next struct {
			Data    map[string]json.RawMessage `json:"data"`
			Options struct {
				CAS int `json:"cas"`
			} `json:"options"`
		}
		next.Data, next.Options.CAS = map[string]json.RawMessage{}, current.Metadata.Version
		for key, raw := range current.Data {
			if _, known := before[key]; !known {
				next.Data[key] = raw
			}
		}
		for key, value := range after {
			next.Data[key] = encodeValue(value)
		}
		// Vault has no code for a lost race.
		if _, err = write(ctx, v.client, v.dataPath(o), next); !hasStatus(err, http.StatusBadRequest) || !strings.Contains(err.Error(), "check-and-set") {
			return err
		}
	}
}
