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
	// Punched is set if the link started through a relay, and hole punching has moved it to a direct path.
	Punched bool `json:"punched"`
	// RelayReason says why a relayed link is not direct. It is empty for a direct link.
	RelayReason RelayReason `json:"relayReason,omitempty"`
	// RoundTripMs is the link's round-trip time in milliseconds.
	RoundTripMs float64 `json:"roundTripMs"`
}

// RelayReason says why a link still goes through a relay. Later versions may add reasons.
type RelayReason string

// The reasons for which a link is relayed.
const (
	// RelayPunching means that the first attempt at hole punching has not ended yet.
	RelayPunching RelayReason = "punching"
	// RelayBlocked means that the NATs or firewalls let no direct connection through.
	RelayBlocked RelayReason = "blocked"
	// RelayPathLost means that a direct path has stopped working, and that the next attempt is not due yet.
	RelayPathLost RelayReason = "path_lost"
	// RelayNoRendezvous means that the two sides could not learn each other's addresses from the relay.
	RelayNoRendezvous RelayReason = "no_rendezvous"
	// RelayForbiddenAddress means that the relay sees one side at an address that the other side must not dial.
	RelayForbiddenAddress RelayReason = "forbidden_address"
	// RelayRateLimited means that the member, or the whole fleet, is at the server's limit on attempts.
	RelayRateLimited RelayReason = "rate_limited"
	// RelayServerUnavailable means that the server could not read its store.
	RelayServerUnavailable RelayReason = "server_unavailable"
	// RelayNotActive means that the member is pending or locked.
	RelayNotActive RelayReason = "not_active"

	// RelayAgentDisabled means that the agent runs with --no-hole-punching.
	RelayAgentDisabled RelayReason = "agent_disabled"
	// RelayServerDisabled means that the server runs with --no-hole-punching.
	RelayServerDisabled RelayReason = "server_disabled"
	// RelayAgentProxy means that the agent's connections must go through HTTPS_PROXY.
	RelayAgentProxy RelayReason = "agent_proxy"
	// RelayServerProxy means that the server's connections must go through HTTPS_PROXY.
	RelayServerProxy RelayReason = "server_proxy"

	// RelayOldAgent means that the agent's version has no hole punching.
	RelayOldAgent RelayReason = "old_agent"
	// RelayOldServer means that the server's version has no hole punching.
	RelayOldServer RelayReason = "old_server"
	// RelayOldRelay means that the relay's version has no hole punching.
	RelayOldRelay RelayReason = "old_relay"
)
