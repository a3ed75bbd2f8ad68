package api

import "time"

// WebhookKey is a key with which an API server may ask the webhook. `muster kube setup` makes one.
type WebhookKey struct {
	// Name is the key's fingerprint: the [KeyID.Short] of Key.
	Name string `json:"name"`
	Key  KeyID  `json:"key"`
	// Host is the machine on which the key was last set up. It may be unknown, like AllowedBy.
	Host      string    `json:"host,omitempty"`
	AllowedBy string    `json:"allowedBy,omitempty"`
	AllowedAt time.Time `json:"allowedAt"`
	// LastUsedAt is when the key last asked any server. It may be up to a minute behind.
	LastUsedAt time.Time `json:"lastUsedAt,omitzero"`
	// LastUsedFrom is the IP address that the key asked from at that time.
	LastUsedFrom string `json:"lastUsedFrom,omitempty"`
}

// WebhookKeyDeletion names a webhook key to delete, by its fingerprint or its ID.
type WebhookKeyDeletion struct {
	Name string
	// Force deletes a key that is in use, which is otherwise refused with [CodeInUse].
	Force bool
}
