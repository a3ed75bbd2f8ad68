package records

import "time"

// Rollout is the state of the rollout of the kubelets' settings. Package rollout explains it.
type Rollout struct {
	// Pause is set while an administrator holds back all changes.
	Pause *Pause `json:"pause,omitempty"`
	// Canary is the test of settings that are not released yet, while the test is in progress.
	Canary *KubeletTest `json:"canary,omitempty"`
	// Failure is the last test that failed. It stops the rollout for as long as the same settings are current.
	Failure *KubeletTest `json:"failure,omitempty"`
}

// Pause says who paused the rollout, and when.
type Pause struct {
	Actor string    `json:"actor"`
	Since time.Time `json:"since"`
}

// KubeletTest is one member's attempt to run its kubelet with new settings.
type KubeletTest struct {
	Member   string          `json:"member"`
	Grant    string          `json:"grant"`
	Revision KubeletRevision `json:"revision"`
	// Time is when the test began, or when it failed.
	Time time.Time `json:"time"`
	// Reason says why the test failed.
	Reason string `json:"reason,omitempty"`
}
