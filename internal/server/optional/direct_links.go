package optional

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/server/links"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/wire/punch"
)

// DirectLinks is the part that serves the API on the direct paths that hole punching has made. A server has this part
// if it uses any relay.
type DirectLinks struct {
	part.Base
	Puncher  *links.Puncher
	Registry *links.Registry

	// Frontend and Handler are the same as on the server's own port.
	Frontend *httpapi.Frontend
	Handler  http.Handler
}

// Endpoints returns the API for the direct paths.
func (d *DirectLinks) Endpoints(context.Context) []part.Endpoint {
	return []part.Endpoint{{Listener: d.Frontend.Listener(d.Puncher.Listener()), Handler: d.Handler}}
}

// Examine reports the relayed links, with one result for each reason. A relayed link works, so none is a failure.
func (d *DirectLinks) Examine(_ context.Context, exam *part.Exam) {
	all := d.Registry.Statuses()
	membersByReason := map[api.RelayReason][]string{}
	for _, l := range all {
		if l.Relayed {
			membersByReason[l.RelayReason] = append(membersByReason[l.RelayReason], l.Member)
		}
	}
	if len(membersByReason) == 0 {
		exam.Server.Pass("links", "this server has %s, and none goes through a relay", display.Count(len(all), "link"))
	}

	for _, reason := range slices.Sorted(maps.Keys(membersByReason)) {
		members := slices.Sorted(slices.Values(membersByReason[reason]))
		explanation := punch.Explain(reason)
		detail := fmt.Sprintf("these members' links are relayed, because %s: %s",
			explanation.Cause, display.ShortList(members))
		explanation.Record(exam.Server, "links", detail)
	}
}
