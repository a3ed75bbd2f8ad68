package server

import (
	"context"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
)

// The acts on members that have more to them than the roster's decision.

func (s *Server) mintTicket(ctx context.Context, actor string, request api.TicketRequest) (*api.TicketResponse, error) {
	return s.ticket(api.Ticket{Grant: request.Grant, Addresses: request.Addresses}, func() (roster.Minted, error) {
		return s.roster.MintTicket(ctx, actor, request)
	})
}

func (s *Server) invite(ctx context.Context, actor string, request api.InviteRequest) (*api.TicketResponse, error) {
	return s.ticket(api.Ticket{Grant: request.Grant, Addresses: request.Addresses, Name: request.Name}, func() (roster.Minted, error) {
		return s.roster.Invite(ctx, actor, request)
	})
}

// ticket completes a ticket with what the roster mints, and the way to this server.
func (s *Server) ticket(ticket api.Ticket, mint func() (roster.Minted, error)) (*api.TicketResponse, error) {
	if err := checkAddresses(ticket.Addresses); err != nil {
		return nil, invalid("%v", err)
	}
	minted, err := mint()
	if err != nil {
		return nil, err
	}
	ticket.Token, ticket.Output = minted.Token, minted.Output
	return &api.TicketResponse{Ticket: s.ticketFor(ticket), Evidence: minted.Evidence, Record: minted.Record}, nil
}

func (s *Server) ticketFor(ticket api.Ticket) string {
	if ticket.Pin = s.pin; len(ticket.Addresses) == 0 {
		ticket.Addresses = s.ticketAddresses()
	}
	return ticket.Encode()
}

// revoke commits first, and waits for no cluster: the rest is a report.
func (s *Server) revoke(ctx context.Context, actor string, request api.RemovalRequest) (*api.Outcome, error) {
	removal, err := s.roster.Revoke(ctx, actor, request)
	if err != nil || !removal.Admitted {
		return removal.Outcome, err
	}
	outcome := removal.Outcome
	if removal.Role == api.RoleCluster && s.hub != nil {
		// It loses its rights with or without the webhook.
		if err = s.hub.Unbind(ctx, request.Name); err == nil {
			return outcome, nil
		}
		outcome.Warnings = append(outcome.Warnings, fmt.Sprintf("the cluster still has its rights on the hub: %v", err))
	}
	if warning := s.enforcementWarning(); warning != "" {
		outcome.Warnings = append(outcome.Warnings, warning)
	}
	if removal.Role == api.RoleCluster {
		return outcome, nil
	} else if s.cluster.kube == nil {
		outcome.Warnings = append(outcome.Warnings, "without --kubeconfig, the server cannot list the Secrets that the node's pods could read")
	} else if outcome.Secrets, outcome.ServiceAccounts, err = s.cluster.kube.Exposure(ctx, request.Name); err != nil {
		outcome.Warnings = append(outcome.Warnings, fmt.Sprintf("cannot list the Secrets that the node's pods could read: %v", err))
	}
	s.deleteNode(ctx, request, outcome)
	return outcome, nil
}

func (s *Server) forget(ctx context.Context, actor string, request api.RemovalRequest) (*api.Outcome, error) {
	if request.DeleteNode && s.cluster.kube == nil {
		return nil, invalid("the server has no --kubeconfig, so it cannot delete a Node").WithHint("leave out --delete-node, and use kubectl")
	}
	removal, err := s.roster.Forget(ctx, actor, request)
	if err == nil && removal.Admitted && removal.Role != api.RoleCluster {
		s.deleteNode(ctx, request, removal.Outcome)
	}
	return removal.Outcome, err
}

func (s *Server) deleteNode(ctx context.Context, request api.RemovalRequest, outcome *api.Outcome) {
	if !request.DeleteNode {
		return
	}
	if s.cluster.kube == nil {
		outcome.NodeError = "the server has no --kubeconfig"
	} else if deleted, err := s.cluster.kube.DeleteNode(ctx, request.Name); err != nil {
		outcome.NodeError = err.Error()
	} else {
		outcome.NodeDeleted = deleted
	}
}
