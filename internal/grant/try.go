package grant

import (
	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/rule"
)

// Trial is what a grant's rules make of some claims.
type Trial struct {
	Grant    string        `json:"grant"`
	Admitted bool          `json:"admitted"`
	When     []rule.Clause `json:"when,omitempty"`
	// These are set as far as the grant has a rule for them.
	Subject  string           `json:"subject,omitempty"`
	Name     string           `json:"name,omitempty"`
	Callback string           `json:"callback,omitempty"`
	Node     api.NodeSettings `json:"node,omitzero"`
	// Refusals has one entry for each rule that stands in the way.
	Refusals []string `json:"refusals,omitempty"`
}

// Try evaluates every rule as a join would, if its evidence were genuine and had these claims.
func (g *Grant) Try(claims rule.Claims) Trial {
	t, m := Trial{Grant: g.Name}, &evidence.Machine{Claims: claims}
	note := func(err error) {
		if err != nil {
			t.Refusals = append(t.Refusals, err.Error())
		}
	}
	var err error
	if g.subject != nil {
		if m.Subject, err = evidence.SubjectBy(g.subject, claims); err != nil {
			note(g.ruleFailed("subject", m, err))
		}
	}
	if note(g.Admits(m)); g.when != nil {
		t.When = g.when.Clauses(claims)
	}
	if g.memberName != nil {
		t.Name, _, err = g.NameFor(m, "")
		note(err)
	}
	if g.callback != nil {
		t.Callback, err = g.CallbackAddress(m)
		note(err)
	}
	t.Node, err = g.NodeSettings(claims.JSON())
	note(err)
	t.Subject, t.Admitted = m.Subject, t.Refusals == nil
	return t
}
