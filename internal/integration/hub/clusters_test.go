package hub

import (
	"reflect"
	"testing"
	"time"

	coordination "k8s.io/api/coordination/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/test/must"
)

func describe(c meta.Condition) string { return string(c.Status) + " " + c.Reason }

func renewedAt(t time.Time) coordination.LeaseSpec {
	return coordination.LeaseSpec{RenewTime: new(meta.NewMicroTime(t))}
}

func TestOnlyAnActiveSpokeIsAccepted(t *testing.T) {
	for state, want := range map[api.State]string{
		api.StateActive:  "True Active",
		api.StatePending: "False Pending",
		api.StateLocked:  "False Locked",
		api.StateRevoked: "False Revoked",
	} {
		must.Equal(t, string(state), describe(acceptedCondition(roster.Spoke{State: state})), want)
	}
}

func TestSpokeIsAvailableWhileItHasRightsAndRenewsItsLease(t *testing.T) {
	now := time.Now()
	spoke := activeSpoke("paris")
	for name, c := range map[string]struct {
		spoke roster.Spoke
		lease coordination.LeaseSpec
		want  string
	}{
		"just in time":      {spoke, renewedAt(now.Add(-leaseDuration)), "True LeaseRenewed"},
		"too late":          {spoke, renewedAt(now.Add(-leaseDuration - time.Second)), "False LeaseExpired"},
		"far in the future": {spoke, renewedAt(now.Add(time.Hour)), "False LeaseExpired"},
		"never renewed":     {spoke, coordination.LeaseSpec{}, "Unknown LeaseNotRenewed"},
		"without rights":    {roster.Spoke{}, renewedAt(now), "False NotAccepted"},
	} {
		must.Equal(t, name, describe(availableCondition(c.spoke, c.lease, now)), c.want)
	}
}

func TestRenewalOfALeaseDoesNotChangeTheStatus(t *testing.T) {
	now := time.Now()
	before := statusOf(activeSpoke("paris"), renewedAt(now), clusterStatus{}, now)
	before.Conditions[1].LastTransitionTime = meta.NewTime(now.Add(-time.Hour))

	later := now.Add(time.Hour)
	renewed := statusOf(activeSpoke("paris"), renewedAt(later), before, later)
	must.Equal(t, "the same after a renewal", reflect.DeepEqual(renewed, before), true)
	expired := statusOf(activeSpoke("paris"), renewedAt(now), before, later)
	must.Equal(t, "the same without a renewal", reflect.DeepEqual(expired, before), false)
}
