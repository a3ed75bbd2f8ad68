package optional

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/rotation"
	"github.com/muster-k8s/muster/internal/server/ha"
)

const (
	// registrationWait is how long a step of a rotation waits for the registrations under a root that was just staged.
	registrationWait = 2 * time.Second
	registrationPoll = 100 * time.Millisecond
)

// RelayReports collects what each server knows about its relays, and tells a rotation of the root which relays are not
// ready. Every server has one, even without a relay, because the other servers of its store may have relays.
type RelayReports struct {
	ServerID string
	Group    ha.Group

	mu sync.Mutex
	// own has this server's relays, by address.
	own map[string]api.RelayStatus
}

// Update records the status of one of this server's relays, and passes it on to the other servers.
func (r *RelayReports) Update(status api.RelayStatus) {
	r.mu.Lock()
	defer r.mu.Unlock()

	if r.own == nil {
		r.own = map[string]api.RelayStatus{}
	}
	r.own[status.Address] = status
	r.Group.SetRelays(r.sorted())
}

// sorted returns this server's relays. The caller holds r.mu.
func (r *RelayReports) sorted() []api.RelayStatus {
	var all []api.RelayStatus
	for _, address := range slices.Sorted(maps.Keys(r.own)) {
		all = append(all, r.own[address])
	}
	return all
}

// relayReport is one server's view of one relay.
type relayReport struct {
	api.RelayStatus
	// holder names the relay, and also the server if there are several. Its LastSeen is set if that server is down.
	holder rotation.Holder
}

// all returns the reports of all servers. It leaves out the old report of a server that is down, if a running server
// uses the same relay.
func (r *RelayReports) all(ctx context.Context) ([]relayReport, error) {
	var group api.Status
	if err := r.Group.AddStatus(ctx, &group); err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(group.Servers, func(s api.ServerStatus) bool { return s.ID == r.ServerID })

	r.mu.Lock()
	self := api.ServerStatus{Server: api.Server{ID: r.ServerID}, Relays: r.sorted()}
	r.mu.Unlock()

	var current, outdated []relayReport
	for _, server := range append(others, self) {
		for _, status := range server.Relays {
			report := relayReport{RelayStatus: status, holder: rotation.Holder{Name: status.Address}}
			if len(others) > 0 {
				report.holder.Name += " (of server " + server.ID + ")"
			}
			if server.State == api.ServerStopped || server.State == api.ServerSilent {
				report.holder.LastSeen = server.SeenAt
				outdated = append(outdated, report)
			} else {
				current = append(current, report)
			}
		}
	}

	outdated = slices.DeleteFunc(outdated, func(old relayReport) bool {
		return slices.ContainsFunc(current, func(report relayReport) bool { return report.Address == old.Address })
	})
	return append(current, outdated...), nil
}

// NotReady implements [rotation.PinHolders]. A relay is ready once each of its servers is registered there under the
// pin that will sign.
func (r *RelayReports) NotReady(ctx context.Context, step rotation.RootStep) ([]rotation.Unready, error) {
	reports, err := r.awaitRegistrations(ctx, step)
	if err != nil {
		return nil, err
	}

	// An abort must stay possible while a relay is down. The relay has no state that the abort would outdate.
	isAbort := step.Step == api.RotateAbort
	needed := step.Needed.String()
	refusing := rotation.Unready{
		Problem: "these relays have not accepted the pin " + needed,
		Fix:     "add that pin to each relay's --allow-server, or upgrade the relay",
	}
	unreachable := rotation.Unready{
		Problem:  "these relays are down, or accept none of the server's pins",
		Fix:      "start each relay with --allow-server " + needed + ", or remove it from the server's --relay",
		WarnOnly: isAbort,
	}
	unknown := rotation.Unready{
		Problem:  "these relays cannot be checked, because their servers are down",
		Fix:      "start each server, or run `muster delete server ID`",
		WarnOnly: isAbort,
	}
	stillListing := rotation.Unready{
		Problem:  "the holder of the retired root's key can use these relays as long as they list its pin",
		Fix:      "in each relay's --allow-server, replace the retired pin with " + needed,
		WarnOnly: true,
	}

	for _, report := range reports {
		switch {
		case slices.Contains(report.Registered, step.Needed):
			// An older relay does not say which pins it lists.
			mayListRetired := len(report.Allowed) == 0 || listsAny(report.RelayStatus, step.After.Former)
			if step.Step == api.RotateRetire && mayListRetired {
				stillListing.Holders = append(stillListing.Holders, report.holder)
			}
		case !report.holder.LastSeen.IsZero():
			unknown.Holders = append(unknown.Holders, report.holder)
		case len(report.Registered) == 0:
			unreachable.Holders = append(unreachable.Holders, report.holder)
		default:
			refusing.Holders = append(refusing.Holders, report.holder)
		}
	}
	return []rotation.Unready{refusing, unreachable, unknown, stillListing}, nil
}

// listsAny reports whether a relay has said that one of the pins is in its --allow-server.
func listsAny(relay api.RelayStatus, pins []api.Pin) bool {
	return slices.ContainsFunc(relay.Allowed, func(pin api.Pin) bool { return slices.Contains(pins, pin) })
}

// awaitRegistrations returns the reports once every relay that a server reaches has accepted the pin, or else after
// registrationWait.
func (r *RelayReports) awaitRegistrations(ctx context.Context, step rotation.RootStep) ([]relayReport, error) {
	mayAcceptSoon := func(report relayReport) bool {
		return len(report.Registered) > 0 && !slices.Contains(report.Registered, step.Needed)
	}

	deadline := time.After(step.Patience(registrationWait))
	for {
		reports, err := r.all(ctx)
		if err != nil || !slices.ContainsFunc(reports, mayAcceptSoon) {
			return reports, err
		}
		select {
		case <-time.After(registrationPoll):
		case <-deadline:
			return reports, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
