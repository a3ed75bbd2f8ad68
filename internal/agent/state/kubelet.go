package state

import (
	"time"

	"github.com/muster-k8s/muster/api"
)

// Kubelet is what an agent remembers about the kubelet that it restarts. It is zero for any other agent.
type Kubelet struct {
	// Config is the last good text of kubelet.yaml, and Revision identifies the settings that it was built from.
	Config   string              `json:"config,omitempty"`
	Revision api.KubeletRevision `json:"revision,omitzero"`

	// Trial is saved before a new configuration is written. An agent that finds it at startup rolls the change back.
	Trial *Trial `json:"trial,omitempty"`
	// Rejected is the last trial, if it failed and the same configuration is still wanted.
	Rejected *Trial `json:"rejected,omitempty"`
	// OwnSettingsFailed is set from the failure of a change to the machine's own base or patch until the kubelet has
	// its wanted configuration again. A failure in the meantime may not be the fault of the server's settings.
	OwnSettingsFailed bool `json:"ownSettingsFailed,omitempty"`
	// Result is the end of the last turn, until the server has received it.
	Result *api.TurnRequest `json:"result,omitempty"`

	// ServingCertDue is set while the kubelet may still be serving an earlier certificate. From RestartBy on, that
	// certificate is so close to its expiry that the agent restarts the kubelet without a turn.
	ServingCertDue bool      `json:"servingCertDue,omitempty"`
	RestartBy      time.Time `json:"restartBy,omitzero"`
}

// Trial is an attempt to run the kubelet with a new configuration.
type Trial struct {
	// Digest is the hash of the new configuration.
	Digest string `json:"digest"`
	// WasUnhealthy is set if the kubelet was unhealthy before the trial.
	WasUnhealthy bool `json:"wasUnhealthy,omitempty"`
	// Turn is the request that the server granted. Its Failure is set once the trial has failed.
	Turn api.TurnRequest `json:"turn"`
}
