package api

import (
	"encoding/json"
	"net/netip"
	"slices"
	"time"
)

// The routes that an agent calls. It proves its member key in the TLS handshake.
const (
	PathJoin   = "/v1/join"
	PathSync   = "/v1/sync"
	PathOffer  = "/v1/offer"
	PathTurn   = "/v1/turn"
	PathBundle = "/v1/bundle"
	// PathLink is a GET that upgrades to [LinkProtocol].
	PathLink = "/v1/link"
)

// LinkProtocol is the value of the Upgrade header with which a link starts.
const LinkProtocol = "muster-link/1"

// SyncEvery is the longest that a staying agent goes without a sync, unless it is told [SyncResponse.SyncWithin].
const SyncEvery = 5 * time.Minute

// MaxAddresses is the most addresses that an agent may report.
const MaxAddresses = 256

// JoinRequest asks for admission. An agent sends it first without evidence,
// and then again with its answer to each challenge.
type JoinRequest struct {
	Grant string `json:"grant"`
	// Name is the agent's choice. A grant's memberName overrides it.
	Name      string       `json:"name"`
	Addresses []netip.Addr `json:"addresses,omitempty"`
	Evidence  *Evidence    `json:"evidence,omitempty"`
	// Agent is the name that a cluster's agent asks for itself. No other agent sends one.
	Agent string `json:"agent,omitempty"`
	// Run is the [SyncRequest.Run] of the agent's process. Under a grant with
	// reattest, the evidence then serves that process alone.
	Run string `json:"run,omitempty"`
	// Reattest is set by a member that was told [CodeReattest].
	Reattest bool `json:"reattest,omitempty"`
}

// OfferRequest answers [CodeLocked] and [CodeStale]. It is sent with the member
// key, locks the member, and makes a new key a [Candidate].
type OfferRequest struct {
	Key KeyID `json:"key"`
}

// TurnRequest asks for a turn to restart the kubelet, or with Done gives it back.
type TurnRequest struct {
	Done bool `json:"done,omitempty"`
}

// Bundle is the CAs and keys that the servers of a control plane share.
type Bundle struct {
	// Layout is "kubeadm" or "k3s", and Files has each by its path in that.
	Layout string            `json:"layout"`
	Files  map[string][]byte `json:"files"`
}

// Evidence answers a [Challenge]. Each kind defines the form of its proof.
type Evidence struct {
	Kind  EvidenceKind    `json:"kind"`
	Proof json.RawMessage `json:"proof"`
}

// Challenge says which evidence a grant wants. Each kind defines its params.
type Challenge struct {
	Kind   EvidenceKind    `json:"kind"`
	Params json.RawMessage `json:"params,omitempty"`
	// CallbackPort, if set, is where the agent must serve TLS with its member key until the join ends.
	CallbackPort int `json:"callbackPort,omitempty"`
}

// JoinResponse holds a challenge, or else the member and, if it is active, its plan.
type JoinResponse struct {
	Challenge *Challenge `json:"challenge,omitempty"`
	Member    Identity   `json:"member,omitzero"`
	Plan      Plan       `json:"plan,omitzero"`
	// Time is the server's clock.
	Time time.Time `json:"time"`
}

// Identity is what a member is told about itself.
type Identity struct {
	Name  string `json:"name"`
	ID    string `json:"id"`
	Grant string `json:"grant"`
	State State  `json:"state"`
}

// SyncRequest asks for the member's plan, and for a certificate for each CSR.
// An agent saves it, and sends it unchanged until it is answered.
type SyncRequest struct {
	// Counter is one more than in the agent's last request.
	Counter uint64 `json:"counter"`
	// Nonce is a fresh random value, and Previous the last request's.
	Nonce     string       `json:"nonce"`
	Previous  string       `json:"previous,omitempty"`
	CSRs      []CSR        `json:"csrs,omitempty"`
	Addresses []netip.Addr `json:"addresses,omitempty"`
	Version   string       `json:"version,omitempty"`
	// KubernetesVersion is that of a cluster.
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	// Run is random, and the same for as long as the agent's process lasts.
	Run string `json:"run,omitempty"`
	// SendsProof is set by an agent that sends a [SyncProof] when it opens a link or
	// asks for the bundle. A caller without one then gets neither services nor the bundle.
	SendsProof bool `json:"sendsProof,omitempty"`
	// Complete is set once the agent has written its secrets, its bootstrap token
	// and the control-plane bundle, as far as its plan has them.
	Complete bool `json:"complete,omitempty"`
	// Stays is set by an agent that holds a link.
	Stays bool `json:"stays,omitempty"`
	// Links are the IDs of the servers that it holds one to, where there are several.
	Links []string `json:"links,omitempty"`
	// Trusted are the IDs of the keypairs that the machine is known to trust:
	// their bundle is written, and the agent's hook has succeeded since.
	Trusted []string `json:"trusted,omitempty"`
	// InUse are, in the same way, those that signed the certificates that it uses.
	InUse []string `json:"inUse,omitempty"`
	// Secrets is the [Secrets.Digest] of those that the agent holds.
	Secrets string `json:"secrets,omitempty"`
}

// CSR asks for the certificate of one profile.
type CSR struct {
	Profile string `json:"profile"`
	// DER is a PKCS #10 request with exactly the profile's subject and SANs.
	DER []byte `json:"der"`
	// Keypair, if set, must be the plan's: the ID of the keypair that signs.
	Keypair string `json:"keypair,omitempty"`
}

// SyncResponse holds everything that a member's files are made from.
type SyncResponse struct {
	Member       Identity `json:"member"`
	Plan         Plan     `json:"plan"`
	Certificates []Issued `json:"certificates,omitempty"`
	Trust        []Trust  `json:"trust"`
	// Recorded are the fingerprints of all the member's certificates. Any other
	// that the agent holds is of no use, and must be replaced.
	Recorded []string `json:"recorded"`
	// Confirm asks for another sync as soon as Trusted, InUse or Complete has
	// changed, because a CA rotation or the end of a join waits for that. It is
	// also set when a new process repeats a request, and should then sync again at once.
	Confirm bool     `json:"confirm,omitempty"`
	Secrets Delivery `json:"secrets,omitzero"`
	// Bootstrap is set for a k3s node that has yet to register.
	Bootstrap Bootstrap `json:"bootstrap,omitzero"`
	// SyncWithin, if set, replaces [SyncEvery] while the agent has a link.
	SyncWithin Duration `json:"syncWithin,omitzero"`
	// Servers are all those that share a store in etcd. A staying agent links to each.
	Servers []Server `json:"servers,omitempty"`
	// Time is the server's clock.
	Time time.Time `json:"time"`
}

// Bootstrap is a Kubernetes bootstrap token, or why there is none now.
type Bootstrap struct {
	Token   string `json:"token,omitempty"`
	Delayed string `json:"delayed,omitempty"`
}

// Issued is a certificate that answers a [CSR].
type Issued struct {
	Certificate
	// Chain is PEM: the certificate, then any intermediates.
	Chain string `json:"chain"`
}

// Trust is the PEM bundle of one keyset.
type Trust struct {
	Keyset string `json:"keyset"`
	Bundle string `json:"bundle"`
}

// Plan is what the server tells a member to hold.
type Plan struct {
	// Role is the member's, unless that is [RoleNode].
	Role Role `json:"role,omitempty"`
	// Agent is the name of a cluster's agent.
	Agent    string    `json:"agent,omitempty"`
	Profiles []Profile `json:"profiles"`
	Node     Node      `json:"node"`
	// Services are those that the member may reach over its link.
	Services []string `json:"services,omitempty"`
	// APIServers are the addresses at which the agent is to stand in for the API server.
	APIServers []netip.AddrPort `json:"apiServers,omitempty"`
	// MaxOffline is the grant's. A staying agent syncs well within it.
	MaxOffline Duration `json:"maxOffline,omitzero"`
	// Warnings say what the plan leaves out, and why.
	Warnings []string `json:"warnings,omitempty"`
}

// Profile returns the plan's profile of the given name.
func (p Plan) Profile(name string) (Profile, bool) {
	for _, profile := range p.Profiles {
		if profile.Name == name {
			return profile, true
		}
	}
	return Profile{}, false
}

// Node holds the settings that a node needs to work in its cluster.
type Node struct {
	NodeSettings
	// APIServer is the URL for kubeconfigs, if the server knows one.
	APIServer string `json:"apiServer,omitempty"`
	// KubeletConfig is the cluster's KubeletConfiguration as YAML, if it has one.
	KubeletConfig string `json:"kubeletConfig,omitempty"`
	// Output is set unless it is the kubelet's. For k3s, ServerCA is the very file that the token pins.
	Output   Output `json:"output,omitempty"`
	ServerCA string `json:"serverCA,omitempty"`
}

// Profile is exactly what one certificate of one member says.
type Profile struct {
	Name   string `json:"name"`
	Keyset string `json:"keyset"`
	// Keypair is the ID of the keyset's keypair that signs.
	Keypair    string       `json:"keypair"`
	CommonName string       `json:"commonName"`
	Groups     []string     `json:"groups,omitempty"`
	Usages     []Usage      `json:"usages"`
	DNSNames   []string     `json:"dnsNames,omitempty"`
	IPs        []netip.Addr `json:"ips,omitempty"`
	TTL        Duration     `json:"ttl,omitzero"`
	// ClusterSigns is set when the cluster signs, through its CSR API.
	ClusterSigns bool `json:"clusterSigns,omitempty"`
}

// Has reports whether the profile has the given usage.
func (p Profile) Has(usage Usage) bool { return slices.Contains(p.Usages, usage) }
