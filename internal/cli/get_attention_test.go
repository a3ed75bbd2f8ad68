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

	blocks := &api.Condition{Concerns: []api.Concern{{Kind: api.ConcernRotation}}}
	listed := filter.apply([]api.Member{{Name: "a", State: api.StateActive, Condition: blocks}}, time.Now())
	must.Equal(t, "members and warnings with a current server", fmt.Sprint(len(listed), len(warnings)), "1 0")

	for range 2 {
		listed = filter.apply([]api.Member{
			{Name: "fine", State: api.StateActive},
			{Name: "copied", State: api.StateLocked, Reason: "two machines use its key"},
		}, time.Now())
		must.Equal(t, "members", len(listed), 1)
		must.Contain(t, fmt.Sprint(attentionRow(listed[0])), "two machines", "`muster approve copied")
	}
	must.Equal(t, "warnings", len(warnings), 1)
}
