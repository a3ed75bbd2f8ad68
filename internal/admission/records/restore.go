package records

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
)

const (
	// minGracePeriod covers a member whose first certificates were issued after the backup.
	minGracePeriod = 7 * 24 * time.Hour
	// kubeletReloadTime is enough for a kubelet to load a new certificate. A kubelet checks every 5 minutes.
	kubeletReloadTime = 15 * time.Minute
)

// GracePeriod is the time after a restore in which a member may hold certificates that its record does not list. Until
// the period ends, any certificate that identifies the node is accepted, unless it is refused by fingerprint.
type GracePeriod struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
	// Synced is set by the member's first sync after the restore.
	Synced bool `json:"heard,omitempty"`
	// Offline is the period for which the member had been offline when the backup was made. If that period exceeds
	// maxOffline, the member still needs approval after the restore.
	Offline Period `json:"offline,omitzero"`
}

// AwaitsSync reports whether the store was restored and the member has not synced since.
func (g GracePeriod) AwaitsSync() bool { return !g.From.IsZero() && !g.Synced }

// Restored takes a key and a value from a backup, and returns the value to write to a store that is restored now. It
// starts the grace period of each member that is in service, and returns every other value unchanged.
func Restored(key string, value []byte, backedUpAt, now time.Time) []byte {
	var m Member
	if !strings.HasPrefix(key, string(Members)) || json.Unmarshal(value, &m) != nil || !m.IsInService() {
		return value
	}

	length := minGracePeriod
	for _, cert := range m.LatestCertificates() {
		length = max(length, cert.NotAfter.Sub(cert.IssuedAt))
	}

	absence := m.Absence()
	offline := Period{From: absence.LastSeen, To: backedUpAt}
	if absence.BeforeRestore.Length() > offline.Length() {
		offline = absence.BeforeRestore
	}

	m.Grace = GracePeriod{From: now, Until: now.Add(length), Offline: offline}
	changed, err := json.Marshal(m)
	if err != nil {
		return value
	}
	return changed
}

// ShortenGrace ends the member's grace period, or brings its end closer. Call it before the request enters the member's
// history. The response to the request makes the agent replace every certificate that the record does not list.
func (m *Member) ShortenGrace(request api.SyncRequest, now time.Time) {
	grace := &m.Grace
	isFirstSync := !grace.Synced
	nothingLost := request.Counter == m.History.Counter+1 && m.Requested == nil
	if now.After(grace.Until) || (isFirstSync && nothingLost) {
		*grace = GracePeriod{}
		return
	}

	grace.Synced = true
	if isFirstSync && grace.Until.Sub(now) > kubeletReloadTime {
		grace.Until = now.Add(kubeletReloadTime)
	}
}
