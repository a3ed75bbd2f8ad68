package api

// These headers let an administrator's credentials follow the servers' addresses and the root. Each holds JSON.
const (
	// HeaderCredentials is in an administrator's request, and holds a [SavedCredentials].
	HeaderCredentials = "Muster-Credentials" //nolint:gosec // This is the name of a header.
	// HeaderDirectory is in the response to an administrator, and holds a [Directory].
	HeaderDirectory = "Muster-Directory"
)

// Directory tells an administrator how to reach the servers now.
type Directory struct {
	// Server is the ID of the server that has answered.
	Server string `json:"server"`
	// Servers has all servers, including the one that has answered.
	Servers []Server `json:"servers"`
	// Pins has the signing pin, the served pins and the retired pins.
	Pins Pins `json:"pins"`
}

// SavedCredentials describes an administrator's credentials as they are stored, such as in a file.
type SavedCredentials struct {
	// Pins are the pins that the client would trust if it started again.
	Pins []Pin `json:"pins"`
	// Following is set if the client keeps the stored credentials up to date. It is never set for a server's own
	// admin.yaml, so it reveals a copy of that file.
	Following bool `json:"following,omitempty"`
}
