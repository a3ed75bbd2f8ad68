package api

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"
)

// The routes of the rollout. Each returns the [Rollout].
const (
	PathRollout       = "/v1/admin/rollout"
	PathRolloutPause  = "/v1/admin/rollout/pause"
	PathRolloutResume = "/v1/admin/rollout/resume"
)

// KubeletSettings are the parts of a kubelet's configuration that come from the server.
type KubeletSettings struct {
	// Config is the cluster's KubeletConfiguration as YAML, if the cluster publishes one.
	Config string `json:"config,omitempty"`
	// Patch is the grant's [GrantSpec.Kubelet].
	Patch json.RawMessage `json:"patch,omitempty"`
}

// KubeletRevision identifies [KubeletSettings] by the first 16 hex digits of the SHA-256 of each part.
type KubeletRevision struct {
	// Config is empty for a node that builds on a configuration file of its own.
	Config string `json:"config,omitempty"`
	// Patch is empty if there is no patch. The hash covers the patch as a sync sends it, without white space.
	Patch string `json:"patch,omitempty"`
}

// Revision returns the revision of the settings. ownConfig is [KubeletState.OwnConfig].
func (s KubeletSettings) Revision(ownConfig bool) KubeletRevision {
	var revision KubeletRevision
	if !ownConfig {
		revision.Config = shortHash([]byte(s.Config))
	}
	if len(s.Patch) > 0 {
		// Marshal removes the white space that a stored copy may have. Malformed JSON has been refused before.
		compact, _ := json.Marshal(s.Patch)
		revision.Patch = shortHash(compact)
	}
	return revision
}

func shortHash(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:8])
}

// RolloutState says whether changes to the kubelets' configuration are reaching the nodes.
type RolloutState string

// The values of [RolloutState].
const (
	// RolloutComplete means that every node that is online and takes part has the current settings.
	RolloutComplete RolloutState = "complete"
	// RolloutProgressing means that some nodes are still waiting for their turn.
	RolloutProgressing RolloutState = "progressing"
	// RolloutPaused means that an administrator holds back all changes.
	RolloutPaused RolloutState = "paused"
	// RolloutStopped means that a change broke a kubelet, so no other node takes it.
	RolloutStopped RolloutState = "stopped"
)

// RolloutStates returns every value of [RolloutState].
func RolloutStates() []RolloutState {
	return []RolloutState{RolloutComplete, RolloutProgressing, RolloutPaused, RolloutStopped}
}

// Rollout describes how far the current [KubeletSettings] have got.
type Rollout struct {
	State RolloutState `json:"state"`
	// Reason says why the rollout is stopped or paused, and Since says when that happened.
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	// FailedMember is the member on which a stopped rollout failed.
	FailedMember string `json:"failedMember,omitempty"`
	// Canary is the member that is the first to try a change, while it does so.
	Canary string `json:"canary,omitempty"`
	// Restarting lists the members that have permission to restart their kubelets now.
	Restarting []string `json:"restarting,omitempty"`

	// Updated counts the nodes that have the current settings. Waiting and Offline count the nodes that do not.
	Updated int `json:"updated"`
	Waiting int `json:"waiting"`
	Offline int `json:"offline"`
	// Unmanaged counts the nodes whose agents do not restart the kubelet. They get a change once the canary has passed.
	Unmanaged int `json:"unmanaged"`
	// Unhealthy counts those of all these nodes whose agents report a problem.
	Unhealthy int `json:"unhealthy"`
}
