package records

import "github.com/muster-k8s/muster/api"

// NoNode is stored in place of a Node's UID if it is known that there was no Node.
const NoNode = "none"

// Node is what muster knows about a member's Node.
type Node struct {
	// Stale is set while the Node of this name still belongs to a machine that the member has replaced.
	Stale bool `json:"stale,omitempty"`
	// UID identifies the Node that was last given the settings in Applied.
	UID     string       `json:"uid,omitempty"`
	Applied NodeSettings `json:"applied,omitzero"`
}

// NodeSettings is the stored form of [api.NodeSettings].
type NodeSettings struct {
	Labels     map[string]string `json:"labels,omitempty"`
	Taints     []Taint           `json:"taints,omitempty"`
	ProviderID string            `json:"providerID,omitempty"`
}

// Taint is the stored form of [api.Taint].
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// NodeSettingsOf returns the stored form of the settings.
func NodeSettingsOf(public api.NodeSettings) NodeSettings {
	stored := NodeSettings{Labels: public.Labels, ProviderID: public.ProviderID}
	for _, taint := range public.Taints {
		stored.Taints = append(stored.Taints, Taint(taint))
	}
	return stored
}

// Public returns the API's form of the settings.
func (s NodeSettings) Public() api.NodeSettings {
	public := api.NodeSettings{Labels: s.Labels, ProviderID: s.ProviderID}
	for _, taint := range s.Taints {
		public.Taints = append(public.Taints, api.Taint(taint))
	}
	return public
}

// NodeSpec is the stored form of [api.NodeSpec]. Its labels and its provider ID are CEL expressions.
type NodeSpec NodeSettings

// NodeSpecOf returns the stored form of a spec. It returns nil for a spec that is nil or sets nothing.
func NodeSpecOf(public *api.NodeSpec) *NodeSpec {
	if public == nil || api.NodeSettings(*public).Empty() {
		return nil
	}
	return new(NodeSpec(NodeSettingsOf(api.NodeSettings(*public))))
}

// Public returns the API's form of the spec, or nil for nil.
func (s *NodeSpec) Public() *api.NodeSpec {
	if s == nil {
		return nil
	}
	return new(api.NodeSpec(NodeSettings(*s).Public()))
}

// InvitedNode holds the node settings that a member has from its invitation.
type InvitedNode struct {
	Spec NodeSpec `json:"spec"`
	// Settings is the result of the spec for the member's claims. It is stored so that a sync need not compile rules.
	Settings NodeSettings `json:"settings"`
}

// InvitedNodeSpec returns the node settings of the member's invitation as the administrator wrote them, or nil.
func (m *Member) InvitedNodeSpec() *api.NodeSpec {
	if m.InvitedNode == nil {
		return nil
	}
	return m.InvitedNode.Spec.Public()
}

// GuardsNode reports whether the Node of this name may use only the certificates that muster allows. A cluster has no
// Node, so a cluster's name is guarded only if a node had the name before.
func (m *Member) GuardsNode() bool {
	isCluster := m.Past.Claim != Claim{}
	if m.Admitted {
		isCluster = m.Role == api.RoleCluster
	}
	return m.Past.Guarded && (!isCluster || m.Past.HadNode)
}

// OwnsNode reports whether the Node with this UID belongs to the present member of the name, or belonged to the last
// one. A kubelet registers its Node only after it has a certificate. So until muster has seen a Node, it assumes that
// any Node of this name is the member's.
func (m *Member) OwnsNode(uid string) bool {
	return m.Past.NodeUID == uid || (m.Past.NodeUID == "" && m.GuardsNode())
}

// Claim says which namespace of its name a member of role cluster may have on the hub.
type Claim struct {
	// Owner is the label of a namespace that is made for the member. It is the start of the first key's ID, and passes
	// to whoever takes that member's place.
	Owner string `json:"owner"`
	// Given is the UID of an existing namespace that an invitation gave to the member.
	Given string `json:"given,omitempty"`
}

// Binding names a cluster's user on the hub, and the ClusterRole that the user gets. The role is bound to the user and
// not to the group, so that an agent loses its rights when it is replaced.
type Binding struct {
	User string `json:"user"`
	Role string `json:"role"`
}
