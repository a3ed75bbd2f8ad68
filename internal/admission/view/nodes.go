package view

import (
	"time"

	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/rollout"
)

// VisitNodes calls visit for each active member that runs a kubelet, until visit returns false. visit must not call the
// Access. complete is false while the copy is still being loaded.
func (a *Access) VisitNodes(visit func(rollout.Node) bool) (complete bool) {
	complete = isClosed(a.loaded)
	now := a.config.Now()
	outages := a.uptime.Load().AfterHeartbeat(now, a.config.Heartbeat, false).Outages

	a.mu.RLock()
	defer a.mu.RUnlock()
	for _, m := range a.members {
		if !m.runsKubelet {
			continue
		}
		node := rollout.Node{Grant: m.standing.Grant, Health: m.health, Online: m.isOnline(now, outages)}
		if !visit(node) {
			break
		}
	}
	return complete
}

// isOnline reports whether the member's agent keeps running, and has not missed a sync while a server was up.
func (m member) isOnline(now time.Time, outages []records.Period) bool {
	absence, allowed := m.standing.Absence()
	sinceLastSeen := records.Period{From: absence.LastSeen, To: now}
	return absence.RunsAsService && sinceLastSeen.LengthWithout(outages) <= allowed
}
