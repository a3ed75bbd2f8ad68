package client

import (
	"context"

	"github.com/muster-k8s/muster/api"
)

// MintTicket creates a ticket with which machines can join under a grant.
func (c *Client) MintTicket(ctx context.Context, request api.TicketRequest) (*api.TicketResponse, error) {
	return post[api.TicketResponse](ctx, c, api.PathTickets, request)
}

// Tickets returns the records of all tickets that hold a secret.
func (c *Client) Tickets(ctx context.Context) ([]api.TicketRecord, error) {
	return list[api.TicketRecord](ctx, c, api.PathTickets, nil)
}

// Ticket returns the record of the ticket with the given ID.
func (c *Client) Ticket(ctx context.Context, id string) (*api.TicketRecord, error) {
	return get[api.TicketRecord](ctx, c, itemPath(api.PathTickets, id))
}

// CancelTicket cancels the ticket with the given ID, so that no more machines can join with it.
func (c *Client) CancelTicket(ctx context.Context, id string) error {
	return remove(ctx, c, itemPath(api.PathTickets, id))
}
