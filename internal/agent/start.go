package agent

import (
	"cmp"
	"crypto"
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// start loads the state or begins one, and squares it with the flags. When it
// returns, the member key is saved and has not yet been used.
func (a *agent) start() (err error) {
	if a.state, err = a.Home.Load(); err != nil {
		return err
	}
	if a.state == nil {
		if a.Ticket == nil {
			return NoTicket()
		}
		a.state = new(state.State)
	}
	s, before := a.state, *a.state
	// A first try without --tpm leaves a key that a later one has no use for.
	if s.Key == "" || !s.Joined() && !a.Keys.Suits(s.Key) {
		if s.Key, err = a.Keys.Generate(); err != nil {
			return fmt.Errorf("cannot make the member key: %w", err)
		}
	} else if !a.Keys.Suits(s.Key) {
		a.Log.Warn("the member key stays in the state directory: only a new member's is made in the TPM")
	}
	if err := a.adoptFlags(); err != nil {
		return err
	}
	if err := a.connect(); err != nil {
		return err
	}
	if s.Key != before.Key || s.Pin != before.Pin || s.Grant != before.Grant || s.Name != before.Name || !slices.Equal(s.Addresses, before.Addresses) {
		return a.Home.Save(s)
	}
	return nil
}

// NoTicket is the error for an agent with neither state nor a ticket.
func NoTicket() error {
	return api.Errorf(api.CodeInvalid, "this machine has not joined, and the agent has no ticket").
		WithHint("make one with `muster ticket GRANT`, and pass it with --ticket-file or --ticket")
}

func (a *agent) adoptFlags() error {
	const elsewhere = "to join anew, remove the state directory or use another --state-dir"
	s := a.state
	a.addresses = s.Addresses
	if t := a.Ticket; t != nil {
		if s.Joined() && t.Pin != s.Pin {
			return api.Errorf(api.CodeInvalid, "the ticket is for the server with pin %s, and this machine is member %s of the one with pin %s", t.Pin, s.Member.Name, s.Pin).
				WithHint("leave out the ticket; or, " + elsewhere)
		}
		if s.Joined() && t.Grant != s.Member.Grant {
			a.Log.Warn("the ticket is for another grant, and a member stays in its own", "ticket", t.Grant, "member", s.Member.Grant)
		}
		a.addresses, s.Pin, s.Grant = t.Addresses, t.Pin, t.Grant
	}
	if len(a.Servers) > 0 {
		a.addresses = a.Servers
	}
	switch {
	case !s.Joined():
		s.Name, s.Addresses = cmp.Or(a.Name, a.invitedName(), a.Hostname), a.addresses
	case a.Name != "" && a.Name != s.Name && a.Name != s.Member.Name:
		return api.Errorf(api.CodeInvalid, "--name is %s, and this machine is already member %s", a.Name, s.Member.Name).
			WithHint("a member keeps its name; " + elsewhere)
	}
	return nil
}

func (a *agent) invitedName() string {
	if a.Ticket == nil {
		return ""
	}
	return a.Ticket.Name
}

func (a *agent) connect() error {
	key, id, err := a.openKey(a.state.Key)
	if err != nil {
		return err
	}
	a.dropLinks()
	a.key, a.state.KeyID = key, id
	if a.server, err = a.Connect(a.addresses, a.state.Pin, key); err == nil {
		a.server.Learn(a.state.Servers)
	}
	return err
}

func (a *agent) openKey(handle string) (crypto.Signer, api.KeyID, error) {
	key, err := a.Keys.Open(handle)
	if err != nil {
		return nil, "", fmt.Errorf("cannot use the member key: %w", err)
	}
	id, err := pki.KeyID(key.Public())
	return key, id, err
}
