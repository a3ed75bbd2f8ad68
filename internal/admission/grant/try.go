package grant

import (
	"encoding/json"
	"net/netip"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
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
	if g.Spec.Callback != nil {
		m.Addresses = sampleOf(claims).attested()
		t.Callback, err = g.CallbackAddress(m)
		note(err)
	}
	if aws, sample := g.Spec.Evidence.AWS, sampleOf(claims); aws != nil && sample.Account != "" && !slices.Contains(aws.Accounts, sample.Account) {
		note(g.refusal(m, "its account is not one of evidence.aws.accounts"))
	}
	t.Node, err = g.NodeSettings(claims.JSON())
	note(err)
	t.Subject, t.Admitted = m.Subject, t.Refusals == nil
	return t
}

// sample has the claims of aws and x509 that count without a rule.
type sample struct {
	Account   string       `json:"account"`
	PrivateIP netip.Addr   `json:"privateIP"`
	IPs       []netip.Addr `json:"ips"`
}

func sampleOf(claims rule.Claims) (s sample) {
	_ = json.Unmarshal(claims.JSON(), &s) // one of another type is as good as missing
	return s
}

func (s sample) attested() []netip.Addr {
	if s.PrivateIP.IsValid() {
		return []netip.Addr{s.PrivateIP}
	}
	return s.IPs
}
