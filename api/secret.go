package api

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
)

// The limits on the secrets of one member or grant.
const (
	MaxSecretBytes = 256 << 10
	MaxSecrets     = 64
)

// ServiceVault is the server's Vault, which a member with a [VaultLogin] may reach.
const ServiceVault = "vault"

// SecretsSpec is a grant's part in its members' secrets.
type SecretsSpec struct {
	// Generate has the keys for which a member that has no value gets a random one.
	Generate []string `json:"generate,omitempty"`
	// VaultLogin has each member read its secrets from Vault itself.
	VaultLogin bool `json:"vaultLogin,omitempty"`
}

// Secrets are values by their keys.
type Secrets map[string][]byte

// Keys returns the keys, in order.
func (s Secrets) Keys() []string { return slices.Sorted(maps.Keys(s)) }

// Digest identifies the keys and their values. It is "" if there are none.
func (s Secrets) Digest() string {
	if len(s) == 0 {
		return ""
	}
	digest := sha256.New()
	for _, key := range s.Keys() {
		fmt.Fprintf(digest, "%x %s\n", sha256.Sum256(s[key]), key)
	}
	return hex.EncodeToString(digest.Sum(nil))
}

// Delivery is what a sync says of a member's secrets. With none of its fields
// set, the member has none.
type Delivery struct {
	Values Secrets `json:"values,omitempty"`
	// Unchanged is set if they are those whose digest was in the request.
	Unchanged bool `json:"unchanged,omitempty"`
	// Delayed says why they cannot be had now.
	Delayed string `json:"delayed,omitempty"`
	// Vault is set if the member is to read them itself.
	Vault *VaultLogin `json:"vault,omitempty"`
}

// VaultLogin says how a member reads its secrets, over [ServiceVault].
type VaultLogin struct {
	URL string `json:"url"`
	// CABundle is PEM that replaces the system's roots.
	CABundle  string `json:"caBundle,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// Audience is the bound one, which the member asks its issuer for.
	Audience  string `json:"audience"`
	AuthMount string `json:"authMount"`
	Role      string `json:"role"`
	// Paths are those of KV version 2. A later one's value wins.
	Paths []string `json:"paths"`
}

// VaultStatus says where a member's secrets are in Vault.
type VaultStatus struct {
	Path string `json:"path"`
	// Login is set if the member's grant has vaultLogin.
	Login *LoginStatus `json:"login,omitempty"`
}

// LoginStatus says whether Vault has all that a member needs to log in.
type LoginStatus struct {
	Usable bool   `json:"usable"`
	Reason string `json:"reason,omitempty"`
}

// SecretRequest is about the secrets of either Member or Grant.
type SecretRequest struct {
	Member string `json:"member,omitempty"`
	Grant  string `json:"grant,omitempty"`
	Key    string `json:"key,omitempty"`
	Value  []byte `json:"value,omitempty"`
}

// Secret is one secret. Only the answer to a get has its value.
type Secret struct {
	Key   string `json:"key"`
	Size  int    `json:"size"`
	Value []byte `json:"value,omitempty"`
}
