package api

import (
	"encoding/json"
	"net/netip"
	"slices"
	"time"
)

// The routes that an agent calls. The agent authenticates with its member key in the TLS handshake.
const (
	// PathJoin takes a [JoinRequest] and returns a [JoinResponse].
	PathJoin = "/v1/join"
	// PathSync takes a [SyncRequest] and returns a [SyncResponse].
	PathSync = "/v1/sync"
	// PathOffer takes an [OfferRequest].
	PathOffer = "/v1/offer"
	// PathTurn takes a [TurnRequest].
	PathTurn = "/v1/turn"
	// PathBundle returns the [Bundle] to a member with [RoleControlPlane].
	PathBundle = "/v1/bundle"
	// PathLink is a GET that upgrades to [LinkProtocol].
	PathLink = "/v1/link"
	// PathLinkMove is like [PathLink], but moves a relayed link to the connection, which hole punching must have made.
	PathLinkMove = "/v1/link/move"
)

// LinkProtocol is the value of the Upgrade header for [PathLink].
const LinkProtocol = "muster-link/1"

// SyncEvery is the longest time between two syncs of a running agent, unless the server sets [SyncResponse.SyncWithin].
const SyncEvery = 5 * time.Minute

// MaxAddresses is the largest number of IP addresses that an agent may report.
const MaxAddresses = 256

// JoinRequest asks the server to admit a machine. An agent first sends the request without evidence. It then sends the
// request again with its answer to each [Challenge], until the response has a member.
type JoinRequest struct {
	// Grant is the name of the grant in the agent's ticket.
	Grant string `json:"grant"`
	// Name is the member name that the agent asks for. [GrantSpec.MemberName] overrides it.
	Name string `json:"name"`
	// Addresses are the machine's own IP addresses, up to [MaxAddresses].
	Addresses []netip.Addr `json:"addresses,omitempty"`
	// Evidence answers the challenge in the previous response.
	Evidence *Evidence `json:"evidence,omitempty"`
	// Agent is the name that a cluster's agent chooses for itself. Other agents leave it empty.
	Agent string `json:"agent,omitempty"`
	// Run is the [SyncRequest.Run] of the agent's process. Under a grant with [GrantSpec.Reattest], the evidence then
	// counts only for that process.
	Run string `json:"run,omitempty"`
	// Reattest is set by a member that shows fresh evidence because it got [CodeReattest].
	Reattest bool `json:"reattest,omitempty"`
	// Pins is [SyncRequest.Pins].
	Pins []Pin `json:"pins,omitempty"`
}

// OfferRequest is an agent's reaction to [CodeLocked] or [CodeStale] from a sync, which mean that two machines hold the
// member key. The agent sends the request with the current member key. The server locks the member, and makes the new
// key a [Candidate] for an administrator to approve.
type OfferRequest struct {
	// Key identifies the new key.
	Key KeyID `json:"key"`
}

// TurnRequest asks for permission to restart the kubelet. The server gives members permission in turn, so that a change
// does not restart every kubelet at once.
type TurnRequest struct {
	// Done ends the member's turn instead of asking for one.
	Done bool `json:"done,omitempty"`

	// From and To are set if the member changes the kubelet's configuration. They are equal if only the machine's own
	// settings have changed. Otherwise the turn is part of a rollout, which may be paused or stopped.
	From KubeletRevision `json:"from,omitzero"`
	To   KubeletRevision `json:"to,omitzero"`
	// CanTest is [KubeletState.CanTest]. With Done, it says whether the result is evidence about the new settings.
	CanTest bool `json:"canTest,omitempty"`
	// Retry is set if the member has rolled the same configuration back before.
	Retry bool `json:"retry,omitempty"`
	// Failure, with Done, says why the member has rolled the new configuration back.
	Failure string `json:"failure,omitempty"`
}

// Bundle holds the CAs and private keys that the servers of a Kubernetes control plane share.
type Bundle struct {
	// Layout is "kubeadm" or "k3s". It decides which files there are and what they are called.
	Layout string `json:"layout"`
	// Files maps each file's path in the layout to its content.
	Files map[string][]byte `json:"files"`
}

// Evidence is a machine's answer to a [Challenge].
type Evidence struct {
	Kind EvidenceKind `json:"kind"`
	// Proof has a different form for each kind. docs/reference/protocol.md describes the forms.
	Proof json.RawMessage `json:"proof"`
}

// Challenge tells an agent which evidence its grant requires.
type Challenge struct {
	Kind EvidenceKind `json:"kind"`
	// Params have a different form for each kind. docs/reference/protocol.md describes the forms.
	Params json.RawMessage `json:"params,omitempty"`
	// CallbackPort, if set, is a port on which the agent must serve TLS with its member key until the join ends. See
	// [CallbackSpec].
	CallbackPort int `json:"callbackPort,omitempty"`
}

// JoinResponse holds either a challenge or the member.
type JoinResponse struct {
	// Challenge is set if the agent must send the request again with evidence.
	Challenge *Challenge `json:"challenge,omitempty"`
	// Member is set when there are no more challenges.
	Member Identity `json:"member,omitzero"`
	// Plan is set only if the member is active. Under a grant with [TPMSpec.Quote], a repeated join needs a quote too.
	Plan Plan `json:"plan,omitzero"`
	// BootRefused is set for a member that has [HealthBoot] among its problems.
	BootRefused bool `json:"bootRefused,omitempty"`
	// Time is the time on the server's clock.
	Time time.Time `json:"time"`
}

// Identity is what the server tells a member about itself. The fields are the same as in [Member].
type Identity struct {
	Name  string `json:"name"`
	ID    string `json:"id"`
	Grant string `json:"grant"`
	State State  `json:"state"`
}

// SyncRequest asks for the member's plan, and for a certificate for each CSR.
//
// An agent saves the request before sending it, and repeats it unchanged until it gets an answer. Counter, Nonce and
// Previous link a member's requests into a chain. That chain is how the server notices two machines that use the same
// member key.
type SyncRequest struct {
	// Counter starts at 1, and is one higher in each new request.
	Counter uint64 `json:"counter"`
	// Nonce is a new random value of 16 to 64 characters.
	Nonce string `json:"nonce"`
	// Previous is the nonce of the previous request.
	Previous string `json:"previous,omitempty"`
	// CSRs ask for certificates. A request without any only fetches the plan.
	CSRs []CSR `json:"csrs,omitempty"`
	// Addresses are the machine's own IP addresses, up to [MaxAddresses].
	Addresses []netip.Addr `json:"addresses,omitempty"`
	// Version is the version of the agent's program.
	Version string `json:"version,omitempty"`
	// KubernetesVersion is the version of the member cluster. Only a cluster's agent sends it.
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	// Run is a random value that identifies the agent's process. It is not saved, so a request that is repeated after a
	// restart has a new value.
	Run string `json:"run,omitempty"`
	// SendsProof is set by an agent that sends a [SyncProof] when it opens a link or asks for the bundle. The server
	// then gives neither services nor the bundle to a caller without a proof.
	SendsProof bool `json:"sendsProof,omitempty"`
	// ReportsHealth is set by an agent that uses [PathHealth]. Without it, the server discards the last report.
	ReportsHealth bool `json:"reportsHealth,omitempty"`
	// RotatesKey is set by an agent that acts on [SyncResponse.RotateKey].
	RotatesKey bool `json:"rotatesKey,omitempty"`
	// CertificatesReplaced is set after a rotation of the member key, once the machine has no certificate from before
	// the rotation, and the agent's hook has succeeded.
	CertificatesReplaced bool `json:"certificatesReplaced,omitempty"`
	// NodePassword is the password in /etc/rancher/node/password. A k3s node sends it while k3s has no valid
	// certificate, to get a new bootstrap token although its Node exists. It is not saved.
	NodePassword string `json:"nodePassword,omitempty"`
	// Registration is sent while the member holds no certificate.
	Registration Registration `json:"registration,omitzero"`
	// Complete is set once the agent has written everything that its plan includes out of these: the secrets, the
	// bootstrap token and the control-plane bundle.
	Complete bool `json:"complete,omitempty"`
	// Stays is set by an agent that keeps running and holds a link, unlike `muster agent --once`.
	Stays bool `json:"stays,omitempty"`
	// Links are the IDs of the servers to which the agent has a link, if there are several servers.
	Links []string `json:"links,omitempty"`
	// Trusted has the IDs of the keypairs that the machine is known to trust. A keypair counts once the agent has
	// written its CA bundle and the agent's hook has succeeded afterwards.
	Trusted []string `json:"trusted,omitempty"`
	// InUse has the IDs of the keypairs that signed the certificates which the machine uses. A certificate counts once
	// the agent has written it and the agent's hook has succeeded afterwards.
	InUse []string `json:"inUse,omitempty"`
	// LearnsPins is set by an agent that saves [SyncResponse.Pins].
	LearnsPins bool `json:"learnsPins,omitempty"`
	// Pins are the pins that the agent trusts and has saved. If there are none, the server assumes the pin under which
	// the connection was opened.
	Pins []Pin `json:"pins,omitempty"`
	// Secrets is the [Secrets.Digest] of the secrets that the agent holds.
	Secrets string `json:"secrets,omitempty"`
}

// CSR asks for the certificate of one profile in the member's plan.
type CSR struct {
	// Profile is the profile's name.
	Profile string `json:"profile"`
	// DER is a PKCS #10 request with exactly the profile's subject and SANs.
	DER []byte `json:"der"`
	// Keypair is optional. If it is set, it must equal the [Profile.Keypair] in the plan.
	Keypair string `json:"keypair,omitempty"`
}

// SyncResponse holds everything that an agent needs to write a member's files.
type SyncResponse struct {
	Member Identity `json:"member"`
	Plan   Plan     `json:"plan"`
	// Certificates answer the CSRs in the request.
	Certificates []Issued `json:"certificates,omitempty"`
	// Trust has the CA bundles that the member must trust.
	Trust []Trust `json:"trust"`
	// Pins describes the server's roots. The agent saves the result of [Pins.Update].
	Pins Pins `json:"pins,omitzero"`
	// Recorded has the fingerprints of all the certificates that the server has on record for the member. The agent
	// must replace any other certificate that it holds.
	Recorded []string `json:"recorded"`
	// Confirm asks for another sync as soon as the request's Trusted, InUse, Pins or Complete has changed, because a
	// CA rotation or the end of a join is waiting for that change. Confirm is also set when a new process repeats the
	// request of an earlier process. The new process should then sync again at once.
	Confirm bool `json:"confirm,omitempty"`
	// RotateKey is set while an administrator's request to replace the member key waits. See [NewKeyRequest].
	RotateKey bool `json:"rotateKey,omitempty"`
	// Secrets delivers the member's secrets.
	Secrets Delivery `json:"secrets,omitzero"`
	// Bootstrap is set for a k3s node that has not registered yet, or that has lost its certificate.
	Bootstrap Bootstrap `json:"bootstrap,omitzero"`
	// SyncWithin, if set, replaces [SyncEvery] while the agent has a link.
	SyncWithin Duration `json:"syncWithin,omitzero"`
	// Servers lists all the servers that share a store in etcd. A running agent holds a link to each of them.
	Servers []Server `json:"servers,omitempty"`
	// Relays are the addresses of the relays at which the server registers. The agent tries them after the addresses
	// that it was given.
	Relays []string `json:"relays,omitempty"`
	// Health is the report that the server has on record. It is nil if the server is too old for reports and rollouts.
	Health *Health `json:"health,omitempty"`
	// Time is the time on the server's clock.
	Time time.Time `json:"time"`
}

// Bootstrap delivers the Kubernetes bootstrap token with which a k3s node registers.
type Bootstrap struct {
	Token string `json:"token,omitempty"`
	// Delayed says why there is no token yet. The agent should sync again after a pause.
	Delayed string `json:"delayed,omitempty"`
}

// Issued is a certificate that answers a [CSR].
type Issued struct {
	Certificate
	// Chain is PEM: first the certificate, and then any intermediate CAs.
	Chain string `json:"chain"`
}

// Trust holds the CA certificates of one keyset.
type Trust struct {
	Keyset string `json:"keyset"`
	// Bundle has the certificates as PEM.
	Bundle string `json:"bundle"`
}

// Plan is what the server tells a member to hold: its certificates, its node settings and its services.
type Plan struct {
	// Role is the member's role. It is empty for [RoleNode].
	Role Role `json:"role,omitempty"`
	// Agent is the name of a cluster's agent. It is set only for [RoleCluster].
	Agent string `json:"agent,omitempty"`
	// Profiles describe the certificates that the member must request.
	Profiles []Profile `json:"profiles"`
	Node     Node      `json:"node"`
	// Services are the names of the services that the member may reach over its link.
	Services []string `json:"services,omitempty"`
	// APIServers are the addresses at which the agent must listen in place of the API server. The agent forwards those
	// connections over its link.
	APIServers []netip.AddrPort `json:"apiServers,omitempty"`
	// DirectFallback is the grant's [GrantSpec.DirectFallback].
	DirectFallback bool `json:"directFallback,omitempty"`
	// MaxOffline is the grant's [GrantSpec.MaxOffline]. A running agent syncs well within that time.
	MaxOffline Duration `json:"maxOffline,omitzero"`
	// Warnings say what the plan leaves out, and why.
	Warnings []string `json:"warnings,omitempty"`
}

// Profile returns the profile with the given name, and reports whether the plan has it.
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
	// APIServer is the URL to put in kubeconfigs. It is empty if the server does not know the URL.
	APIServer string `json:"apiServer,omitempty"`
	// TLSServerName is the name to expect in the API server's certificate, in place of the host in APIServer. It is the
	// tls-server-name of a kubeconfig.
	TLSServerName string `json:"tlsServerName,omitempty"`
	// KubeletConfig is the cluster's KubeletConfiguration as YAML, if the cluster publishes one.
	KubeletConfig string `json:"kubeletConfig,omitempty"`
	// KubeletPatch is the grant's [GrantSpec.Kubelet].
	KubeletPatch json.RawMessage `json:"kubeletPatch,omitempty"`
	// NextKubelet holds a change to KubeletConfig or KubeletPatch that no node has tested yet. Only an agent that can
	// roll the change back may use it, and only in its turn.
	NextKubelet *KubeletSettings `json:"nextKubelet,omitempty"`
	// Output is the program that the agent writes files for. It is empty for [OutputKubelet].
	Output Output `json:"output,omitempty"`
	// ServerCA is set for [OutputK3s]. It is the exact content of k3s's server CA file, because a k3s token holds a
	// hash of that file.
	ServerCA string `json:"serverCA,omitempty"`
}

// Profile is the exact content of one certificate of one member. The agent builds its CSR from the profile, and the
// server refuses a CSR that differs.
type Profile struct {
	Name string `json:"name"`
	// Keyset names the CA that issues the certificate.
	Keyset string `json:"keyset"`
	// Keypair is the ID of the keyset's keypair that signs.
	Keypair    string `json:"keypair"`
	CommonName string `json:"commonName"`
	// Groups are the organizations in the certificate's subject, which Kubernetes reads as groups.
	Groups   []string     `json:"groups,omitempty"`
	Usages   []Usage      `json:"usages"`
	DNSNames []string     `json:"dnsNames,omitempty"`
	IPs      []netip.Addr `json:"ips,omitempty"`
	// TTL is the certificate's lifetime.
	TTL Duration `json:"ttl,omitzero"`
	// ClusterSigns is set if the cluster signs the certificate through its CSR API, and not the muster server.
	ClusterSigns bool `json:"clusterSigns,omitempty"`
}

// Has reports whether the profile has the given usage.
func (p Profile) Has(usage Usage) bool { return slices.Contains(p.Usages, usage) }
