package agent_test

import (
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestAgentWaitsAsLongAsAnOverloadedServerAsksButNotForEver(t *testing.T) {
	for asked, want := range map[time.Duration][2]time.Duration{
		5 * time.Second: {5 * time.Second, 10 * time.Second},
		time.Hour:       {15 * time.Second, 30 * time.Second},
	} {
		inRig(t, func(t *testing.T, r *rig) {
			r.onStep(func(what string) error {
				if what != "before join" {
					return nil
				}
				r.onStep(nil)
				return api.Errorf(api.CodeUnavailable, "the server is overloaded").WithRetryAfter(asked)
			})
			began := time.Now()
			must.Get(r.runOnce())
			if waited := time.Since(began); waited < want[0] || waited > want[1] {
				t.Errorf("asked to wait %s, it waited %s", asked, waited)
			}
		})
	}
}
