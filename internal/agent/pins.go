package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// A member learns the pins of a rotation of the root in its syncs. This file is for a member that has missed them, and
// is given a ticket with a pin that it does not know. That ticket is either from its own muster or from another one.

// uncheckedTicketError means that no server has answered, so it is not known which muster a ticket belongs to.
type uncheckedTicketError struct{ refusal *api.Error }

func (e uncheckedTicketError) Error() string { return e.refusal.Error() }
func (e uncheckedTicketError) Unwrap() error { return e.refusal }

// IsUncheckedTicket reports whether [CheckTicket] has refused a ticket only because no server has answered.
func IsUncheckedTicket(err error) bool {
	_, is := errors.AsType[uncheckedTicketError](err)
	return is
}

// CheckTicket returns the pins that a member has once it accepts the configured ticket. It refuses the ticket of
// another muster. It calls the servers only if the member does not know the ticket's pin, and then with a temporary
// key.
func CheckTicket(ctx context.Context, config Config, saved *state.State) (api.Pins, error) {
	own, ticket := saved.TrustedPins(), config.Join.Ticket
	if ticket == nil || own.Knows(ticket.Pin) {
		return own, nil
	}

	// A server that the member trusts can say whether the pin is one of its own.
	addresses := slices.Concat(serverAddresses(config, saved), saved.Addresses)
	told, ownErr := askPins(ctx, config.Network, addresses, own)
	if ownErr == nil && told.Knows(ticket.Pin) {
		return own.Update(told.Pins), nil
	}

	// If all of the member's pins are retired, only the ticket leads to a server. The member then trusts the ticket's
	// pin because the ticket says so. The lineage only shows that the ticket is not from another muster.
	proven, ticketErr := TicketPins(ctx, config)
	if ticketErr == nil && slices.ContainsFunc(slices.Concat(proven.Former, proven.Served), own.Knows) {
		return own.Update(proven), nil
	}

	refusal := api.Errorf(api.CodeInvalid,
		"the ticket is for the server with pin %s, and this machine is member %s of the one with pin %s",
		ticket.Pin, saved.Member.Name, own.Signing,
	).WithHint("leave out the ticket; or, " + joinAgainHint)
	if hasAnswered(ownErr) || hasAnswered(ticketErr) {
		return own, refusal
	}
	refusal.Message += fmt.Sprintf("; no server could be asked whether the root was rotated: %v", ticketErr)
	return own, uncheckedTicketError{refusal}
}

// hasAnswered reports whether a server has told its pins, or is too old to rotate its root.
func hasAnswered(err error) bool { return err == nil || api.CodeOf(err) == api.CodeNotFound }

// TicketPins asks the server of the configured ticket for its pins. Of the pins before the ticket's, the result has
// only those from which the certificates of succession lead to the ticket's pin.
func TicketPins(ctx context.Context, config Config) (api.Pins, error) {
	ticket := config.Join.Ticket
	told, err := askPins(ctx, config.Network, serverAddresses(config, nil), api.OnlyPin(ticket.Pin))
	if err != nil {
		return api.Pins{}, err
	}

	// A server that sends no valid lineage proves no other pin.
	certs, _ := pki.ParseCerts(told.Lineage)
	lineage := pki.Lineage(certs).Until(ticket.Pin)
	for len(lineage) > 0 && lineage.Verify() != nil {
		lineage = lineage[1:]
	}

	// The first sync brings any pin that is newer than the ticket's.
	proven := api.OnlyPin(ticket.Pin)
	for _, pin := range lineage.Pins() {
		switch {
		case pin == ticket.Pin:
		case told.Trusts(pin):
			proven.Served = append(proven.Served, pin)
		default:
			proven.Former = append(proven.Former, pin)
		}
	}
	return proven, nil
}

func askPins(ctx context.Context, network NetworkConfig, addresses []string, pins api.Pins) (*api.PinsResponse, error) {
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	server, err := network.Connect(addresses, pins.Signing, key)
	if err != nil {
		return nil, err
	}
	defer server.Close()

	server.SetPins(pins)
	return server.AskPins(ctx)
}

// checkPostponedTicket repeats the check of a ticket that no server could be asked about when the agent started. Until
// it has succeeded, the agent sends nothing else, because the ticket's token may be meant for another muster.
func (s *syncer) checkPostponedTicket(ctx context.Context) error {
	if !s.conn.ticketIsUnchecked {
		return nil
	}

	pins, err := CheckTicket(ctx, s.config, s.state.State)
	if IsUncheckedTicket(err) {
		return errors.New(err.Error()) // Without its code, the error does not end the agent.
	}
	if err != nil {
		return err
	}

	next := s.state.draft()
	next.SetPins(pins)
	applyTicket(s.config, next)
	if err := s.state.commit(next); err != nil {
		return err
	}

	s.links.closeAll()
	s.conn.ticketIsUnchecked = false
	s.conn.addresses = serverAddresses(s.config, next)
	return s.conn.useKey(s.conn.key, s.state.State)
}

// usePins makes the agent trust the pins that it has just saved, in place of the earlier ones.
func (s *syncer) usePins(earlier api.Pins) {
	pins := s.state.TrustedPins()
	s.conn.server.SetPins(pins)

	// The links of a replaced member key belong to another client, which SetPins does not reach.
	if slices.ContainsFunc(earlier.Served, func(pin api.Pin) bool { return !pins.Trusts(pin) }) {
		s.links.stopReplaced()
	}
}

// explainPinError adds advice to an error that a rotation of the root may have caused. advice is for the case that the
// agent has missed the rotation.
func explainPinError(err error, pins api.Pins, advice string) error {
	mismatch, isMismatch := errors.AsType[*transport.PinError](err)
	switch {
	case isMismatch && slices.Contains(pins.Former, mismatch.Got):
		return fmt.Errorf("%w; that root was retired, and is never trusted again: if the server was restored from "+
			"an earlier backup, see docs/how-to/rotate-the-root.md", err)
	case isMismatch && mismatch.Got != mismatch.Want, errors.Is(err, transport.ErrNotRegistered):
		return fmt.Errorf("%w; if the server's root was rotated, %s", err, advice)
	}
	return err
}
