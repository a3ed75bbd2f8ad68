package api

import "time"

// MaxServers is the largest number of servers to which an agent holds links.
const MaxServers = 16

// PathServers is the collection of [ServerStatus]. A DELETE of one item retires that server.
const PathServers = "/v1/admin/servers"

// Server is one of the servers that share a store.
type Server struct {
	ID string `json:"id"`
	// Addresses are the server's advertised addresses, each as HOST:PORT.
	Addresses []string `json:"addresses"`
}

// ServerState says whether a server runs.
type ServerState string

// The values of [ServerState].
const (
	// ServerRunning is a server that has reported recently.
	ServerRunning ServerState = "running"
	// ServerStopping is a server that is handing its links over to the other servers.
	ServerStopping ServerState = "stopping"
	// ServerStopped is a server that has stopped in good order.
	ServerStopped ServerState = "stopped"
	// ServerSilent is a server that no longer reports. It has crashed, or cannot reach the store.
	ServerSilent ServerState = "silent"
	// ServerGone is a server of which only the administrator key is left. It has long been silent, or it is known only
	// from a backup.
	ServerGone ServerState = "gone"
)

// ClusterCredential says how a server authenticates to the Kubernetes API server.
type ClusterCredential string

// The values of [ClusterCredential].
const (
	// CredentialRenewedToken is a short-lived token of the server's ServiceAccount, which the server renews.
	CredentialRenewedToken ClusterCredential = "renewed-token"
	// CredentialPermanentToken is the token that never expires, from an earlier `muster server install`.
	CredentialPermanentToken ClusterCredential = "permanent-token"
	// CredentialOther stands for the user's own credentials, and for a server without a cluster.
	CredentialOther ClusterCredential = "other"
)

// ServerStatus is what a server last reported about itself.
type ServerStatus struct {
	Server
	// State is empty in the answer of an older server.
	State   ServerState `json:"state,omitempty"`
	Version string      `json:"version"`
	// SeenAt is when the server made the report.
	SeenAt time.Time `json:"seenAt,omitzero"`
	// AskedAt is when an API server last called the server's webhook.
	AskedAt time.Time `json:"askedAt,omitzero"`
	// Trust is a digest of the signer and the CAs in the server's flags. It should be the same on all servers.
	Trust string `json:"trust"`
	// StoreFormat is the newest format of the store that the server can use. It is zero for a server that knows only
	// format 1.
	StoreFormat int `json:"storeFormat,omitempty"`
	// GrantLevel says which of the restrictions in a grant the server enforces. It is zero for a server that ignores
	// [TPMSpec.Quote] and the CRLs of an [X509Spec].
	GrantLevel int `json:"grantLevel,omitempty"`
	// ClusterCredential is empty for an older server, and for a server that is gone.
	ClusterCredential ClusterCredential `json:"clusterCredential,omitempty"`
	// Pins has the roots under which the server has its certificates. It is empty for an older server.
	Pins []Pin `json:"pins,omitempty"`
	// Relays has the status of each relay in the server's --relay.
	Relays []RelayStatus `json:"relays,omitempty"`
	// AdminKey is the key in the server's admin.yaml. Only the answers to [PathServers] have it.
	AdminKey KeyID `json:"adminKey,omitempty"`
	// Leader is set for the one server that runs the background jobs.
	Leader bool `json:"leader,omitempty"`
}
