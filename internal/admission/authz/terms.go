package authz

import (
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Terms are the settings of a grant that limit what its members are given.
type Terms struct {
	// Services includes the Vault service if the grant lets members log in to Vault.
	Services []string
	// Profiles has the names of the certificates that the grant gives.
	Profiles []string
	Reattest bool
	TTL      time.Duration
	// Boot is nil unless the grant has tpm.quote.
	Boot *BootRule

	offlineLimits []records.OfflineLimit
}

// TermsOf returns the terms of a stored grant.
func TermsOf(g *records.Grant) Terms {
	spec := g.Document.Spec
	services := spec.Services
	if spec.Secrets.VaultLogin {
		services = append(slices.Clone(services), api.ServiceVault)
	}
	return Terms{
		Services:      services,
		Profiles:      g.ProfileNames(),
		Reattest:      spec.Reattest,
		TTL:           time.Duration(spec.TTL),
		Boot:          bootRuleOf(spec),
		offlineLimits: g.OfflineLimits(),
	}
}

// MaxOffline returns the grant's maxOffline, or zero if it has none.
func (t Terms) MaxOffline() time.Duration {
	if len(t.offlineLimits) == 0 {
		return 0
	}
	return time.Duration(t.offlineLimits[len(t.offlineLimits)-1].Limit)
}

// Conditions are all that a decision depends on, besides the member and the caller.
type Conditions struct {
	Terms
	Now time.Time
	// Uptime returns the stored record of outages, or nil. That record changes often. Reading it through a function
	// means that a transaction depends on the record only when the decision needs it.
	Uptime func() *records.Uptime
	// Heartbeat is the interval at which running servers update that record.
	Heartbeat time.Duration
}

// ConditionsIn returns the conditions for a decision in a transaction.
func ConditionsIn(tx *ledger.Tx, terms Terms, heartbeat time.Duration) Conditions {
	return Conditions{
		Terms:     terms,
		Now:       tx.Now(),
		Uptime:    func() *records.Uptime { return records.Uptimes.Get(tx, records.Only) },
		Heartbeat: heartbeat,
	}
}

// TooLongOffline reports whether a member is past its grant's maxOffline.
func (c Conditions) TooLongOffline(absence records.Absence) bool {
	sinceLastSeen := records.Period{From: absence.LastSeen, To: c.Now}
	return c.exceedsLimit(sinceLastSeen, absence.RunsAsService) ||
		c.exceedsLimit(absence.BeforeRestore, absence.RunsAsService)
}

func (c Conditions) exceedsLimit(offline records.Period, runsAsService bool) bool {
	if c.MaxOffline() == 0 || offline.Length() <= c.MaxOffline() {
		return false
	}
	if !runsAsService {
		return true
	}

	// A running agent is not to blame for the time in which no server ran, or for a limit that it could not know.
	outages := c.Uptime().AfterHeartbeat(c.Now, c.Heartbeat, false).Outages
	for _, limit := range c.offlineLimits {
		if offline.Since(limit.Since).LengthWithout(outages) > time.Duration(limit.Limit) {
			return true
		}
	}
	return false
}
