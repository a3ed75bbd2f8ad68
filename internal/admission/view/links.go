package view

import (
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Renews reports whether the key belongs to a member that has finished its join. The answer may be out of date, so it
// may be used to give a caller priority, but never to authorize one.
func (a *Access) Renews(key api.KeyID) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.renewing[key]
}

// Lookup returns a member's standing and the services of its grant. The standing is blank if there is no such member.
func (a *Access) Lookup(ctx context.Context, name string) (standing *authz.Standing, services []string, err error) {
	standing, conditions, _ := a.read(name)
	services = conditions.Services

	if !isClosed(a.loaded) {
		err = a.config.Ledger.View(ctx, func(tx *ledger.Tx) error {
			standing = authz.StandingIn(tx, name)
			if g := records.Grants.Get(tx, standing.Grant); g != nil {
				services = authz.TermsOf(g).Services
			}
			return nil
		})
	}

	if standing.State == records.StateForgotten {
		return &authz.Standing{}, nil, err
	}
	return standing, services, err
}

// MayKeepLink returns a refusal unless the caller, which belongs to the named member, may keep its link.
func (a *Access) MayKeepLink(ctx context.Context, name string, caller authz.Caller) error {
	standing, conditions, hasGrant := a.read(name)
	if hasGrant && standing.MayGet(authz.Link, caller, conditions) == nil {
		return nil
	}

	_, err := a.config.Authorizer.Link(ctx, caller)
	return err
}

// MayCarry returns a refusal unless the caller's link may carry the streams that the server opens.
func (a *Access) MayCarry(ctx context.Context, name string, caller authz.Caller) error {
	return a.authorizeTraffic(ctx, name, caller, func(*authz.Standing, authz.Terms) error { return nil })
}

// MayReach returns a refusal unless the caller, which belongs to the named member, may reach the service.
func (a *Access) MayReach(ctx context.Context, name string, caller authz.Caller, service string) error {
	return a.authorizeTraffic(ctx, name, caller, func(standing *authz.Standing, terms authz.Terms) error {
		return standing.CheckService(service, terms)
	})
}

func (a *Access) authorizeTraffic(
	ctx context.Context, name string, caller authz.Caller, check func(*authz.Standing, authz.Terms) error,
) error {
	standing, conditions, hasGrant := a.read(name)

	// The copy cannot decide for a restored member, because only the roster checks that member's Node.
	allowed := hasGrant && !standing.Restored && standing.MayGet(authz.Traffic, caller, conditions) == nil
	if allowed && check(standing, conditions.Terms) == nil {
		return nil
	}

	// The store may be ahead of the copy, and a refusal may have to be recorded there.
	return a.config.Authorizer.AuthorizeTraffic(ctx, caller, check)
}

// CanLapse reports whether any grant limits its members' services in time.
func (a *Access) CanLapse() bool {
	a.mu.RLock()
	defer a.mu.RUnlock()

	for _, terms := range a.terms {
		if terms.MaxOffline() > 0 || terms.Reattest {
			return true
		}
	}
	return false
}

// LapseOf says whether a member has lost its services because of maxOffline or reattest. No change in the store
// announces this, so the caller has to ask periodically.
func (a *Access) LapseOf(name string) authz.Lapse {
	standing, conditions, _ := a.read(name)
	return standing.Lapse(conditions)
}
