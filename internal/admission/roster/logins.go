package roster

import (
	"cmp"
	"context"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/grant"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Holdings returns all that Vault is to hold for this store. It fails rather than leave anything out.
func (r *Roster) Holdings(ctx context.Context) (h secret.Holdings, err error) {
	err = r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		for _, g := range grants.Scan(tx, "") {
			h.Owners = append(h.Owners, g.owner())
		}
		h.Issuers = loginIssuers(tx)
		for _, m := range members.Scan(tx, "") {
			if m.keepsSecrets() {
				h.Owners = append(h.Owners, m.owner())
			}
			if login, err := r.loginOf(tx, m, h.Issuers); err != nil {
				return err
			} else if login != nil && r.mayLogIn(tx, m) == nil {
				h.Logins = append(h.Logins, *login)
			}
		}
		h.Dropped = map[string]bool{}
		for id := range secret.Drops.Scan(tx, "") {
			h.Dropped[id] = true
		}
		return nil
	})
	return h, err
}

// LoginOf returns a member's login, or nil if its grant gives none.
func (r *Roster) LoginOf(ctx context.Context, name string) (login *secret.Login, err error) {
	err = r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		m := recordOf(tx, name)
		login, err = r.loginOf(tx, m, loginIssuers(tx))
		if login != nil {
			login.Fault = cmp.Or(r.mayLogIn(tx, m), login.Fault)
		}
		return err
	})
	return login, err
}

// mayLogIn returns why a member that has a login may not use it now. Logging in
// takes a JWT, so a login needs no more than a sync does.
func (r *Roster) mayLogIn(tx *ledger.Tx, m *member) error {
	if m.State != api.StateActive {
		return fmt.Errorf("the member is %s", m.State)
	}
	g, err := r.grant(tx, m.Grant)
	if err != nil {
		return err
	}
	return m.standing().mayGet(benefitPlan, Caller{Key: m.Key}, r.termsAt(tx, g))
}

// loginIssuers returns each issuer's keys, as the first grant that logs in with it has them.
func loginIssuers(tx *ledger.Tx) map[string]secret.Issuer {
	issuers := map[string]secret.Issuer{}
	for _, g := range grants.Scan(tx, "") {
		if spec := g.Grant.Spec; spec.Secrets.VaultLogin && issuers[spec.Evidence.OIDC.Issuer].URL == "" {
			issuers[spec.Evidence.OIDC.Issuer] = issuerOf(spec.Evidence.OIDC)
		}
	}
	return issuers
}

// checkLoginIssuer keeps one grant's keys from verifying logins under another's.
func checkLoginIssuer(g *grant.Grant, others []api.Grant, report *grant.Report) {
	for _, other := range others {
		if !g.Spec.Secrets.VaultLogin || !other.Spec.Secrets.VaultLogin {
			continue
		}
		if own, theirs := issuerOf(g.Spec.Evidence.OIDC), issuerOf(other.Spec.Evidence.OIDC); own.URL == theirs.URL && own != theirs {
			report.Fail("spec.secrets.vaultLogin", "grant %s logs in with the same issuer, but another caBundle or jwks, and Vault has one mount an issuer: make them agree, and apply both together", other.Metadata.Name)
		}
	}
}

func issuerOf(spec *api.OIDCSpec) secret.Issuer {
	return secret.Issuer{URL: spec.Issuer, CABundle: spec.CABundle, JWKS: spec.JWKS}
}

func (r *Roster) loginOf(tx *ledger.Tx, m *member, issuers map[string]secret.Issuer) (*secret.Login, error) {
	if !m.needsGrant() {
		return nil, nil
	}
	g, err := r.grant(tx, m.Grant)
	if err != nil || !g.Spec.Secrets.VaultLogin {
		return nil, err
	}
	spec := g.Spec.Evidence.OIDC
	login := &secret.Login{Member: m.owner(), Grant: g.owner(), Issuer: issuerOf(spec), JoinedWith: m.Issuer, Audiences: []string{spec.BoundAudience(m.Key)}}
	if !spec.BindKey {
		login.Audiences = append(login.Audiences, spec.Audience)
	}
	switch {
	case m.Evidence != api.EvidenceOIDC || m.Issuer != spec.Issuer:
		login.Fault = fmt.Errorf("the member did not join with a JWT of %s, which is now the issuer of grant %s", spec.Issuer, g.Name)
	case issuers[spec.Issuer] != login.Issuer:
		login.Fault = fmt.Errorf("another grant with vaultLogin has another caBundle or jwks for %s, and Vault has one mount an issuer", spec.Issuer)
	default:
		login.Claims, login.Fault = g.SubjectClaims(m.Subject, m.Claims)
	}
	return login, nil
}
