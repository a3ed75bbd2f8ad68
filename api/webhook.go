package api

import "time"

// WebhookKey is a key with which an API server may call the authorization webhook. `muster kube setup` creates such a
// key.
type WebhookKey struct {
	// Name is the key's fingerprint: the [KeyID.Short] of Key.
	Name string `json:"name"`
	Key  KeyID  `json:"key"`
	// Host is the machine on which the key was last set up. It is empty if that is unknown.
	Host string `json:"host,omitempty"`
	// AllowedBy is the administrator who allowed the key. It is empty if that is unknown.
	AllowedBy string    `json:"allowedBy,omitempty"`
	AllowedAt time.Time `json:"allowedAt"`
	// LastUsedAt is when the key last called the webhook of any server. It may be up to a minute behind.
	LastUsedAt time.Time `json:"lastUsedAt,omitzero"`
	// LastUsedFrom is the IP address that made that call.
	LastUsedFrom string `json:"lastUsedFrom,omitempty"`
	// Roots has the IDs of the keypairs of keyset "root" that the key's API server trusted at its last call. If several
	// API servers share the key, Roots has those that all of them trust.
	Roots []string `json:"roots,omitempty"`
}

// WebhookKeyDeletion asks to delete a [WebhookKey].
type WebhookKeyDeletion struct {
	// Name is the key's fingerprint or its full ID.
	Name string
	// Force deletes the key even if it is in use. Otherwise such a key is refused with [CodeInUse].
	Force bool
}
