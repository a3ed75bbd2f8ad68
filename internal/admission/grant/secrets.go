package grant

import (
	"errors"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/names"
)

func (g *Grant) checkSecrets(r *Report) {
	for i, key := range checkLength(r, "spec.secrets.generate", g.Spec.Secrets.Generate, api.MaxSecrets) {
		r.check(fmt.Sprintf("spec.secrets.generate[%d]", i), names.CheckSecretKey(key))
	}
	if g.Spec.Secrets.VaultLogin && g.Spec.Evidence.OIDC == nil {
		r.Fail("spec.secrets.vaultLogin", "a member logs in with its JWT, so this takes oidc evidence")
	}
}

// SubjectClaims returns the claims by which Vault, which knows no CEL, can tell
// that a JWT is of the given subject.
func (g *Grant) SubjectClaims(subject string, object []byte) ([]rule.Binding, error) {
	claims, _ := rule.ParseClaims(object) // without them, the rule says which it needs
	bindings, err := g.subject.Bindings(claims)
	if now, _ := g.subject.Eval(claims); err == nil && (now != subject || len(bindings) == 0) {
		err = errors.New("it no longer gives this member's, or reads no claim")
	}
	if err != nil {
		return nil, fmt.Errorf("the subject rule of grant %s cannot be put to Vault: %w", g.Name, err)
	}
	return bindings, nil
}
