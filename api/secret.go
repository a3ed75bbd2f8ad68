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
	// MaxSecretBytes is the size of the largest value.
	MaxSecretBytes = 256 << 10
	// MaxSecrets is the largest number of secrets.
	MaxSecrets = 64
)

// ServiceVault is the service through which a member with a [VaultLogin] reaches the server's Vault.
const ServiceVault = "vault"

// SecretsSpec holds a grant's settings for the secrets of its members.
type SecretsSpec struct {
	// Generate lists keys of secrets. A member that has no value of its own for such a key gets a random value.
	Generate []string `json:"generate,omitempty"`
	// VaultLogin makes each member log in to Vault and read its secrets there, instead of getting them from the server.
	VaultLogin bool `json:"vaultLogin,omitempty"`
}

// Secrets maps the key of each secret to its value.
type Secrets map[string][]byte

// Keys returns the keys, sorted.
func (s Secrets) Keys() []string { return slices.Sorted(maps.Keys(s)) }

// Digest returns a hash of all the keys and values, or "" if there are no secrets.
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

// Delivery is the part of a [SyncResponse] that delivers a member's secrets. If no field is set, the member has no
// secrets.
type Delivery struct {
	// Values has all of the member's secrets.
	Values Secrets `json:"values,omitempty"`
	// Unchanged is set if the secrets still match the digest in [SyncRequest.Secrets].
	Unchanged bool `json:"unchanged,omitempty"`
	// Delayed says why the secrets are not available now. The agent should keep the secrets that it has, and sync again
	// after a pause.
	Delayed string `json:"delayed,omitempty"`
	// Vault is set if the member must read its secrets from Vault itself.
	Vault *VaultLogin `json:"vault,omitempty"`
}

// VaultLogin tells a member how to log in to Vault and read its secrets. The member connects through [ServiceVault].
type VaultLogin struct {
	URL string `json:"url"`
	// CABundle has PEM certificates that replace the system's root CAs for Vault.
	CABundle string `json:"caBundle,omitempty"`
	// Namespace is the Vault namespace, if there is one.
	Namespace string `json:"namespace,omitempty"`
	// Audience is the audience for which the member must get a JWT from its issuer. See [OIDCSpec.BoundAudience].
	Audience string `json:"audience"`
	// AuthMount is where the JWT auth method is mounted. The member logs in at auth/AUTHMOUNT/login.
	AuthMount string `json:"authMount"`
	// Role is the Vault role to log in as.
	Role string `json:"role"`
	// Paths are the KV version 2 paths to read. If several paths have the same key, the later path wins.
	Paths []string `json:"paths"`
}

// VaultStatus says where a member's secrets are in Vault.
type VaultStatus struct {
	Path string `json:"path"`
	// Login is set if the member's grant has [SecretsSpec.VaultLogin].
	Login *LoginStatus `json:"login,omitempty"`
}

// LoginStatus says whether Vault is set up so that a member can log in.
type LoginStatus struct {
	Usable bool `json:"usable"`
	// Reason says why the login is not usable.
	Reason string `json:"reason,omitempty"`
}

// SecretRequest names the secrets of one member or of one grant. Set either Member or Grant. Every member of a grant
// gets the grant's secrets, unless the member has its own secret with the same key.
type SecretRequest struct {
	Member string `json:"member,omitempty"`
	Grant  string `json:"grant,omitempty"`
	// Key names one secret. It is not needed to list secrets.
	Key string `json:"key,omitempty"`
	// Value is the new value. It is needed only to put a secret.
	Value []byte `json:"value,omitempty"`
}

// Secret is one secret of a member or a grant.
type Secret struct {
	Key string `json:"key"`
	// Size is the length of the value in bytes.
	Size int `json:"size"`
	// Value is set only in the response from [PathSecretGet].
	Value []byte `json:"value,omitempty"`
}
