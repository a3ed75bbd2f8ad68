package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
)

const joinAgainHint = "to join as a new member, remove the state directory or use another --state-dir"

// NoTicket returns the error for an agent that has neither saved state nor a ticket.
func NoTicket() error {
	return api.Errorf(api.CodeInvalid, "this machine has not joined, and the agent has no ticket").
		WithHint("make one with `muster ticket GRANT`, and pass it with --ticket-file or --ticket")
}

// start loads or creates the state, and checks it against the configuration. It does not use the member key, so a
// new key is always saved before it is used.
func start(ctx context.Context, config Config) (*state.State, *connection, error) {
	current, err := config.Store.Load()
	if err != nil {
		return nil, nil, err
	}
	if current == nil {
		if config.Join.Ticket == nil {
			return nil, nil, NoTicket()
		}
		current = new(state.State)
	}
	loaded := *current

	if err := applyMachine(config, current); err != nil {
		return nil, nil, err
	}
	if err := ensureKey(config, current); err != nil {
		return nil, nil, err
	}

	// A service must start while no server answers. It then leaves the ticket aside until the ticket has been checked.
	err = applyPins(ctx, config, current)
	ticketIsUnchecked := IsUncheckedTicket(err) && !config.Once
	if ticketIsUnchecked {
		config.Join.Ticket = nil
	} else if err != nil {
		return nil, nil, err
	}
	applyTicket(config, current)
	if err := applyName(config.Join, current); err != nil {
		return nil, nil, err
	}

	// A member keeps its saved addresses until a sync has succeeded through the new ones.
	addresses := serverAddresses(config, current)
	if !current.Joined() {
		current.Addresses = addresses
	}

	conn := &connection{keys: config.Keys, connect: config.Network.Connect, addresses: addresses}
	conn.ticketIsUnchecked = ticketIsUnchecked
	key, err := conn.openKey(current.Key)
	if err != nil {
		return nil, nil, err
	}
	if err := conn.useKey(key, current); err != nil {
		return nil, nil, err
	}

	// A member's record of its machine is saved with its next sync, so that it can start on a read-only disk.
	if !sameJoinSettings(current, &loaded) {
		if err := config.Store.Save(current); err != nil {
			return nil, nil, err
		}
	}
	return current, conn, nil
}

// ensureKey creates the member key if the state has none. It also replaces a key that has not joined yet and is kept in
// the wrong place, as happens when a first attempt without --tpm is followed by an attempt with it.
func ensureKey(config Config, s *state.State) error {
	if s.Key != "" && config.Keys.Suits(s.Key) {
		return nil
	}
	if s.Key != "" && s.Joined() {
		config.Log.Warn("the member key stays in the state directory: only a new member's key is made in the TPM")
		return nil
	}

	handle, err := config.Keys.Generate()
	if err != nil {
		return fmt.Errorf("cannot make the member key: %w", err)
	}
	s.Key = handle
	return nil
}

// applyPins takes the pin from the ticket, if there is one. A member keeps the pins that it has learned, and refuses
// another muster's ticket.
func applyPins(ctx context.Context, config Config, s *state.State) error {
	if ticket := config.Join.Ticket; ticket != nil && !s.Joined() {
		s.SetPins(api.OnlyPin(ticket.Pin))
		return nil
	}

	pins, err := CheckTicket(ctx, config, s)
	if err == nil {
		s.SetPins(pins)
	}
	return err
}

// applyTicket copies the grant from the ticket, if there is one.
func applyTicket(config Config, s *state.State) {
	ticket := config.Join.Ticket
	if ticket == nil {
		return
	}

	if warning := config.Join.IgnoredTicketWarning(s); warning != "" {
		config.Log.Warn(warning, "member", s.Member.Name, "hint", joinAgainHint)
	} else {
		s.JoinedWith = config.Join.ticketIdentity()
	}

	s.Grant = ticket.Grant
}

// IgnoredTicketWarning returns a warning if the machine has joined with another ticket than this one, and otherwise "".
func (c JoinConfig) IgnoredTicketWarning(s *state.State) string {
	const ignored = "the agent ignores this ticket, because this machine has already joined with another one"
	const exceptions = "; it uses only the ticket's addresses and pin, and its token if the server asks for " +
		"evidence again"

	switch {
	case c.Ticket == nil || !s.Joined():
		return ""
	case c.Ticket.Grant != s.Member.Grant:
		return ignored + ", and a member stays in the grant that it joined" + exceptions
	case c.Ticket.Name != "" && c.Ticket.Name != s.Member.Name:
		return ignored + ", and a member keeps its name" + exceptions
	case s.JoinedWith != "" && s.JoinedWith != c.ticketIdentity():
		return ignored + exceptions
	default:
		return ""
	}
}

// ticketIdentity tells one ticket from another, whatever their addresses. It is "" if there is no ticket.
func (c JoinConfig) ticketIdentity() string {
	if c.Ticket == nil {
		return ""
	}
	return c.Ticket.Grant + "/" + c.Ticket.ID()
}

// applyName chooses the name to ask for. A member refuses to change its name.
func applyName(join JoinConfig, s *state.State) error {
	if !s.Joined() {
		s.Name = cmp.Or(join.Name, join.invitedName(), join.Hostname)
		return nil
	}

	if join.Name != "" && join.Name != s.Name && join.Name != s.Member.Name {
		return api.Errorf(api.CodeInvalid,
			"--name is %s, and this machine is already member %s", join.Name, s.Member.Name,
		).WithHint("a member keeps its name; " + joinAgainHint)
	}
	return nil
}

// invitedName returns the name that the ticket reserves, or "" if the ticket is not an invitation.
func (c JoinConfig) invitedName() string {
	if c.Ticket == nil {
		return ""
	}
	return c.Ticket.Name
}

func serverAddresses(config Config, s *state.State) []string {
	switch {
	case len(config.Network.Servers) > 0:
		return config.Network.Servers
	case config.Join.Ticket != nil:
		return config.Join.Ticket.Addresses
	default:
		return s.Addresses
	}
}

func sameJoinSettings(a, b *state.State) bool {
	return a.Key == b.Key &&
		a.TrustedPins().Equal(b.TrustedPins()) &&
		a.Grant == b.Grant &&
		a.Name == b.Name &&
		slices.Equal(a.Addresses, b.Addresses)
}
