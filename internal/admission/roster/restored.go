package roster

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	// leastAmnesty covers a member whose first certificates came after the backup.
	leastAmnesty = 7 * 24 * time.Hour
	// changeOver lets a kubelet, which looks every 5 minutes, take up a new certificate.
	changeOver = 15 * time.Minute
)

// amnesty is the time after a restore in which a member may hold certificates
// that its record lacks. Until it ends, any that bears the node's name passes,
// unless it is refused by fingerprint.
type amnesty struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
	// Heard is set by the member's first sync since.
	Heard bool `json:"heard,omitempty"`
	// Offline is the time that the member had been offline when the backup was
	// made. If that is past maxOffline, the restore does not forgive it.
	Offline period `json:"offline,omitzero"`
}

// awaitsSync reports whether the store was restored and the member has not synced since.
func (a amnesty) awaitsSync() bool { return !a.From.IsZero() && !a.Heard }

// Restored returns a record of a backup as a store that is restored now must hold it.
func Restored(key string, value []byte, backedUpAt, now time.Time) []byte {
	var m member
	if !strings.HasPrefix(key, string(members)) || json.Unmarshal(value, &m) != nil || !m.Admitted || !m.counts() {
		return value
	}
	life := leastAmnesty
	for _, cert := range m.latest() {
		life = max(life, cert.NotAfter.Sub(cert.IssuedAt))
	}
	absent := m.absence()
	offline := period{absent.lastSeen, backedUpAt}
	if absent.beforeRestore.length() > offline.length() {
		offline = absent.beforeRestore
	}
	m.Amnesty = amnesty{From: now, Until: now.Add(life), Offline: offline}
	if changed, err := json.Marshal(m); err == nil {
		return changed
	}
	return value
}

// endAmnesty is for a sync that is about to enter the history. Its answer has
// the agent replace whatever the record lacks.
func (m *member) endAmnesty(req api.SyncRequest, now time.Time) {
	a := &m.Amnesty
	nothingLost := req.Counter == m.History.Counter+1 && m.Requested == nil
	switch {
	case now.After(a.Until), !a.Heard && nothingLost:
		*a = amnesty{}
	case !a.Heard && a.Until.Sub(now) > changeOver:
		a.Until, a.Heard = now.Add(changeOver), true
	default:
		a.Heard = true
	}
}

// checkRestoredNode suspends a member whose Node is not the one that the backup
// knew. The member may have been removed since, and its name given to another machine.
func (r *Roster) checkRestoredNode(tx *ledger.Tx, m *member) error {
	if !m.Amnesty.awaitsSync() || m.suspended() {
		return nil
	}
	if uid, _ := r.cachedNodeUID(m); uid == "" || m.ownsNode(uid) {
		return nil
	}
	return r.suspend(tx, m, "the store was restored, and Node "+m.Name+" is not the Node that it had in the backup")
}
