package roster

import (
	"context"
	"net/netip"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// Cluster is the Kubernetes cluster that members join.
type Cluster interface {
	ClusterAPI
	ClusterCache
}

// ClusterAPI has the methods that may wait for the API server. The roster never calls them inside a transaction.
// Their errors have [api.CodeUnavailable].
type ClusterAPI interface {
	// Reserved returns the names and addresses of the API servers, and the cluster's domain. It waits until the
	// [ClusterCache] has been filled.
	Reserved(ctx context.Context) (names.Reserved, error)
	// LookUpNode returns the UID of the named Node, or "" if there is no such Node. It does not use the cache.
	LookUpNode(ctx context.Context, name string) (uid string, err error)
	// DeleteStaleNode deletes the Node, unless it was made for the member with this ID.
	DeleteStaleNode(ctx context.Context, name, member string) error
	// SetNode replaces a Node's old settings with new ones, and returns the Node's UID. If there is no such Node, it
	// returns "" if initial is nil. Otherwise it creates a Node with the initial settings, which next overrides.
	SetNode(
		ctx context.Context, name, member string, old, next api.NodeSettings, initial *api.NodeSettings,
	) (uid string, err error)
}

// ClusterCache has the methods that answer from memory, and that a transaction may therefore call. Their results are
// complete once [ClusterAPI.Reserved] has succeeded.
type ClusterCache interface {
	// NodeUID returns the UID of the named Node, or "" if there is no such Node. known is false until the cache has
	// been filled.
	NodeUID(name string) (uid string, known bool)
	// NodesAt returns the names of the Nodes that list the address.
	NodesAt(ip netip.Addr) []string
	// APIServers returns the addresses that the API servers advertise.
	APIServers() []netip.AddrPort
	// KubeletConfig returns the YAML configuration for the cluster's kubelets, or "". known is false until the
	// cache has been filled.
	KubeletConfig() (config string, known bool)
}

// Hub is the cluster in which members of role cluster get a namespace. The roster never calls it inside a transaction.
type Hub interface {
	// Namespace returns the named namespace, or the zero value if there is none.
	Namespace(ctx context.Context, name string) (Namespace, error)
	// CheckRole returns the reason why a ClusterRole cannot be bound, if one is known.
	CheckRole(ctx context.Context, name string) error
	// Bind gives a spoke its namespace and its rights there.
	Bind(context.Context, Spoke) error
}

// clusterFacts answers the roster's questions about the cluster. It also works for a server that has no cluster.
type clusterFacts struct {
	// These three are nil for a server that has no kubeconfig.
	api   ClusterAPI
	cache ClusterCache
	hub   Hub

	ownNames func() names.Reserved
}

// nameFacts is what the cluster says about a name.
type nameFacts struct {
	// reserved has the names that no member may have.
	reserved names.Reserved
	// nodeUID is the UID of the Node of this name, or "". It is not looked up for role cluster.
	nodeUID string
	// namespace is the hub's namespace of this name. It is looked up only for role cluster.
	namespace Namespace
}

// lookUpName asks the cluster about a name for a member of the given role.
func (c *clusterFacts) lookUpName(ctx context.Context, name string, role api.Role) (facts nameFacts, err error) {
	if role == api.RoleCluster {
		facts.namespace, err = c.lookUpNamespace(ctx, name)
		if err != nil {
			return facts, err
		}
	}

	facts.reserved, err = c.reserved(ctx)
	if err != nil {
		return facts, err
	}

	if role != api.RoleCluster && c.api != nil {
		facts.nodeUID, err = c.api.LookUpNode(ctx, name)
	}
	return facts, err
}

func (c *clusterFacts) lookUpNamespace(ctx context.Context, name string) (Namespace, error) {
	if err := checkClusterName(name); err != nil || c.hub == nil {
		return Namespace{}, err
	}
	return c.hub.Namespace(ctx, name)
}

// reserved returns every name and address that no member may have.
func (c *clusterFacts) reserved(ctx context.Context) (names.Reserved, error) {
	if c.api == nil {
		return c.reservedLocally(), nil
	}
	reserved, err := c.api.Reserved(ctx)
	return append(reserved, c.reservedLocally()...), err
}

// reservedLocally returns the reserved names and addresses that are known without asking the cluster.
func (c *clusterFacts) reservedLocally() names.Reserved {
	return append(names.AlwaysReserved(), c.ownNames()...)
}

// cachedNodeUID returns the UID of the Node that has the member's name. It may be called inside a transaction.
func (c *clusterFacts) cachedNodeUID(m *records.Member) (uid string, known bool) {
	if c.cache == nil || m.Role == api.RoleCluster {
		return "", false
	}
	return c.cache.NodeUID(m.Name)
}

// namesAPIServer reports whether the name is reserved, as the name of an API server's machine is.
func (f nameFacts) namesAPIServer(name string) bool {
	_, reserved := f.reserved.Name(name)
	return reserved
}

// checkUnreserved refuses a reserved name. An API server's certificate contains the name of its machine, which
// reserves that name. If isThatMachine is set, this one reason is ignored.
func (f nameFacts) checkUnreserved(name string, isThatMachine bool) error {
	reserved := f.reserved
	if isThatMachine && f.namesAPIServer(name) {
		reserved = reserved.Except(name, func(netip.Addr) bool { return false })
	}
	return checkUnreserved(reserved, name)
}

func checkUnreserved(reserved names.Reserved, name string) error {
	if why, isReserved := reserved.Name(name); isReserved {
		return api.Errorf(api.CodeNameReserved, "the name %s is reserved: it is %s", name, why).
			WithHint("no member's certificate may contain this name, so give the machine another one")
	}
	return nil
}
