package records

import (
	"slices"

	"github.com/muster-k8s/muster/api"
)

// Health is the stored form of [api.Health].
type Health struct {
	Problems []HealthProblem `json:"problems,omitempty"`
	Kubelet  *KubeletState   `json:"kubelet,omitempty"`
}

// HealthProblem is the stored form of [api.HealthProblem].
type HealthProblem struct {
	Check  api.HealthCheck `json:"check"`
	Reason string          `json:"reason"`
}

// KubeletState is the stored form of [api.KubeletState].
type KubeletState struct {
	Revision  KubeletRevision `json:"revision"`
	OwnConfig bool            `json:"ownConfig,omitempty"`
	CanTest   bool            `json:"canTest,omitempty"`
}

// KubeletRevision is the stored form of [api.KubeletRevision].
type KubeletRevision struct {
	Config string `json:"config,omitempty"`
	Patch  string `json:"patch,omitempty"`
}

// HealthOf returns the stored form of a report.
func HealthOf(public api.Health) Health {
	var stored Health
	for _, problem := range public.Problems {
		stored.Problems = append(stored.Problems, HealthProblem(problem))
	}
	if k := public.Kubelet; k != nil {
		revision := KubeletRevision(k.Revision)
		stored.Kubelet = &KubeletState{Revision: revision, OwnConfig: k.OwnConfig, CanTest: k.CanTest}
	}
	return stored
}

// Public returns the API's form of the report.
func (h Health) Public() api.Health {
	var public api.Health
	for _, problem := range h.Problems {
		public.Problems = append(public.Problems, api.HealthProblem(problem))
	}
	if k := h.Kubelet; k != nil {
		revision := api.KubeletRevision(k.Revision)
		public.Kubelet = &api.KubeletState{Revision: revision, OwnConfig: k.OwnConfig, CanTest: k.CanTest}
	}
	return public
}

// Problems returns what the member's agent last reported as wrong. The report of a revoked member no longer counts.
func (m *Member) Problems() []api.HealthProblem {
	if !m.HasValidKey() {
		return nil
	}
	return m.Health.Public().Problems
}

// RunsKubelet reports whether the member is active, and has been given a certificate for a kubelet.
func (m *Member) RunsKubelet() bool {
	isKubelets := func(c Certificate) bool { return c.Profile == api.ProfileKubelet }
	return m.State == api.StateActive && slices.ContainsFunc(m.Certificates, isKubelets)
}
