package secretaccess

import (
	"cmp"
	"context"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Holdings returns all that Vault must hold for this store. Whatever is not listed gets deleted from Vault, so Holdings
// fails instead of leaving anything out. The exception is a record that is not authentic. Its logins are deleted until
// the record is repaired, and its secrets stay, because only the secrets of a dropped owner are deleted.
func (s *Service) Holdings(ctx context.Context) (secret.Holdings, error) {
	holdings := secret.Holdings{Dropped: map[string]bool{}}
	err := s.ledger.View(ctx, func(tx *ledger.Tx) error {
		for _, g := range records.Grants.Scan(tx, "") {
			holdings.Owners = append(holdings.Owners, g.SecretOwner())
		}
		holdings.Issuers = loginIssuers(tx)

		for _, m := range records.Members.Scan(tx, "") {
			if m.KeepsSecrets() {
				holdings.Owners = append(holdings.Owners, m.SecretOwner())
			}
			login, err := s.loginOf(tx, m, holdings.Issuers)
			if err != nil {
				return err
			}
			if login != nil && s.mayLogIn(tx, m) == nil {
				holdings.Logins = append(holdings.Logins, *login)
			}
		}

		for id := range secret.Drops.Scan(tx, "") {
			holdings.Dropped[id] = true
		}
		return nil
	})
	return holdings, err
}

// Expectations returns every member and grant that may have secrets, with what Vault should have of each.
func (s *Service) Expectations(ctx context.Context) ([]secret.Expectation, error) {
	var expectations []secret.Expectation
	err := s.ledger.View(ctx, func(tx *ledger.Tx) error {
		var owners []secret.Owner
		for _, g := range records.Grants.Scan(tx, "") {
			owners = append(owners, g.SecretOwner())
		}
		for _, m := range records.Members.Scan(tx, "") {
			if m.KeepsSecrets() {
				owners = append(owners, m.SecretOwner())
			}
		}
		expectations = s.keeper.Expect(tx, owners)
		return nil
	})
	return expectations, err
}

// LoginOf returns a member's Vault login, or nil if its grant gives none.
func (s *Service) LoginOf(ctx context.Context, name string) (*secret.Login, error) {
	var login *secret.Login
	err := s.ledger.View(ctx, func(tx *ledger.Tx) (err error) {
		m := records.MemberNamed(tx, name)
		login, err = s.loginOf(tx, m, loginIssuers(tx))
		if login != nil {
			login.Err = cmp.Or(s.mayLogIn(tx, m), login.Err)
		}
		return err
	})
	return login, err
}

// mayLogIn returns why a member that has a login may not use it now. Logging in needs a JWT, which is fresh evidence.
// So a login needs no more than a sync does.
func (s *Service) mayLogIn(tx *ledger.Tx, m *records.Member) error {
	if m.State != api.StateActive {
		return fmt.Errorf("the member is %s", m.State)
	}
	g, err := s.grants.Load(tx, m.Grant)
	if err != nil {
		return err
	}

	conditions := authz.ConditionsIn(tx, g.Terms, s.heartbeat)
	return authz.StandingOf(m).MayGet(authz.Plan, authz.Caller{Key: m.Key}, conditions)
}

func (s *Service) loginOf(tx *ledger.Tx, m *records.Member, issuers map[string]secret.Issuer) (*secret.Login, error) {
	if !m.NeedsGrant() {
		return nil, nil
	}
	g, err := s.grants.Load(tx, m.Grant)
	if err != nil || !g.Spec.Secrets.VaultLogin {
		return nil, err
	}

	oidc := g.Spec.Evidence.OIDC
	login := &secret.Login{
		Member:     m.SecretOwner(),
		Grant:      g.SecretOwner,
		Issuer:     issuerOf(oidc),
		JoinedWith: m.Issuer,
		Audiences:  []string{oidc.BoundAudience(m.Key)},
	}
	if !oidc.BindKey {
		login.Audiences = append(login.Audiences, oidc.Audience)
	}

	switch {
	case m.Evidence != api.EvidenceOIDC || m.Issuer != oidc.Issuer:
		login.Err = fmt.Errorf("the member did not join with a JWT of %s, which is now the issuer of grant %s",
			oidc.Issuer, g.Name)
	case issuers[oidc.Issuer] != login.Issuer:
		login.Err = fmt.Errorf("another grant with vaultLogin has another caBundle or jwks for %s, "+
			"and Vault has only one mount for each issuer", oidc.Issuer)
	default:
		login.Claims, login.Err = g.SubjectClaims(m.Subject, m.Claims)
	}
	return login, nil
}

// loginIssuers returns the settings of each issuer by its URL. They come from the first grant that logs in with it.
func loginIssuers(tx *ledger.Tx) map[string]secret.Issuer {
	issuers := map[string]secret.Issuer{}
	for _, g := range records.Grants.Scan(tx, "") {
		spec := g.Document.Spec
		if !spec.Secrets.VaultLogin {
			continue
		}
		if _, known := issuers[spec.Evidence.OIDC.Issuer]; !known {
			issuers[spec.Evidence.OIDC.Issuer] = issuerOf(spec.Evidence.OIDC)
		}
	}
	return issuers
}

// LoginsConflict reports whether two grants log in to Vault with the same issuer, but trust different keys for it.
// Vault has one mount for each issuer, so the keys of one grant would then verify the logins under the other.
func LoginsConflict(a, b api.GrantSpec) bool {
	if !a.Secrets.VaultLogin || !b.Secrets.VaultLogin {
		return false
	}
	first, second := issuerOf(a.Evidence.OIDC), issuerOf(b.Evidence.OIDC)
	return first.URL == second.URL && first != second
}

func issuerOf(spec *api.OIDCSpec) secret.Issuer {
	return secret.Issuer{URL: spec.Issuer, CABundle: spec.CABundle, JWKS: spec.JWKS}
}
