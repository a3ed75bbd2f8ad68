package console

import (
	"context"
	"net/http"

	"github.com/muster-k8s/muster/api"
)

// caller is the administrator whose credentials the console has. The page offers only what the caller may do. The
// server still checks each request.
type caller struct {
	// Name and Role are empty if the server is too old to tell them.
	Name   string        `json:"name"`
	Role   api.AdminRole `json:"role"`
	Grants api.GrantSet  `json:"grants,omitzero"`

	// MayDecide covers approving, denying and withdrawing an invitation.
	MayDecide     bool `json:"mayDecide"`
	MayRevoke     bool `json:"mayRevoke"`
	MaySeeKeysets bool `json:"maySeeKeysets"`
}

// fetchCaller is also the console's heartbeat: it shows that the server answers, and still accepts the credentials.
func (c *Console) fetchCaller(ctx context.Context) (caller, error) {
	self, err := c.server.Self.Get(ctx)
	if api.CodeOf(err) == api.CodeNotFound {
		// A server of an earlier release lacks the route, so another call must test the credentials.
		_, err = c.server.Grants(ctx)
		return caller{MayDecide: true, MayRevoke: true, MaySeeKeysets: true}, c.endIfRefused(err)
	}
	if err != nil {
		return caller{}, c.endIfRefused(err)
	}

	return caller{
		Name:          self.Name,
		Role:          self.Role,
		Grants:        self.Grants,
		MayDecide:     self.Role.Includes(api.AdminApprover),
		MayRevoke:     self.Role.Includes(api.AdminOperator),
		MaySeeKeysets: self.Grants.IsZero(),
	}, nil
}

// endIfRefused ends the session and discards all data, if err says that the caller may no longer read. It returns err.
func (c *Console) endIfRefused(err error) error {
	if api.CodeOf(err) != api.CodeForbidden {
		return err
	}

	c.refusal.Store(api.Errorf(codeNoSession, "the server no longer accepts your credentials: %v", err).
		WithHint("get new credentials, or run `muster login`, and then run `muster ui` again"))
	c.fleet.clear()
	c.keysets.clear()
	c.auditSearches.clear()
	return err
}

// requireAdministrator refuses every request once the server has refused the credentials. Each request also starts a
// heartbeat if one is due, so no program can keep reading the console's data without that check.
func (c *Console) requireAdministrator(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c.refusal.Load() == nil {
			_, _, _ = c.caller.get(r.Context()) // While no server answers, the last data is still of use.
		}
		if refusal := c.refusal.Load(); refusal != nil {
			writeError(w, refusal)
			return
		}
		next.ServeHTTP(w, r)
	})
}
