package cli

import (
	"fmt"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestMembersOfAnOlderServerAreAssessedLocallyWithOneWarning(t *testing.T) {
	var warnings []string
	filter := attentionFilter{warn: func(message string) { warnings = append(warnings, message) }}
	lacksHealth := func() bool { return false }

	blocks := &api.Condition{Concerns: []api.Concern{{Kind: api.ConcernRotation}}}
	assessed := []api.Member{{Name: "a", State: api.StateActive, Condition: blocks}}
	listed := filter.apply(assessed, time.Now(), lacksHealth)
	must.Equal(t, "members and warnings with a current server", fmt.Sprint(len(listed), len(warnings)), "1 0")

	for range 2 {
		listed = filter.apply([]api.Member{
			{Name: "fine", State: api.StateActive},
			{Name: "copied", State: api.StateLocked, Reason: "two machines use its key"},
		}, time.Now(), lacksHealth)
		must.Equal(t, "members", len(listed), 1)
		must.Contain(t, fmt.Sprint(attentionRow(listed[0])), "two machines", "`muster approve copied")
	}
	must.Equal(t, "warnings", len(warnings), 1)
}

func TestWarningSaysIfTheServerCannotKnowWhichMembersAreUnhealthy(t *testing.T) {
	var warning string
	filter := attentionFilter{warn: func(message string) { warning = message }}
	filter.apply([]api.Member{{Name: "a", State: api.StateActive}}, time.Now(), func() bool { return true })
	must.Contain(t, warning, "which members are unhealthy")
}
