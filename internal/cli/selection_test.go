package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestSelectionSkipsLockedMembersAndNeverRevokesByADenial(t *testing.T) {
	approval, denial := &decision{}, &decision{isDenial: true}
	locked := api.Member{State: api.StateLocked}
	returning := api.Member{State: api.StatePending, Reason: "it was offline for too long"}

	must.Contain(t, approval.whyByName(locked), "locked")
	must.Contain(t, denial.whyByName(returning), "would revoke it")
	must.Equal(t, "why an approval skips a returning member", approval.whyByName(returning), "")
}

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
		must.Equal(t, "health", describeHealth(member, now), want)
	}
}

func TestTableRepeatsItsHeadingsOnlyForAPerson(t *testing.T) {
	wanted := map[bool]string{
		false: "A  B\nx  -\nlonger  \\x1b\ny       z\n",
		true:  "A  B\nx  -\nA       B\nlonger  \\x1b\ny       z\n",
	}
	for atTerminal, want := range wanted {
		var out strings.Builder
		table := &growingTable{headings: []string{"A", "B"}, mayRepeatHeadings: atTerminal}
		for _, row := range [][]string{{"x", ""}, {"longer", "\x1b"}, {"y", "z"}} {
			must.Do(table.write(&out, [][]string{row}))
			must.Do(table.write(&out, nil))
		}
		must.Equal(t, "the table", out.String(), want)
	}
}
