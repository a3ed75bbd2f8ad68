package api

// ClusterSpec is the part of a grant that only role cluster has.
type ClusterSpec struct {
	// ClusterRole is bound to each member, in its own namespace on the hub.
	ClusterRole string `json:"clusterRole,omitempty"`
}

// ProfileCluster is the built-in profile of role cluster. Its user is
// ClusterPrefix, the cluster's name, a colon and the agent's name.
const (
	ProfileCluster = "cluster"
	ClusterPrefix  = "muster:cluster:"
)

// The names of what muster keeps on a hub.
const (
	// ClusterGroup and ClusterResource are those of the object for each cluster.
	ClusterGroup    = "muster-k8s.github.io"
	ClusterResource = "memberclusters"
	// DefaultClusterRole is the default of [ClusterSpec.ClusterRole].
	DefaultClusterRole = "muster-cluster"
	// LeaseRole is bound besides any other, so that the agent can renew ClusterLease.
	LeaseRole    = "muster-cluster-lease"
	ClusterLease = "muster-agent"
)

// HubSecret is the Secret on a spoke that holds its credentials for the hub, under these keys.
const (
	HubSecret = "hub-kubeconfig" //nolint:gosec // a name

	HubKubeconfigKey = "kubeconfig"
	HubCertKey       = "tls.crt"
	HubKeyKey        = "tls.key"
	HubClusterKey    = "cluster-name"
	HubAgentKey      = "agent-name"
)
