package api

// The built-in services.
const (
	// ServiceAPIServer is the cluster's API server. A muster server offers it to members.
	ServiceAPIServer = "apiserver"
	// ServiceKubelet is a node's kubelet. The node's agent exposes it to the server.
	ServiceKubelet = "kubelet"
	// KubeletPort is the port at which the API server expects a kubelet.
	KubeletPort = 10250
)

// StreamProtocol is the value of the Upgrade header for [PathForward].
const StreamProtocol = "muster-stream/1"

// Service is a named TCP destination that can be reached over a link.
type Service struct {
	Name string `json:"name"`
	// Address is the destination as HOST:PORT.
	Address string `json:"address"`
}

// Link describes a member's link: the long-lived connection from its agent to a server.
type Link struct {
	// Relayed is set if the link goes through a relay.
	Relayed bool `json:"relayed"`
	// RoundTripMs is the link's round-trip time in milliseconds.
	RoundTripMs float64 `json:"roundTripMs"`
}
