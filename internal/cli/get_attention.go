package cli

import (
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/condition"
)

// attentionFilter completes `get members --needs-attention` for a server that is too old to apply the filter.
type attentionFilter struct {
	warn func(message string)
	// hasWarned keeps --watch from repeating the warning.
	hasWarned bool
}

// apply returns the members that need attention, each with its condition. lacksHealth reports whether the server is
// also too old to take health reports.
func (f *attentionFilter) apply(members []api.Member, now time.Time, lacksHealth func() bool) []api.Member {
	for i, m := range members {
		if m.Condition == nil && !f.hasWarned {
			f.hasWarned = true
			unknown := "hold up a rotation or a rollout"
			if lacksHealth() {
				unknown = "are unhealthy or hold up a rotation"
			}
			f.warn("the server is too old to say which members " + unknown +
				", so the list leaves those reasons out: upgrade the server")
		}
		members[i].Condition = new(condition.Of(m, now))
	}
	return slices.DeleteFunc(members, func(m api.Member) bool { return len(m.Condition.Concerns) == 0 })
}

func attentionRow(m api.Member) []string {
	var reasons, fixes []string
	for _, concern := range condition.Of(m, time.Now()).Concerns {
		reasons = append(reasons, concern.Reason)
		if !slices.Contains(fixes, concern.Fix) {
			fixes = append(fixes, concern.Fix)
		}
	}
	return []string{m.Name, string(m.State), m.Grant, strings.Join(reasons, "; "), strings.Join(fixes, "; ")}
}
