package api

// ClusterSpec holds the settings that only a grant with role cluster has.
type ClusterSpec struct {
	// ClusterRole names the ClusterRole that each member gets in its own namespace on the hub. The default is
	// muster-cluster.
	ClusterRole string `json:"clusterRole,omitempty"`
}

// The identity of a member cluster on its hub.
const (
	// ProfileCluster is the built-in profile of [RoleCluster].
	ProfileCluster = "cluster"
	// ClusterPrefix starts the user name in that profile. The cluster's name, a colon and the agent's name follow.
	ClusterPrefix = "muster:cluster:"
)

// The names of the Kubernetes objects that muster keeps on a hub.
const (
	// ClusterGroup is the API group of the custom resource that represents a member cluster.
	ClusterGroup = "muster-k8s.github.io"
	// ClusterResource is the plural name of that custom resource.
	ClusterResource = "memberclusters"
	// DefaultClusterRole is the default of [ClusterSpec.ClusterRole].
	DefaultClusterRole = "muster-cluster"
	// LeaseRole is bound in addition to [ClusterSpec.ClusterRole], so that the agent can always renew its Lease.
	LeaseRole = "muster-cluster-lease"
	// ClusterLease is the Lease that a cluster's agent renews in its namespace on the hub.
	ClusterLease = "muster-agent"
)

// The Secret in which a member cluster's agent publishes the credentials for the hub, and the keys in that Secret.
const (
	// HubSecret is the name of the Secret.
	HubSecret = "hub-kubeconfig" //nolint:gosec // a name

	// HubKubeconfigKey holds a self-contained kubeconfig for the hub.
	HubKubeconfigKey = "kubeconfig"
	// HubCertKey holds the client certificate as PEM.
	HubCertKey = "tls.crt"
	// HubKeyKey holds the certificate's private key as PEM.
	HubKeyKey = "tls.key"
	// HubClusterKey holds the cluster's name, which is also the name of its namespace on the hub.
	HubClusterKey = "cluster-name"
	// HubAgentKey holds the agent's name.
	HubAgentKey = "agent-name"
)
