package api

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"reflect"
)

// The apiVersion and kinds of the documents that `muster apply` reads.
const (
	Version        = "muster/v1"
	KindGrant      = "Grant"
	KindInvitation = "Invitation"
)

// Grant is a rule: which evidence is accepted, and what its bearer gets.
type Grant struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Metadata   Metadata  `json:"metadata"`
	Spec       GrantSpec `json:"spec"`
}

// Metadata names a document.
type Metadata struct {
	Name string `json:"name"`
}

// Role says what sort of machine a grant admits.
type Role string

// The values of [Role].
const (
	// RoleNode is a worker node.
	RoleNode Role = "node"
	// RoleControlPlane is a control-plane server, which gets the [Bundle].
	RoleControlPlane Role = "controlplane"
	// RoleCluster is a whole cluster, a spoke, which joins this one as its hub.
	RoleCluster Role = "cluster"
)

// GrantSpec is the body of a [Grant]. docs/grants.md gives each default and limit.
type GrantSpec struct {
	Role     Role         `json:"role,omitempty"`
	Evidence EvidenceSpec `json:"evidence"`
	// Callback is a second check, for any kind of evidence.
	Callback *CallbackSpec `json:"callback,omitempty"`
	// When is a CEL condition on the verified claims.
	When string `json:"when,omitempty"`
	// MemberName is a CEL expression that takes the name from the verified
	// claims. Without it, the agent chooses.
	MemberName string `json:"memberName,omitempty"`
	// Domains are where a name that the agent chose may have dots.
	Domains []string `json:"domains,omitempty"`
	// Certificates that a member holds. Nil means the role's default.
	Certificates []ProfileSpec `json:"certificates,omitzero"`
	// TTL is the life of a certificate.
	TTL Duration `json:"ttl,omitzero"`
	// Networks are where an agent's own addresses may become SANs.
	Networks []netip.Prefix `json:"networks,omitempty"`
	// MaxMembers limits the grant's members. Nil means no limit.
	MaxMembers *int `json:"maxMembers,omitempty"`

	Approval Approval `json:"approval,omitempty"`
	// MaxPending limits the machines that wait for approval.
	MaxPending int     `json:"maxPending,omitempty"`
	Replace    Replace `json:"replace,omitempty"`
	// MaxOffline is how long a member may go without a sync before it needs
	// approval again. Zero means no limit.
	MaxOffline Duration `json:"maxOffline,omitzero"`
	// Reattest requires evidence for each renewal.
	Reattest bool `json:"reattest,omitempty"`

	// Services are what a member may reach over its link.
	Services []string `json:"services,omitempty"`

	Secrets SecretsSpec `json:"secrets,omitzero"`
	// Output is what the agent writes files for. The default is [OutputKubelet].
	Output Output `json:"output,omitempty"`

	Cluster ClusterSpec `json:"cluster,omitzero"`

	Node NodeSpec `json:"node,omitzero"`
	// ForgetWithNode forgets a member when its Node is deleted.
	ForgetWithNode bool `json:"forgetWithNode,omitempty"`
}

// Output is the program that runs a node.
type Output string

// The values of [Output].
const (
	OutputKubelet Output = "kubelet"
	OutputK3s     Output = "k3s"
)

// InvitationDocument declares what `muster invite` does. Its name is the member's.
type InvitationDocument struct {
	APIVersion string         `json:"apiVersion"`
	Kind       string         `json:"kind"`
	Metadata   Metadata       `json:"metadata"`
	Spec       InvitationSpec `json:"spec"`
}

// InvitationSpec has the fields of an [InviteRequest].
type InvitationSpec struct {
	Grant   string   `json:"grant"`
	Subject string   `json:"subject,omitempty"`
	Replace bool     `json:"replace,omitempty"`
	TTL     Duration `json:"ttl,omitzero"`
}

// Approval says whether a person must approve each new member.
type Approval string

// The values of [Approval].
const (
	ApprovalAuto   Approval = "auto"
	ApprovalManual Approval = "manual"
)

// Replace says what happens to a newcomer that has a member's subject, or its
// name as attested by evidence.
type Replace string

// The values of [Replace].
const (
	// ReplaceApprove has it wait for approval, while the member works on.
	ReplaceApprove Replace = "approve"
	// ReplaceAuto lets it take over, unless the member is connected.
	ReplaceAuto Replace = "auto"
	// ReplaceNever refuses it.
	ReplaceNever Replace = "never"
)

// The built-in profiles.
const (
	ProfileKubelet       = "kubelet"
	ProfileKubeletServer = "kubelet-server"
	ProfileKubeProxy     = "kube-proxy"
)

// The identities of the built-in profiles. A node's is the prefix and its name.
const (
	NodeUserPrefix = "system:node:"
	NodeGroup      = "system:nodes"
	KubeProxyUser  = "system:kube-proxy"
)

// GroupMembers is in each cluster client certificate of a profile that a grant
// defines. By it, the API server knows to ask whether that one is revoked.
const GroupMembers = "muster:members"

// Usage is a side of a TLS connection that a certificate may take.
type Usage string

// The usages.
const (
	UsageClient Usage = "client"
	UsageServer Usage = "server"
)

// ProfileSpec names a built-in profile or defines a new one. In CommonName,
// Groups and DNSNames, "{name}" stands for the member's name, and under role
// cluster "{agent}" for its agent's. One that has only a name is written as
// that name alone.
type ProfileSpec struct {
	Name       string   `json:"name"`
	Keyset     string   `json:"keyset,omitempty"`
	CommonName string   `json:"commonName,omitempty"`
	Groups     []string `json:"groups,omitempty"`
	Usages     []Usage  `json:"usages,omitempty"`
	DNSNames   []string `json:"dnsNames,omitempty"`
	TTL        Duration `json:"ttl,omitzero"`
}

// profileFields is a ProfileSpec without its JSON methods.
type profileFields ProfileSpec

// MarshalJSON implements [json.Marshaler].
func (p ProfileSpec) MarshalJSON() ([]byte, error) {
	if reflect.DeepEqual(p, ProfileSpec{Name: p.Name}) {
		return json.Marshal(p.Name)
	}
	return json.Marshal(profileFields(p))
}

// UnmarshalJSON implements [json.Unmarshaler]. It refuses unknown fields: one
// that a later version added may be a restriction.
func (p *ProfileSpec) UnmarshalJSON(data []byte) error {
	*p = ProfileSpec{}
	if bytes.HasPrefix(data, []byte(`"`)) {
		return json.Unmarshal(data, &p.Name)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode((*profileFields)(p))
}

// UnmarshalText reads the short form: a name alone.
func (p *ProfileSpec) UnmarshalText(text []byte) error {
	*p = ProfileSpec{Name: string(text)}
	return nil
}
