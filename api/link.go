package api

// The services that muster itself knows.
const (
	// ServiceAPIServer is the cluster's API server, which a server offers.
	ServiceAPIServer = "apiserver"
	// ServiceKubelet is a node's kubelet, which its agent exposes.
	ServiceKubelet = "kubelet"
	// KubeletPort is where the API server expects that.
	KubeletPort = 10250
)

// StreamProtocol is the value of the Upgrade header for [PathForward].
const StreamProtocol = "muster-stream/1"

// Service is a named TCP destination.
type Service struct {
	Name    string `json:"name"`
	Address string `json:"address"`
}

// Link says how a member's link runs.
type Link struct {
	Relayed     bool    `json:"relayed"`
	RoundTripMs float64 `json:"roundTripMs"`
}
