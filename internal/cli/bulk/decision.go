package bulk

import (
	"fmt"

	"github.com/muster-k8s/muster/api"
)

// WhyByName returns why a member needs a decision of its own, or "". A selection only decides about a member's own key,
// and only if no other machine asks for the name.
func WhyByName(m api.Member) string {
	switch {
	case m.State == api.StateLocked:
		return "it is locked"
	case m.State == api.StatePending && len(m.Candidates) > 0:
		return fmt.Sprintf("%d keys ask for its name", len(m.Candidates)+1)
	case len(m.Candidates) > 0:
		return "another key waits to take its place"
	}
	return ""
}

// IsReturning reports whether a member is pending, and has been active before. Denying such a member revokes it.
func IsReturning(m api.Member) bool {
	// A pending member has a reason only if it is pending again.
	return m.State == api.StatePending && (m.Reason != "" || !m.SyncedAt.IsZero())
}
