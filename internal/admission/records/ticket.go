package records

import (
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Ticket describes a ticket that contains a token. A public ticket has no record.
type Ticket struct {
	ID string `json:"name"`
	// Hash is the hash of the token's secret.
	Hash    []byte `json:"hash"`
	Grant   string `json:"grant"`
	GrantID string `json:"grantID"`
	// Member is set for an invitation's ticket, which is valid for this name alone.
	Member    string    `json:"member,omitempty"`
	Uses      int       `json:"uses"`
	Used      int       `json:"used"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt"`
	Cancelled bool      `json:"cancelled,omitempty"`
}

// IsCancelled reports whether the ticket was cancelled or its grant was deleted.
func (t *Ticket) IsCancelled(tx *ledger.Tx) bool {
	g := Grants.Get(tx, t.Grant)
	return t.Cancelled || g == nil || g.ID != t.GrantID
}

// State says whether the ticket has uses and time left.
func (t *Ticket) State(now time.Time) api.TicketState {
	switch {
	case t.Used >= t.Uses:
		return api.TicketSpent
	case !now.Before(t.ExpiresAt):
		return api.TicketExpired
	}
	return api.TicketValid
}

// Public returns what administrators see of the record.
func (t *Ticket) Public(now time.Time) *api.TicketRecord {
	return &api.TicketRecord{
		Name:      t.ID,
		Grant:     t.Grant,
		State:     t.State(now),
		Uses:      t.Uses,
		Used:      t.Used,
		CreatedAt: t.CreatedAt,
		ExpiresAt: t.ExpiresAt,
		Member:    t.Member,
	}
}
