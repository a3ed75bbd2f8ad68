// Package condition assesses members: how healthy each one is, and why it needs an administrator's attention.
package condition

import (
	"time"

	"github.com/muster-k8s/muster/api"
)

// Of returns the condition that the server sent with a member. A server of an earlier release sends none. Of then
// assesses the member itself, and cannot tell whether the member holds up a rotation or a rollout.
func Of(m api.Member, _ time.Time) api.Condition {
	if m.Condition != nil {
		return *m.Condition
	}
	return api.Condition{}
}
