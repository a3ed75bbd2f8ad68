package health

import (
	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/view"
	"github.com/muster-k8s/muster/internal/lib/metrics"
	"github.com/muster-k8s/muster/internal/server/links"
	"github.com/muster-k8s/muster/internal/wire/punch"
)

// This file reports the gauges that have the label "grant". Each stored grant has all of them, even without members.

// reportGrants reports nothing until all members have been read, because a partial count would look like a loss.
func (m *Metrics) reportGrants(report metrics.Report, open []links.MemberLink) {
	linkedKeys := make(map[api.KeyID]bool, len(open))
	linksByGrant := map[string][]api.Link{}
	for _, l := range open {
		linkedKeys[l.Key] = true
		linksByGrant[l.Grant] = append(linksByGrant[l.Grant], l.Link)
	}

	byGrant, complete := m.Monitor.Admission.Access.CensusByGrant(linkedKeys)
	if !complete {
		return
	}
	for grant, census := range byGrant {
		reportForGrant := func(name, help string, value float64, labels ...string) {
			report(name, help, value, append([]string{"grant", grant}, labels...)...)
		}
		reportGrantMembers(reportForGrant, census)
		reportGrantLinks(reportForGrant, census, linksByGrant[grant])
	}
}

func reportGrantMembers(report metrics.Report, census *view.GrantCensus) {
	for _, state := range api.States() {
		report("grant_members", "Members, by grant and state.", float64(census.ByState[state]), "state", string(state))
	}
	report("grant_members_overdue", "Members with a certificate that is past 70% of its lifetime, and not renewed.",
		float64(census.Overdue))
	report("grant_members_expired", "Overdue members whose certificate has expired.", float64(census.Expired))
	report("grant_members_unhealthy", unhealthyHelp, float64(census.Unhealthy))
	report("grant_keys_waiting", "Keys that wait to take a member's place.", float64(census.Candidates))
}

func reportGrantLinks(report metrics.Report, census *view.GrantCensus, open []api.Link) {
	report("grant_links", "Keys that hold a link to this server.", float64(len(open)))
	punch.ReportPaths(report, "grant_", open)

	report("grant_links_expected", "Active members whose agents run as a service, and so should have a link.",
		float64(census.LinksExpected))
	report("grant_members_linked", "Members that should have a link, and have one to this server.",
		float64(census.Linked))
	report("grant_members_overdue_linked", "Members that are linked to this server, and are overdue all the same.",
		float64(census.OverdueLinked))
	report("grant_members_unhealthy_offline", "Unhealthy members that lack their expected link to this server.",
		float64(census.UnhealthyOffline))
}
