package condition_test

import (
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/condition"
	"github.com/muster-k8s/muster/test/must"
)

func TestHealthIsOKOnlyIfNothingIsWrong(t *testing.T) {
	now := time.Now()
	issued := func(hoursAgo time.Duration) []api.Certificate {
		at := now.Add(-hoursAgo * time.Hour)
		return []api.Certificate{{Profile: api.ProfileKubelet, IssuedAt: at, NotAfter: at.Add(10 * time.Hour)}}
	}
	changes := map[string]func(*api.Member){
		"ok":                func(*api.Member) {},
		"":                  func(m *api.Member) { m.State = api.StateLocked },
		"expired":           func(m *api.Member) { m.Certificates = issued(11) },
		"overdue":           func(m *api.Member) { m.Certificates = issued(8) },
		"unhealthy:kubelet": func(m *api.Member) { m.Problems = []api.HealthProblem{{Check: api.HealthKubelet}} },
		"disconnected":      func(m *api.Member) { m.Connected = false },
		"joining":           func(m *api.Member) { m.Certificates, m.SyncedAt = nil, time.Time{} },
	}
	for want, change := range changes {
		member := api.Member{State: api.StateActive, Connected: true, SyncedAt: now, Certificates: issued(1)}
		change(&member)
		must.Equal(t, "health", condition.Of(member, now).Health, want)
	}
}

func TestFixSaysThatDenyingAMemberWhichHasBeenActiveRevokesIt(t *testing.T) {
	now := time.Now()
	expired := api.Certificate{Profile: api.ProfileKubelet, NotAfter: now.Add(-time.Hour)}
	member := api.Member{Name: "a", State: api.StatePending, Certificates: []api.Certificate{expired}}
	must.Contain(t, condition.Of(member, now).Concerns[0].Fix, "`muster deny a` to revoke it")
}
