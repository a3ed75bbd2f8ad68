package api

// PathHealth takes a member's [Health]. An agent sends it whenever it differs from [SyncResponse.Health].
const PathHealth = "/v1/health"

// The limits of a [Health].
const (
	MaxHealthProblems = 16
	// MaxReasonBytes limits [HealthProblem.Reason] and [TurnRequest.Failure].
	MaxReasonBytes = 1000
)

// Health is what an agent reports about its machine.
type Health struct {
	// Problems is empty for a healthy member.
	Problems []HealthProblem `json:"problems,omitempty"`
	// Kubelet is set by an agent that restarts its kubelet itself, and so takes part in rollouts.
	Kubelet *KubeletState `json:"kubelet,omitempty"`
}

// HealthCheck names the part of a machine that has a problem.
type HealthCheck string

// The values of [HealthCheck]. A later agent may report other values.
const (
	// HealthKubelet means that the kubelet does not run, or fails its own health check.
	HealthKubelet HealthCheck = "kubelet"
	// HealthKubeletConfig means that the kubelet's configuration is out of date, because the new configuration could
	// not be built or was rolled back.
	HealthKubeletConfig HealthCheck = "kubelet-config"
	// HealthOnChange means that the agent's --on-change command fails.
	HealthOnChange HealthCheck = "on-change"
	// HealthFiles means that the agent cannot write a file.
	HealthFiles HealthCheck = "files"
	// HealthKeyRotation means that the agent cannot replace the member key.
	HealthKeyRotation HealthCheck = "key-rotation"
	// HealthListen means that the agent cannot listen on an address of --forward or --metrics-listen.
	HealthListen HealthCheck = "listen"
	// HealthBoot means that the member's grant has [TPMSpec.Quote], and that the machine has not proved a boot which
	// the grant accepts. The server reports this problem, and not the agent.
	HealthBoot HealthCheck = "boot"
)

// HealthProblem is one reason why a member is unhealthy.
type HealthProblem struct {
	Check  HealthCheck `json:"check"`
	Reason string      `json:"reason"`
}

// KubeletState says how far a node is in a rollout.
type KubeletState struct {
	// Revision identifies the settings that the kubelet's configuration was built from.
	Revision KubeletRevision `json:"revision"`
	// OwnConfig is set for a node that builds on a configuration file of its own, and not on the cluster's.
	OwnConfig bool `json:"ownConfig,omitempty"`
	// CanTest is set while the node has no problem of its own, and so can tell whether new settings break a kubelet.
	CanTest bool `json:"canTest,omitempty"`
}
