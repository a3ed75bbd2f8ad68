package api

import "time"

// MaxServers is the most servers that an agent holds a link to.
const MaxServers = 16

// Server is one of the servers that share a store.
type Server struct {
	ID        string   `json:"id"`
	Addresses []string `json:"addresses"`
}

// ServerStatus is what a server last said about itself.
type ServerStatus struct {
	Server
	Version string    `json:"version"`
	SeenAt  time.Time `json:"seenAt"`
	// AskedAt is when an API server last asked its webhook.
	AskedAt time.Time `json:"askedAt,omitzero"`
	// Trust is a digest of the signer and the CAs that its flags name. All should have the same.
	Trust string `json:"trust"`
	// Leader is set for the one that does the background work.
	Leader bool `json:"leader,omitempty"`
}
