// Package grant checks a grant, and compiles it into the form that answers
// questions about a machine. It knows nothing of other grants or of members.
package grant

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/names"
)

const (
	defaultTTL = api.Duration(7 * 24 * time.Hour)
	minTTL     = api.Duration(5 * time.Second)
	maxTTL     = api.Duration(10 * 365 * 24 * time.Hour)
	// shortTTL leaves a kubelet, which looks for a new client certificate
	// every 5 minutes, too little time to find it.
	shortTTL = api.Duration(30 * time.Minute)

	defaultMaxPending = 100
	maxMaxPending     = 5000

	// maxList limits each of a grant's lists.
	maxList = 256
)

// Grant is a valid grant, ready to use. It is safe for concurrent use.
type Grant struct {
	Name string
	// Spec has its defaults filled in.
	Spec     api.GrantSpec
	Verifier evidence.Verifier

	when       *rule.Rule[bool]
	memberName *rule.Rule[string]
	labels     map[string]*rule.Rule[string]
	providerID *rule.Rule[string]
	subject    *rule.Rule[string]
	callback   *rule.Rule[string]
}

// Compile checks a document. If the report has problems, the grant is nil.
func Compile(doc api.Grant, newVerifier evidence.NewVerifier, env evidence.Env) (*Grant, *Report) {
	g := &Grant{Name: doc.Metadata.Name, Spec: withDefaults(doc.Spec)}
	r := &Report{document: "grant/" + g.Name}
	if doc.APIVersion != api.Version {
		r.Fail("apiVersion", "it must be %s", api.Version)
	}
	if doc.Kind != api.KindGrant {
		r.Fail("kind", "it must be %s", api.KindGrant)
	}
	r.check("metadata.name", names.CheckLabel(g.Name))
	checkChoice(r, "spec.role", g.Spec.Role, api.RoleNode, api.RoleControlPlane, api.RoleCluster)
	checkChoice(r, "spec.approval", g.Spec.Approval, api.ApprovalAuto, api.ApprovalManual)
	checkChoice(r, "spec.replace", g.Spec.Replace, api.ReplaceApprove, api.ReplaceAuto, api.ReplaceNever)
	g.compileEvidence(r, newVerifier, env)
	g.when = compileRule[bool](g, r, "spec.when", g.Spec.When)
	g.memberName = compileRule[string](g, r, "spec.memberName", g.Spec.MemberName)
	if g.Spec.Evidence.AWS != nil && (g.when == nil || !slices.Contains(g.when.Claims(), "role")) {
		r.Warn("spec.when", `whoever can assume any role in these accounts can pose as an instance: name a role that only EC2 may assume, as in claims.role == "nodes"`)
	}
	g.compileCallback(r)
	g.compileNode(r)
	g.checkSecrets(r)
	g.checkOutput(r)
	g.checkRole(r)
	g.checkLimits(r)
	g.checkProfiles(r)
	if len(r.Problems) > 0 {
		return nil, r
	}
	return g, r
}

// withDefaults gives the spec that is stored, so that a default that changes
// in a later version changes no existing grant.
func withDefaults(spec api.GrantSpec) api.GrantSpec {
	spec.Role = cmp.Or(spec.Role, api.RoleNode)
	spec.TTL = cmp.Or(spec.TTL, defaultTTL)
	if spec.Role != api.RoleNode {
		spec.Approval = cmp.Or(spec.Approval, api.ApprovalManual)
	}
	spec.Approval = cmp.Or(spec.Approval, api.ApprovalAuto)
	spec.MaxPending = cmp.Or(spec.MaxPending, defaultMaxPending)
	spec.Replace = cmp.Or(spec.Replace, api.ReplaceApprove)
	if spec.Output == api.OutputKubelet {
		spec.Output = "" // as in every grant that names none
	}
	if spec.Role == api.RoleCluster {
		if spec.Cluster.ClusterRole = cmp.Or(spec.Cluster.ClusterRole, api.DefaultClusterRole); spec.Certificates == nil {
			spec.Certificates = []api.ProfileSpec{{Name: api.ProfileCluster}}
		}
	}
	if spec.Certificates == nil && (spec.Output == api.OutputK3s || spec.Role != api.RoleNode) {
		spec.Certificates = []api.ProfileSpec{}
	} else if spec.Certificates == nil {
		spec.Certificates = []api.ProfileSpec{{Name: api.ProfileKubelet}, {Name: api.ProfileKubeletServer}}
	}
	if c := spec.Callback; c != nil {
		spec.Callback = &api.CallbackSpec{Port: cmp.Or(c.Port, defaultCallbackPort), Address: c.Address}
	}
	spec.Domains = slices.Clone(spec.Domains)
	for i, domain := range spec.Domains {
		spec.Domains[i] = strings.Trim(names.Normalize(domain), ".")
	}
	return spec
}

func (g *Grant) compileEvidence(r *Report, newVerifier evidence.NewVerifier, env evidence.Env) {
	kinds := g.Spec.Evidence.Kinds()
	if len(kinds) != 1 {
		r.Fail("spec.evidence", "it must have exactly one kind, such as `token: {}` or `oidc:`, and has %d", len(kinds))
		return
	}
	field := "spec.evidence." + string(kinds[0])
	var err error
	g.Verifier, err = newVerifier(g.Spec.Evidence, env)
	if inField, ok := errors.AsType[*evidence.SpecError](err); ok {
		field, err = field+"."+inField.Field, inField.Err
	}
	if r.check(field, err); err == nil {
		g.subject = compileRule[string](g, r, field+".subject", g.Spec.Evidence.SubjectRule())
	}
	if kinds[0] == api.EvidenceKubelet && g.Spec.Reattest {
		r.Fail("spec.reattest", "an adopted node has no evidence but the certificate that muster replaces")
	}
	if kinds[0] == api.EvidenceOIDC && g.Spec.When == "" {
		r.Fail("spec.when", `it is required for oidc, so that no grant admits a whole issuer by accident: write a condition such as claims.pool == "workers"`)
	}
	if tpm := g.Spec.Evidence.TPM; tpm != nil && tpm.EKCAs != "" && g.Spec.When == "" && g.Spec.Approval == api.ApprovalAuto {
		r.Warn("spec.evidence.tpm.ekCAs", "a maker's CA vouches for every TPM that it has sold: unless this CA certifies only your own, add `when` or `approval: manual`")
	}
}

func compileRule[T bool | string](g *Grant, r *Report, field, expression string) *rule.Rule[T] {
	if expression == "" {
		return nil
	}
	compiled, err := rule.Compile[T](expression)
	if r.check(field, err); err == nil {
		g.checkClaims(r, field, compiled.Claims())
	}
	return compiled
}

// checkClaims warns of each claim that a rule reads, and the evidence never has.
func (g *Grant) checkClaims(r *Report, field string, read []string) {
	typed, ok := g.Verifier.(evidence.Typed)
	if !ok {
		return
	}
	known := typed.BlankClaims().Names()
	for _, name := range read {
		if !slices.Contains(known, name) {
			r.Warn(field, "%s evidence has no claim %.70q; it has %s", g.Spec.Evidence.Kind(), name, strings.Join(known, ", "))
		}
	}
}

func (g *Grant) checkLimits(r *Report) {
	r.checkTTL("spec.ttl", g.Spec.TTL)
	if limit := g.Spec.MaxMembers; limit != nil && *limit < 0 {
		r.Fail("spec.maxMembers", "it must not be negative; leave it out for no limit")
	}
	if g.Spec.MaxPending < 1 || g.Spec.MaxPending > maxMaxPending {
		r.Fail("spec.maxPending", "it must be from 1 to %d", maxMaxPending)
	}
	if g.Spec.MaxOffline != 0 && g.Spec.MaxOffline < api.Duration(time.Second) {
		r.Fail("spec.maxOffline", "it must be at least 1s")
	}
	if g.Spec.Reattest && g.Spec.Evidence.Kind() == api.EvidenceToken {
		r.Warn("spec.reattest", "with token evidence, each renewal spends one use of a ticket")
	}
	for i, domain := range checkLength(r, "spec.domains", g.Spec.Domains, maxList) {
		r.check(fmt.Sprintf("spec.domains[%d]", i), names.CheckDNS(domain))
	}
	for i, service := range checkLength(r, "spec.services", g.Spec.Services, maxList) {
		r.check(fmt.Sprintf("spec.services[%d]", i), names.CheckLabel(service))
	}
	for i, network := range checkLength(r, "spec.networks", g.Spec.Networks, maxList) {
		field := fmt.Sprintf("spec.networks[%d]", i)
		if !network.IsValid() || network.Addr().Is4In6() {
			r.Fail(field, "it must be a network, as in 10.0.0.0/16")
		} else if network != network.Masked() {
			r.Warn(field, "%s is the whole of %s", network, network.Masked())
		}
	}
}

// Admits returns a refusal unless the grant's condition holds for the machine.
func (g *Grant) Admits(m *evidence.Machine) error {
	if g.when == nil {
		return nil
	}
	admitted, err := g.when.Eval(m.Claims)
	if err != nil {
		return g.ruleFailed("when", m, err)
	}
	if !admitted {
		refusal := g.refusal(m, "its rule `when` is false for these claims")
		// A stranger with genuine evidence need not learn the rule.
		clauses := g.when.Clauses(m.Claims)
		if i := slices.IndexFunc(clauses, func(c rule.Clause) bool { return !c.Holds }); i >= 0 {
			refusal.Private = clauses[i].String()
		}
		return refusal
	}
	return nil
}

// StillAdmits is [Grant.Admits] for a machine whose evidence of the given kind was
// verified earlier. It also refuses a machine that the grant's evidence now excludes.
func (g *Grant) StillAdmits(kind api.EvidenceKind, m *evidence.Machine) error {
	if taken := g.Spec.Evidence.Kind(); taken != kind {
		return g.refusal(m,
			fmt.Sprintf("the machine showed %s evidence, and the grant now takes %s evidence", kind, taken))
	}
	if verifier, ok := g.Verifier.(evidence.Rechecker); ok {
		if err := verifier.Recheck(m); err != nil {
			return g.refusal(m, err.Error())
		}
	}
	if g.subject != nil {
		subject, err := evidence.SubjectBy(g.subject, m.Claims)
		if err != nil {
			return g.ruleFailed("subject", m, err)
		}
		if subject != m.Subject {
			return g.refusal(m, fmt.Sprintf("its rule `subject` now gives %q for these claims", subject))
		}
	}
	return g.Admits(m)
}

// AttestsName reports whether the evidence gives a machine its name, so that the agent has no choice.
func (g *Grant) AttestsName() bool {
	return g.memberName != nil || g.Spec.Evidence.Kind() == api.EvidenceKubelet
}

// NameFor returns the machine's name: the one that its evidence attests, or,
// if the grant takes none from there, the one that its agent chose.
func (g *Grant) NameFor(m *evidence.Machine, chosen string) (name string, attested bool, err error) {
	name, attested = chosen, g.memberName != nil
	hint := "give the agent another with --name"
	if attested {
		if name, err = g.memberName.Eval(m.Claims); err != nil {
			return "", false, g.ruleFailed("memberName", m, err)
		}
		hint = "the name comes from the evidence: correct the claim, or the memberName of grant " + g.Name
	}
	name = names.Normalize(name)
	if m.Node != nil {
		if attested && name != m.Subject {
			return "", false, api.Errorf(api.CodeNameInvalid, "node %s keeps its name, and the grant's memberName gives %.70q", m.Subject, name).WithHint("take memberName out of grant %s", g.Name)
		}
		name, attested = m.Subject, true
	}
	if err := names.CheckDNS(name); err != nil {
		return "", false, api.Errorf(api.CodeNameInvalid, "%v", err).WithHint("%s", hint)
	}
	return name, attested, nil
}

// CheckChosen refuses a name that an agent may not choose for itself.
func (g *Grant) CheckChosen(name string) error {
	if !strings.Contains(name, ".") || slices.ContainsFunc(g.Spec.Domains, func(d string) bool { return names.Under(name, d) }) {
		return nil
	}
	return api.Errorf(api.CodeNameInvalid, "the name %s has dots, and lies under none of the domains of grant %s", name, g.Name).
		WithHint("give the agent a single label with --name, or add the domain to the grant's domains")
}

// InNetworks reports whether an agent's own word is enough for this address.
func (g *Grant) InNetworks(ip netip.Addr) bool {
	return slices.ContainsFunc(g.Spec.Networks, func(network netip.Prefix) bool { return network.Contains(ip) })
}

func (g *Grant) ruleFailed(field string, m *evidence.Machine, err error) error {
	return g.refusal(m, fmt.Sprintf("its rule `%s` failed: %v", field, err))
}

func (g *Grant) refusal(m *evidence.Machine, why string) *api.Error {
	who := fmt.Sprintf("subject %q", m.Subject)
	if m.Subject == "" {
		who = "this machine"
	}
	return api.Errorf(api.CodeRuleRefused, "grant %s does not admit %s: %s", g.Name, who, why).
		WithHint("an administrator finds more in the server's log, and with `muster try %s --claims FILE`", g.Name)
}
