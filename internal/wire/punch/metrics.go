package punch

import (
	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/metrics"
)

// ReportPaths reports how many links take each path, and why the relayed links are relayed. The names of the two gauges
// start with the prefix.
func ReportPaths(report metrics.Report, prefix string, links []api.Link) {
	var direct, punched, relayed int
	byReason := map[api.RelayReason]int{}
	for _, l := range links {
		switch {
		case l.Relayed:
			relayed++
			byReason[l.RelayReason]++
		case l.Punched:
			punched++
		default:
			direct++
		}
	}

	const pathHelp = "Links, by path: direct from the start, direct after hole punching, or through a relay."
	report(prefix+"links_by_path", pathHelp, float64(direct), "path", "direct")
	report(prefix+"links_by_path", pathHelp, float64(punched), "path", "punched")
	report(prefix+"links_by_path", pathHelp, float64(relayed), "path", "relayed")

	for _, reason := range Reasons() {
		report(prefix+"links_relayed", "Relayed links, by the reason why they are not direct.",
			float64(byReason[reason]), "reason", string(reason))
	}
}
