package describe

import (
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// KeyRotation says how far the latest rotation of a member's key has come. It returns "" if there was none.
func KeyRotation(m api.Member) string {
	rotation := m.KeyRotation
	if rotation == nil {
		return ""
	}

	switch rotation.Stage {
	case api.KeyRotationRequested:
		return fmt.Sprintf("pending, requested by %s at %s; %s",
			rotation.RequestedBy, display.TimeWithAge(rotation.RequestedAt), whyRotationIsPending(m))
	case api.KeyRotationRenewing:
		return "the member key is replaced; waiting for the agent to renew the certificates and run its hooks"
	}

	text := "complete"
	if !rotation.RefuseOldCertificatesAt.IsZero() {
		text += "; the old certificates are refused from " + display.TimeWithAge(rotation.RefuseOldCertificatesAt)
	}
	if !rotation.Confirmed {
		text += "; the new key is not confirmed, so the old key can still lock the member"
	}
	return text
}

func whyRotationIsPending(m api.Member) string {
	for _, problem := range m.Problems {
		if problem.Check == api.HealthKeyRotation {
			return problem.Reason
		}
	}

	switch {
	case m.State != api.StateActive:
		return "the member is " + string(m.State)
	case m.KeyRotation.AgentTooOld:
		return "the agent is too old to rotate its key, so upgrade muster on the machine"
	default:
		return "waiting for the agent's next sync"
	}
}
