package api

// These routes concern the store. Each returns a [StoreStatus].
const (
	// PathStore describes the store.
	PathStore = "/v1/admin/store"
	// PathStoreUpgrade begins the upgrade to authenticated records, unless it has begun already.
	PathStoreUpgrade = "/v1/admin/store/upgrade"
	// PathRotateDataKey takes a [DataKeyRequest], and begins a rotation of the data key unless one is under way.
	PathRotateDataKey = "/v1/admin/store/rotate-data-key"
)

// Rewrite is a reason why the servers rewrite all records.
type Rewrite string

const (
	// RewriteUpgrade is the upgrade to authenticated records.
	RewriteUpgrade Rewrite = "upgrade"
	// RewriteRotation is a rotation of the data key.
	RewriteRotation Rewrite = "rotation"
)

// StoreStatus describes how the store's records are protected.
type StoreStatus struct {
	// Format is 2 if the records are authenticated, and otherwise 1.
	Format int `json:"format"`
	// DataKey is the ID of the data key. It is not a secret.
	DataKey string `json:"dataKey"`
	// SealKey is the URI of the key that wraps the data key. It is empty if the server token does.
	SealKey string `json:"sealKey,omitempty"`
	// NewToken is set if the latest rotation of the data key also changed the server token.
	NewToken bool `json:"newToken,omitempty"`
	// Rewriting is set until an upgrade or a rotation is complete.
	Rewriting Rewrite `json:"rewriting,omitempty"`
	// Refused lists the keys of the records that the answering server has found not to be authentic.
	Refused []string `json:"refused,omitempty"`
}

// DataKeyRequest asks for a new data key.
type DataKeyRequest struct {
	// NewToken allows the servers' token files to hold a new token, which then replaces the store's token.
	NewToken bool `json:"newToken,omitempty"`
}
