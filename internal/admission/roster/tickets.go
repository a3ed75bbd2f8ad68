package roster

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/token"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	defaultTicketTTL = api.Duration(24 * time.Hour)
	maxTicketUses    = 1_000_000
)

// Minted is the roster's part of a new ticket.
type Minted struct {
	Evidence api.EvidenceKind
	Output   api.Output
	// Token and Record are set for a grant that takes a token.
	Token  string
	Record *api.TicketRecord
}

// MintTicket makes a token for a grant that takes one. For any other grant it
// only checks the request, since a public ticket needs no record.
func (r *Roster) MintTicket(ctx context.Context, actor string, req api.TicketRequest) (minted Minted, err error) {
	if req.Uses < 0 || req.Uses > maxTicketUses {
		return minted, api.Errorf(api.CodeInvalid, "a ticket has 1 to %d uses", maxTicketUses)
	}
	err = r.Ledger.Update(ctx, func(tx *ledger.Tx) (err error) {
		minted, err = mint(tx, actor, req, "")
		return err
	})
	return minted, err
}

// mint makes a ticket that is good for the named member alone, or with "" for any.
func mint(tx *ledger.Tx, actor string, req api.TicketRequest, member string) (minted Minted, err error) {
	g := grants.Get(tx, req.Grant)
	if g == nil {
		return minted, notFound("grant", req.Grant)
	}
	if minted.Evidence, minted.Output = g.Grant.Spec.Evidence.Kind(), g.Grant.Spec.Output; minted.Evidence != api.EvidenceToken {
		if req.Uses != 0 || req.TTL != 0 {
			return minted, api.Errorf(api.CodeInvalid, "grant %s takes %s evidence, so its ticket holds no secret, and has neither uses nor an expiry", req.Grant, minted.Evidence).
				WithHint("leave out --uses and --ttl; the grant's `when` and maxMembers limit who joins")
		}
		return minted, nil
	}
	t := &ticket{GrantID: g.ID, TicketRecord: api.TicketRecord{
		Grant: req.Grant, Uses: cmp.Or(req.Uses, 1), Member: member,
		CreatedAt: tx.Now(), ExpiresAt: tx.Now().Add(time.Duration(cmp.Or(req.TTL, defaultTicketTTL))),
	}}
	for t.Name == "" || tickets.Get(tx, t.Name) != nil {
		minted.Token, t.Name, t.Hash = token.Mint()
	}
	tickets.Put(tx, t.Name, t)
	tx.Audit(actor, audit.MintTicket, "ticket/"+t.Name, fmt.Sprintf("grant %s, %s, expires %s", t.Grant, display.Count(t.Uses, "use"), stamp(t.ExpiresAt)))
	minted.Record = showTicket(tx, t)
	return minted, nil
}

// Tickets returns a page of the tickets that hold a secret and were not cancelled.
func (r *Roster) Tickets(ctx context.Context, page Page) (api.List[api.TicketRecord], error) {
	return list(ctx, r.Ledger, tickets, page, showTicket)
}

// Ticket returns one ticket by its ID.
func (r *Roster) Ticket(ctx context.Context, id string) (*api.TicketRecord, error) {
	return get(ctx, r.Ledger, tickets, "ticket", id, showTicket)
}

// CancelTicket makes a ticket useless. Its record stays, unlisted, so that
// whoever presents it can be told why.
func (r *Roster) CancelTicket(ctx context.Context, actor, id string) error {
	return r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		t := tickets.Get(tx, id)
		if t == nil || t.cancelled(tx) {
			return notFound("ticket", id)
		}
		t.Cancelled = true
		tickets.Put(tx, id, t)
		tx.Audit(actor, audit.CancelTicket, "ticket/"+id, "")
		return nil
	})
}

func showTicket(tx *ledger.Tx, t *ticket) *api.TicketRecord {
	if t.cancelled(tx) {
		return nil
	}
	shown := t.TicketRecord
	shown.State = t.state(tx.Now())
	return &shown
}

// cancelled is also true once the ticket's grant was deleted.
func (t *ticket) cancelled(tx *ledger.Tx) bool {
	g := grants.Get(tx, t.Grant)
	return t.Cancelled || g == nil || g.ID != t.GrantID
}

func (t *ticket) state(now time.Time) api.TicketState {
	switch {
	case t.Used >= t.Uses:
		return api.TicketSpent
	case !now.Before(t.ExpiresAt):
		return api.TicketExpired
	}
	return api.TicketValid
}

func (r *Roster) tokenHash(ctx context.Context, id string) (hash []byte, err error) {
	err = r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		if t := tickets.Get(tx, id); t != nil {
			hash = t.Hash
		}
		return nil
	})
	return hash, err
}

// spendTicket takes one use of a ticket whose secret was shown.
func spendTicket(tx *ledger.Tx, id string, g *liveGrant) error {
	var refusal *api.Error
	switch t := tickets.Get(tx, id); {
	case t != nil && t.Grant != g.Name:
		refusal = api.Errorf(api.CodeEvidenceRefused, "ticket %s is for grant %s, not %s", id, t.Grant, g.Name)
	case t == nil || t.Cancelled || t.GrantID != g.id:
		refusal = api.Errorf(api.CodeTicketCancelled, "ticket %s was cancelled", id)
	case t.state(tx.Now()) == api.TicketSpent:
		refusal = api.Errorf(api.CodeTicketSpent, "ticket %s is spent: it had %s, and none is left", id, display.Count(t.Uses, "use"))
	case t.state(tx.Now()) == api.TicketExpired:
		refusal = api.Errorf(api.CodeTicketExpired, "ticket %s expired at %s", id, stamp(t.ExpiresAt))
	default:
		t.Used++
		tickets.Put(tx, id, t)
		return nil
	}
	if t := tickets.Get(tx, id); t != nil && t.Member != "" {
		return refusal.WithHint("make a new one with `muster invite %s --grant %s --replace`", t.Member, g.Name)
	}
	return refusal.WithHint("make a new one with `muster ticket %s`", g.Name)
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// cancelUnused cancels the ticket of an invitation that is withdrawn.
func cancelUnused(tx *ledger.Tx, id string) {
	if t := tickets.Get(tx, id); t != nil && t.Used == 0 {
		t.Cancelled = true
		tickets.Put(tx, id, t)
	}
}
