package api

import "time"

// MaxServers is the largest number of servers to which an agent holds links.
const MaxServers = 16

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
)

// ServerStatus is what a server last reported about itself.
type ServerStatus struct {
	Server
	// State is empty in the answer of an older server.
	State   ServerState `json:"state,omitempty"`
	Version string      `json:"version"`
	// SeenAt is when the server made the report.
	SeenAt time.Time `json:"seenAt"`
	// AskedAt is when an API server last called the server's webhook.
	AskedAt time.Time `json:"askedAt,omitzero"`
	// Trust is a digest of the signer and the CAs in the server's flags. It should be the same on all servers.
	Trust string `json:"trust"`
	// StoreFormat is the newest format of the store that the server can use. It is zero for a server that knows only
	// format 1.
	StoreFormat int `json:"storeFormat,omitempty"`
	// Relays has the status of each relay in the server's --relay.
	Relays []RelayStatus `json:"relays,omitempty"`
	// Leader is set for the one server that runs the background jobs.
	Leader bool `json:"leader,omitempty"`
}
