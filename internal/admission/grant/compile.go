package grant

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/labels"
	"github.com/muster-k8s/muster/internal/lib/names"
)

const (
	defaultTTL = api.Duration(7 * 24 * time.Hour)
	minTTL     = api.Duration(5 * time.Second)
	maxTTL     = api.Duration(10 * 365 * 24 * time.Hour)
	// shortTTL is the lifetime below which a grant gets a warning. A kubelet looks for a new client certificate only
	// every 5 minutes, so a shorter lifetime leaves it too little time.
	shortTTL = api.Duration(30 * time.Minute)

	defaultMaxPending = 100
	highestMaxPending = 5000

	// maxList is the maximum length of a grant's domains, services and networks.
	maxList = 256
)

// Compile validates and compiles a grant document. The grant is nil if the report has problems.
func Compile(doc api.Grant, newVerifier evidence.NewVerifier, env evidence.Env) (*Grant, *Report) {
	g := &Grant{Name: doc.Metadata.Name, Metadata: doc.Metadata, Spec: withDefaults(doc.Spec)}
	r := &Report{document: "grant/" + g.Name}

	if doc.APIVersion != api.Version {
		r.Fail("apiVersion", "it must be %s", api.Version)
	}
	if doc.Kind != api.KindGrant {
		r.Fail("kind", "it must be %s", api.KindGrant)
	}
	r.check("metadata.name", names.CheckLabel(g.Name))
	r.Problems = append(r.Problems, labels.CheckMetadata(r.document, doc.Metadata)...)
	checkChoice(r, "spec.role", g.Spec.Role, api.RoleNode, api.RoleControlPlane, api.RoleCluster)
	checkChoice(r, "spec.approval", g.Spec.Approval, api.ApprovalAuto, api.ApprovalManual)
	checkChoice(r, "spec.replace", g.Spec.Replace, api.ReplaceApprove, api.ReplaceAuto, api.ReplaceNever)

	// The evidence comes before the rules, because the verifier knows which claims a rule can read.
	g.compileEvidence(r, newVerifier, env)
	g.compileAdmissionRules(r)
	g.compileCallback(r)
	g.node = g.compileNode(r, g.Spec.Node)

	checkSecrets(g, r)
	g.checkOutput(r)
	checkKubelet(g, r)
	g.checkRole(r)
	g.checkLimits(r)
	g.checkLists(r)
	g.checkProfiles(r)

	if len(r.Problems) > 0 {
		return nil, r
	}
	return g, r
}

// withDefaults returns the spec with its defaults filled in. The server stores this form, so an existing grant does not
// change when a later version of muster has other defaults.
func withDefaults(spec api.GrantSpec) api.GrantSpec {
	spec.Role = cmp.Or(spec.Role, api.RoleNode)
	spec.TTL = cmp.Or(spec.TTL, defaultTTL)
	spec.MaxPending = cmp.Or(spec.MaxPending, defaultMaxPending)
	spec.Replace = cmp.Or(spec.Replace, api.ReplaceApprove)

	if spec.Role == api.RoleNode {
		spec.Approval = cmp.Or(spec.Approval, api.ApprovalAuto)
	} else {
		spec.Approval = cmp.Or(spec.Approval, api.ApprovalManual)
	}
	if spec.Role == api.RoleCluster {
		spec.Cluster.ClusterRole = cmp.Or(spec.Cluster.ClusterRole, api.DefaultClusterRole)
	}

	// The default output is stored as "", so that naming it does not count as a change to the grant.
	if spec.Output == api.OutputKubelet {
		spec.Output = ""
	}
	spec.Kubelet = normalizePatch(spec.Kubelet)
	if spec.Certificates == nil {
		spec.Certificates = defaultCertificates(spec)
	}

	// Copy the callback and the domains, so that the caller's document stays unchanged.
	if given := spec.Callback; given != nil {
		spec.Callback = &api.CallbackSpec{Port: cmp.Or(given.Port, defaultCallbackPort), Address: given.Address}
	}
	spec.Domains = slices.Clone(spec.Domains)
	for i, domain := range spec.Domains {
		spec.Domains[i] = strings.Trim(names.Normalize(domain), ".")
	}
	return spec
}

func defaultCertificates(spec api.GrantSpec) []api.ProfileSpec {
	switch {
	case spec.Role == api.RoleCluster:
		return []api.ProfileSpec{{Name: api.ProfileCluster}}
	case spec.Role == api.RoleNode && spec.Output != api.OutputK3s:
		return []api.ProfileSpec{{Name: api.ProfileKubelet}, {Name: api.ProfileKubeletServer}}
	}
	// k3s and control-plane machines issue their node's certificates themselves.
	return []api.ProfileSpec{}
}

// compileEvidence creates the verifier and compiles the subject rule.
func (g *Grant) compileEvidence(r *Report, newVerifier evidence.NewVerifier, env evidence.Env) {
	kinds := g.Spec.Evidence.Kinds()
	if len(kinds) != 1 {
		r.Fail("spec.evidence", "it must have exactly one kind, such as `token: {}` or `oidc:`, and has %d", len(kinds))
		return
	}
	field := "spec.evidence." + string(kinds[0])

	verifier, err := newVerifier(g.Spec.Evidence, env)
	g.Verifier = verifier
	if specErr, ok := errors.AsType[*evidence.SpecError](err); ok {
		r.check(field+"."+specErr.Field, specErr.Err)
	} else {
		r.check(field, err)
	}
	if err == nil {
		g.subject = compileRule[string](g, r, field+".subject", g.Spec.Evidence.SubjectRule())
	}

	g.checkEvidenceKind(r)
}

// checkEvidenceKind checks what a kind of evidence requires of the grant's other fields.
func (g *Grant) checkEvidenceKind(r *Report) {
	switch spec := g.Spec; spec.Evidence.Kind() {
	case api.EvidenceKubelet:
		if spec.Reattest {
			r.Fail("spec.reattest", "it cannot be used with kubelet evidence: "+
				"the only evidence of an adopted node is the certificate that muster replaces")
		}
	case api.EvidenceOIDC:
		if spec.When == "" {
			r.Fail("spec.when", "it is required for oidc, so that no grant admits a whole issuer by accident: "+
				`write a condition such as claims.pool == "workers"`)
		}
	}
}

// compileAdmissionRules compiles `when` and `memberName`.
func (g *Grant) compileAdmissionRules(r *Report) {
	g.when = compileRule[bool](g, r, "spec.when", g.Spec.When)
	g.memberName = compileRule[string](g, r, "spec.memberName", g.Spec.MemberName)
	warnOfBootRules(g, r)

	if g.Spec.Evidence.AWS != nil && !g.whenReads("role") {
		r.Warn("spec.when", "whoever can assume any role in these accounts can pose as an instance: "+
			`require a role that only EC2 may assume, as in claims.role == "nodes"`)
	}

	// A TPM's other claims, such as its model, are the same for all of the manufacturer's customers.
	trustsCA := g.Spec.Evidence.TPM != nil && g.Spec.Evidence.TPM.EKCAs != ""
	selectsTPMs := g.whenReads("ekHash") || g.whenReads("serialNumber")
	if trustsCA && !selectsTPMs && g.Spec.Approval == api.ApprovalAuto {
		r.Warn("spec.evidence.tpm.ekCAs", "a manufacturer's CA vouches for every TPM that it has sold: "+
			"unless this CA certifies only your own TPMs, add `approval: manual`, "+
			"or a `when` that checks claims.ekHash or claims.serialNumber")
	}
}

// whenReads reports whether the rule in `when` reads a claim.
func (g *Grant) whenReads(claim string) bool {
	return g.when != nil && slices.Contains(g.when.Claims(), claim)
}

// compileRule compiles the rule in a field. It returns nil if the field is empty or invalid.
func compileRule[T bool | string](g *Grant, r *Report, field, expression string) *rule.Rule[T] {
	if expression == "" {
		return nil
	}
	compiled, err := rule.Compile[T](expression)
	if err != nil {
		r.check(field, err)
		return nil
	}
	g.warnOfUnknownClaims(r, field, compiled.Claims())
	return compiled
}

// warnOfUnknownClaims adds a warning for each claim that a rule reads and that the grant's evidence never has.
func (g *Grant) warnOfUnknownClaims(r *Report, field string, read []string) {
	typed, ok := g.Verifier.(evidence.FixedClaims)
	if !ok {
		return
	}
	known := typed.BlankClaims().Names()
	for _, name := range read {
		if needsQuoteFor(g, name) {
			r.Warn(field, "a machine has claims.%s only if it sends a quote: add `quote: true` to evidence.tpm", name)
		} else if !slices.Contains(known, name) {
			r.Warn(field, "%s evidence has no claim %.70q; it has %s",
				g.Spec.Evidence.Kind(), name, strings.Join(known, ", "))
		}
	}
}

// checkLimits checks the fields that limit how many members there are, and how long their access lasts.
func (g *Grant) checkLimits(r *Report) {
	r.checkTTL("spec.ttl", g.Spec.TTL)
	if limit := g.Spec.MaxMembers; limit != nil && *limit < 0 {
		r.Fail("spec.maxMembers", "it must not be negative; leave it out for no limit")
	}
	if g.Spec.MaxPending < 1 || g.Spec.MaxPending > highestMaxPending {
		r.Fail("spec.maxPending", "it must be from 1 to %d", highestMaxPending)
	}
	if g.Spec.MaxOffline != 0 && g.Spec.MaxOffline < api.Duration(time.Second) {
		r.Fail("spec.maxOffline", "it must be at least 1s")
	}
	if limit := g.Spec.MaxTicketTTL; limit != 0 && limit < api.Duration(time.Second) {
		r.Fail("spec.maxTicketTTL", "it must be at least 1s")
	} else if limit != 0 && g.Spec.Evidence.Kind() != api.EvidenceToken {
		r.Fail("spec.maxTicketTTL", "it is only for token evidence, because any other grant's ticket holds no "+
			"secret and never expires: leave it out")
	}
	if g.Spec.Reattest && g.Spec.Evidence.Kind() == api.EvidenceToken {
		r.Warn("spec.reattest", "with token evidence, each renewal spends one use of a ticket")
	}
}

// checkLists checks the domains, the services and the networks.
func (g *Grant) checkLists(r *Report) {
	for i, domain := range checkLength(r, "spec.domains", g.Spec.Domains, maxList) {
		r.check(fmt.Sprintf("spec.domains[%d]", i), names.CheckDNS(domain))
	}
	for i, service := range checkLength(r, "spec.services", g.Spec.Services, maxList) {
		r.check(fmt.Sprintf("spec.services[%d]", i), names.CheckLabel(service))
	}
	carriesAPIServer := slices.Contains(g.Spec.Services, api.ServiceAPIServer) && g.Spec.Role != api.RoleCluster
	if g.Spec.DirectFallback && !carriesAPIServer {
		r.Fail("spec.directFallback", "it is only for machines that reach the API server over their link: "+
			"add `services: [apiserver]`, or leave out directFallback")
	}
	for i, network := range checkLength(r, "spec.networks", g.Spec.Networks, maxList) {
		field := fmt.Sprintf("spec.networks[%d]", i)
		if !network.IsValid() || network.Addr().Is4In6() {
			r.Fail(field, "it must be a network, as in 10.0.0.0/16")
		} else if network != network.Masked() {
			r.Warn(field, "%s has host bits set, and means the whole network %s", network, network.Masked())
		}
	}
}
