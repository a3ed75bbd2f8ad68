package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/grant"
	"github.com/muster-k8s/muster/internal/admission/issuer"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/scope"
	"github.com/muster-k8s/muster/internal/admission/secretaccess"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// grantDocument is one grant of an apply.
type grantDocument struct {
	name string
	// compiled is nil if the document itself is not valid.
	compiled *grant.Grant
	report   *grant.Report
	// roleWarning is what stops the server from serving members of the grant's role, if anything.
	roleWarning *warning
}

type warning struct{ field, message string }

// newGrantDocument takes the results of compiling a grant, and adds the checks that apply only to new documents.
func newGrantDocument(name string, compiled *grant.Grant, report *grant.Report) *grantDocument {
	if compiled != nil {
		compiled.CheckForApply(report)
	}
	return &grantDocument{name: name, compiled: compiled, report: report}
}

// compileGrants checks each document by itself. It asks the hub and reads files, so it runs before the transaction.
//
// A viewer may ask for a dry run. So nothing here may fetch a URL or read a file that a document names.
func (a *Applier) compileGrants(ctx context.Context, documents []api.Grant) []*grantDocument {
	var all []*grantDocument
	for _, document := range documents {
		compiled, report := a.config.Grants.Compile(document)
		g := newGrantDocument(document.Metadata.Name, compiled, report)
		if g.compiled != nil {
			g.roleWarning = a.checkRole(ctx, g.compiled.Spec)
			a.checkServices(g)
		}
		all = append(all, g)
	}
	return all
}

// checkServices only warns, because the server may be given the service later.
func (a *Applier) checkServices(g *grantDocument) {
	if a.config.OffersService == nil {
		return
	}
	for i, service := range g.compiled.Spec.Services {
		if a.config.OffersService(service) {
			continue
		}

		flag := "--service " + service + "=HOST:PORT"
		switch service {
		case api.ServiceAPIServer:
			flag = "--kubeconfig or --kube-server"
		case api.ServiceVault:
			flag = "--vault-addr"
		}
		g.report.Warn(fmt.Sprintf("spec.services[%d]", i), "the server does not offer service %s, "+
			"so members cannot reach it: correct the name, or start the server with %s", service, flag)
	}
}

func (a *Applier) checkRole(ctx context.Context, spec api.GrantSpec) *warning {
	environment := a.config.Environment
	switch {
	case spec.Role == api.RoleCluster && environment.Hub == nil:
		const message = "without --kubeconfig, the server can give clusters neither a namespace nor rights"
		return &warning{"spec.role", message}
	case spec.Role == api.RoleCluster:
		err := environment.Hub.CheckRole(ctx, spec.Cluster.ClusterRole)
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			message := "its members will have no rights: " + refusal.Message + "; " + refusal.Hint
			return &warning{"spec.cluster.clusterRole", message}
		}
	case spec.Role == api.RoleControlPlane:
		if _, err := environment.ReadBundle(); err != nil {
			return &warning{"spec.role", "members will wait: " + err.Error()}
		}
	}
	return nil
}

// checkGrants checks the grants against each other, the store and the server. It adds the warnings to the response.
func (r *run) checkGrants(tx *ledger.Tx) []api.Problem {
	findings := checkTogether(r.grants, r.untouchedGrants(tx), scope.Of(tx.Context()), func(g *grantDocument) Findings {
		r.applier.checkServer(tx, g)
		checkCRLs(g, tx.Now())
		r.applier.checkProfiles(tx, g.compiled, g.report)
		return r.selection.check("grant/"+g.name, g.compiled.Metadata, storedGrantMetadata(tx, g.name)...)
	})
	r.response.Warnings = append(r.response.Warnings, findings.Warnings...)
	return findings.Problems
}

// checkTogether checks grants against each other and against the others, and returns all that was found in them. It
// calls checkMore for each grant that has compiled. It names only the grants that are visible.
func checkTogether(
	grants []*grantDocument, others []api.Grant, visible scope.Scope, checkMore func(*grantDocument) Findings,
) Findings {
	var findings Findings
	seen := map[string]bool{}
	for _, g := range grants {
		if seen[g.name] {
			g.report.Fail("metadata.name", "another document has the same name")
		}
		seen[g.name] = true

		if g.compiled != nil {
			findings.add(checkMore(g))
			checkLogins(g, others, visible)
			others = append(others, api.Grant{Metadata: g.compiled.Metadata, Spec: g.compiled.Spec})
		}
		findings.add(Findings{Problems: g.report.Problems, Warnings: g.report.Warnings})
	}
	return findings
}

// storedGrantMetadata returns the metadata of the stored grant, or nothing if there is no such grant.
func storedGrantMetadata(tx *ledger.Tx, name string) []api.Metadata {
	if record := records.Grants.Get(tx, name); record != nil {
		return []api.Metadata{record.Document.Metadata}
	}
	return nil
}

// untouchedGrants returns the stored grants that the apply neither replaces nor prunes.
func (r *run) untouchedGrants(tx *ledger.Tx) []api.Grant {
	var untouched []api.Grant
	for name, record := range records.Grants.Scan(tx, "") {
		if !r.hasGrant(name) && !r.prunesGrant(tx, record) {
			untouched = append(untouched, record.Document)
		}
	}
	return untouched
}

// prunesGrant reports whether a stored grant is deleted if the apply has no document for it.
func (r *run) prunesGrant(tx *ledger.Tx, record *records.Grant) bool {
	metadata := record.Document.Metadata
	return scope.Of(tx.Context()).Covers(metadata.Name) && r.selection.prunes(metadata.Labels)
}

// checkServer reports what the grant asks for that this server cannot do.
func (a *Applier) checkServer(tx *ledger.Tx, g *grantDocument) {
	spec, report, environment := g.compiled.Spec, g.report, a.config.Environment
	hasCluster := environment.Cluster != nil
	if !hasCluster && (spec.ForgetWithNode || len(spec.Node.Labels) > 0) {
		report.Warn("spec", "without --kubeconfig, the server can neither set labels nor see that a Node is deleted")
	}

	// A new role would give the grant's members and tickets rights that nobody meant them to have.
	if stored := records.Grants.Get(tx, g.name); stored != nil && stored.Document.Spec.Role != spec.Role {
		report.Fail("spec.role", "a grant keeps its role, and this one's is %s: "+
			"give the new one another name, or delete the old one first", stored.Document.Spec.Role)
	}
	if g.roleWarning != nil {
		report.Warn(g.roleWarning.field, "%s", g.roleWarning.message)
	}

	if spec.Secrets.VaultLogin && a.config.Secrets.Remote == nil {
		report.Fail("spec.secrets.vaultLogin", "the server has no Vault: start it with --vault-addr")
	}

	isK3s := spec.Output == api.OutputK3s
	switch {
	case isK3s && (environment.ServerCA == "" || environment.APIServer == ""):
		report.Warn("spec.output", "nodes will wait until the server knows k3s's address and CA: "+
			"give it --kubeconfig, or --kube-server and --kube-server-ca")
	case isK3s && !hasCluster:
		report.Warn("spec.output",
			"without --kubeconfig, the server mints no token, so each node needs a secret named token")
	}
}

// checkProfiles reports the certificates of the grant that this server cannot issue.
func (a *Applier) checkProfiles(tx *ledger.Tx, g *grant.Grant, report *grant.Report) {
	checkDNSNames(g, append(names.AlwaysReserved(), a.config.Environment.Reserved()...), report)

	warnedAboutTTL := false
	for i, profile := range g.Profiles("name", "agent") {
		field := grant.ProfileField(i)
		k, err := a.config.Keysets.Get(tx, profile.Keyset)
		if err != nil {
			report.Fail(field+".keyset", "%v", err)
			continue
		}

		if k.Signer != api.SignerCluster {
			continue
		}
		if !issuer.ClusterCanSign(profile) {
			report.Fail(field, "the cluster's CSR API signs no serving certificate but the kubelet's: "+
				"use another keyset, or give the server the cluster's CA")
		}
		if profile.TTL < issuer.MinClusterTTL && !warnedAboutTTL {
			report.Warn("spec.ttl", "the cluster's CSR API signs for %s or more, "+
				"so certificates will last that long, not %s", issuer.MinClusterTTL, profile.TTL)
			warnedAboutTTL = true
		}
	}
}

// checkDNSNames refuses a profile that would put a reserved name into a certificate.
func checkDNSNames(g *grant.Grant, reserved names.Reserved, report *grant.Report) {
	for i, profile := range g.Spec.Certificates {
		for _, name := range profile.DNSNames {
			if why, isReserved := reserved.Name(name); isReserved {
				report.Fail(grant.ProfileField(i)+".dnsNames", "%s is reserved: it is %s", name, why)
			}
		}
	}
}

func checkLogins(g *grantDocument, others []api.Grant, visible scope.Scope) {
	var conflicting []string
	for _, other := range others {
		if !secretaccess.LoginsConflict(g.compiled.Spec, other.Spec) {
			continue
		}
		if visible.Covers(other.Metadata.Name) {
			conflicting = append(conflicting, "grant "+other.Metadata.Name)
		} else {
			conflicting = append(conflicting, "another grant")
		}
	}

	slices.Sort(conflicting)
	for _, other := range slices.Compact(conflicting) {
		g.report.Fail("spec.secrets.vaultLogin", "%s logs in with the same issuer, but another caBundle or jwks, "+
			"and Vault has only one mount for each issuer: make them agree, and apply both together", other)
	}
}
