package admin

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/tickets"
	"github.com/muster-k8s/muster/internal/server/addresses"
)

func (a *API) mintTicket(ctx context.Context, actor string, request api.TicketRequest) (*api.TicketResponse, error) {
	ticket := api.Ticket{Grant: request.Grant, Addresses: request.Addresses}
	mint := func() (tickets.Minted, error) { return a.Tickets.MintTicket(ctx, actor, request) }
	return a.completeTicket(ticket, mint)
}

func (a *API) invite(ctx context.Context, actor string, request api.InviteRequest) (*api.TicketResponse, error) {
	ticket := api.Ticket{Grant: request.Grant, Addresses: request.Addresses, Name: request.Name}
	mint := func() (tickets.Minted, error) { return a.Roster.Invite(ctx, actor, request) }
	return a.completeTicket(ticket, mint)
}

// completeTicket adds the minted parts to a ticket. It checks the addresses first, so that a bad request leaves
// no record.
func (a *API) completeTicket(ticket api.Ticket, mint func() (tickets.Minted, error)) (*api.TicketResponse, error) {
	if err := addresses.Check(ticket.Addresses); err != nil {
		return nil, api.Errorf(api.CodeInvalid, "%v", err)
	}
	minted, err := mint()
	if err != nil {
		return nil, err
	}

	ticket.Token = minted.Token
	ticket.Output = minted.Output
	return &api.TicketResponse{Ticket: a.EncodeTicket(ticket), Evidence: minted.Evidence, Record: minted.Record}, nil
}
