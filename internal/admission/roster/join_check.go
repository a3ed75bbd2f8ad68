package roster

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/tickets"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/token"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// JoinChecks answers the questions that `muster doctor` asks on a node.
type JoinChecks struct{ roster *Roster }

// Check answers like the first request of a join: with the member for a known key, and otherwise with the grant's
// challenge. If the request has a token, it also returns the refusal that a join would get because of the ticket.
// It changes nothing and audits nothing. It accepts no other evidence, so it cannot be used to try a grant's rule.
//
// An [*evidence.ForgedError] must not be shown to the caller.
func (c JoinChecks) Check(ctx context.Context, key api.KeyID, request api.CheckRequest) (*api.JoinResponse, error) {
	r := c.roster
	j := &joining{roster: r, key: key, request: api.JoinRequest{Grant: request.Grant}, facts: newLookup(r.cluster)}
	j.caller = authz.CallerIn(ctx, key)
	response, err := j.run(ctx)
	if err != nil || response.Challenge == nil {
		return response, err
	}

	if request.Token != "" && response.Challenge.Kind == api.EvidenceToken {
		if err := j.checkTicket(ctx, request.Token); err != nil {
			return nil, err
		}
	}
	return response, nil
}

// checkTicket reveals the state of a ticket only after it has verified the ticket's secret.
func (j *joining) checkTicket(ctx context.Context, secret string) error {
	proof, err := token.NewProver(evidence.Sources{Token: secret}).Prove(ctx, evidence.Question{})
	if err != nil {
		return err
	}
	j.request.Evidence = &api.Evidence{Kind: api.EvidenceToken, Proof: proof}
	verdict, err := j.verify(ctx)
	if err != nil {
		return err
	}

	// A view discards its writes, so the ticket keeps its use.
	return j.roster.config.Ledger.View(ctx, func(tx *ledger.Tx) error {
		return tickets.Spend(tx, verdict.Machine.Ticket, j.grant.Name, j.grant.ID)
	})
}
