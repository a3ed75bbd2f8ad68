package grant

import (
	"encoding/json"
	"net/netip"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
)

// Trial is the result of evaluating a grant's rules on sample claims.
type Trial struct {
	Grant    string        `json:"grant"`
	Admitted bool          `json:"admitted"`
	When     []rule.Clause `json:"when,omitempty"`
	// PCRs lists the PCRs that keep When from holding.
	PCRs []PCRMismatch `json:"pcrs,omitempty"`

	// Each of these fields is set only if the grant has a rule for it.
	Subject  string           `json:"subject,omitempty"`
	Name     string           `json:"name,omitempty"`
	Callback string           `json:"callback,omitempty"`
	Node     api.NodeSettings `json:"node,omitzero"`

	// Refusals has one message for each rule that would refuse the machine.
	Refusals []string `json:"refusals,omitempty"`
}

// Try evaluates every rule as a join would, if the evidence were genuine and had these claims. Unlike a join, it
// continues after a refusal.
func (g *Grant) Try(claims rule.Claims) Trial {
	trial := Trial{Grant: g.Name}
	machine := &evidence.Machine{Claims: claims}
	builtIn := builtInClaimsOf(claims)
	record := func(err error) {
		if err != nil {
			trial.Refusals = append(trial.Refusals, err.Error())
		}
	}

	var err error
	if g.subject != nil {
		machine.Subject, err = evidence.SubjectBy(g.subject, claims)
		if err != nil {
			record(g.ruleFailed("subject", machine, err))
		}
		trial.Subject = machine.Subject
	}
	if g.when != nil {
		trial.When = g.when.Clauses(claims)
		trial.PCRs = pcrMismatches(trial.When, claims)
		record(g.Admits(machine))
	}
	if g.memberName != nil {
		trial.Name, _, err = g.NameFor(machine, "")
		if err == nil && g.Spec.Evidence.Kind() != api.EvidenceKubelet {
			err = g.CheckNodeName(trial.Name)
		}
		record(err)
	}
	if g.Spec.Callback != nil {
		machine.Addresses = builtIn.addresses()
		trial.Callback, err = g.CallbackAddress(machine)
		record(err)
	}
	aws := g.Spec.Evidence.AWS
	if aws != nil && builtIn.Account != "" && !slices.Contains(aws.Accounts, builtIn.Account) {
		record(g.refusal(machine, "its account is not one of evidence.aws.accounts"))
	}
	trial.Node, err = g.NodeSettings(claims.JSON())
	record(err)

	trial.Admitted = len(trial.Refusals) == 0
	return trial
}

// builtInClaims are the claims that affect a join even if no rule reads them. In a join, the verifier acts on them. A
// trial has no verifier, so it reads them itself.
type builtInClaims struct {
	// Account and PrivateIP are claims of aws evidence.
	Account   string     `json:"account"`
	PrivateIP netip.Addr `json:"privateIP"`
	// IPs is a claim of x509 evidence.
	IPs []netip.Addr `json:"ips"`
}

func builtInClaimsOf(claims rule.Claims) builtInClaims {
	var builtIn builtInClaims
	_ = json.Unmarshal(claims.JSON(), &builtIn) // a claim of the wrong type counts as missing
	return builtIn
}

func (c builtInClaims) addresses() []netip.Addr {
	if c.PrivateIP.IsValid() {
		return []netip.Addr{c.PrivateIP}
	}
	return c.IPs
}
