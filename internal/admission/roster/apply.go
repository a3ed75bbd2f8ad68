package roster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/grant"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// step is one document's part of an apply.
type step func(*ledger.Tx) (api.Change, error)

// Apply rehearses every document, and then stores each in a transaction of its
// own. If the store fails in between, applying again finishes the work.
func (r *Roster) Apply(ctx context.Context, actor string, req api.ApplyRequest) (*api.ApplyResponse, error) {
	if len(req.Grants)+len(req.Invitations) == 0 {
		return nil, api.Errorf(api.CodeInvalid, "there is no document to apply")
	}
	a := &applying{Roster: r, actor: actor, declarations: r.lookUpDeclarations(ctx, req)}
	if err := r.Ledger.View(ctx, func(tx *ledger.Tx) error { return a.rehearse(tx, req) }); err != nil {
		return nil, err
	}
	resp := &a.response
	for i, step := range a.steps {
		resp.Items[i].Ticket = "" // a rehearsal's is no ticket
		if resp.Items[i].Action == api.ActionUnchanged {
			continue
		}
		if resp.Changed = true; req.DryRun {
			continue
		}
		err := r.Ledger.Update(ctx, func(tx *ledger.Tx) (err error) {
			resp.Items[i], err = step(tx)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return resp, nil
}

// applying is one apply under way.
type applying struct {
	*Roster
	actor        string
	declarations []*declaration

	steps    []step
	response api.ApplyResponse
}

func (a *applying) try(tx *ledger.Tx, s step) error {
	change, err := s(tx)
	a.steps, a.response.Items = append(a.steps, s), append(a.response.Items, change)
	return err
}

// rehearse takes every step in one transaction that is thrown away, so that
// each sees those before it.
func (a *applying) rehearse(tx *ledger.Tx, req api.ApplyRequest) error {
	checked, problems, warnings := a.checkGrants(tx, req)
	if a.response.Warnings = warnings; len(problems) > 0 {
		return rejected(problems)
	}
	var err error
	for _, g := range checked {
		err = errors.Join(err, a.try(tx, func(tx *ledger.Tx) (api.Change, error) { return putGrant(tx, a.actor, g), nil }))
	}
	if req.Prune {
		err = errors.Join(err, a.pruneInvitations(tx))
	}
	seen := map[string]bool{}
	for _, d := range a.declarations {
		refusal := a.try(tx, func(tx *ledger.Tx) (api.Change, error) { return a.declare(tx, a.actor, d) })
		if seen[d.Metadata.Name] {
			refusal = api.Errorf(api.CodeInvalid, "another document has the same name")
		}
		seen[d.Metadata.Name] = true
		found, other := problemWith(d, refusal)
		problems, err = append(problems, found...), cmp.Or(err, other)
	}
	if len(problems) > 0 {
		return rejected(problems)
	}
	if req.Prune && err == nil {
		err = a.pruneGrants(tx, checked)
	}
	return err
}

func rejected(problems []api.Problem) error {
	invalid := api.Errorf(api.CodeInvalid, "nothing was applied, because of %s", display.Count(len(problems), "problem"))
	invalid.Problems = problems
	return invalid
}

func (a *applying) pruneInvitations(tx *ledger.Tx) (err error) {
	for _, name := range undeclared(tx, a.declarations) {
		err = errors.Join(err, a.try(tx, func(tx *ledger.Tx) (api.Change, error) {
			return api.Change{Kind: api.KindInvitation, Name: name, Action: api.ActionDeleted}, a.withdraw(tx, recordOf(tx, name), a.actor, audit.Forget)
		}))
	}
	return err
}

func (a *applying) pruneGrants(tx *ledger.Tx, keep []*grant.Grant) error {
	for name := range grants.Scan(tx, "") {
		if slices.ContainsFunc(keep, func(g *grant.Grant) bool { return g.Name == name }) {
			continue
		}
		err := a.try(tx, func(tx *ledger.Tx) (api.Change, error) {
			return api.Change{Kind: api.KindGrant, Name: name, Action: api.ActionDeleted}, a.deleteGrant(tx, a.actor, name)
		})
		if slices.ContainsFunc(a.declarations, func(d *declaration) bool { return d.Spec.Grant == name }) {
			err = api.Errorf(api.CodeInvalid, "--prune would delete grant %s, which an invitation here needs", name).WithHint("apply that grant too")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Roster) checkGrants(tx *ledger.Tx, req api.ApplyRequest) (checked []*grant.Grant, problems, warnings []api.Problem) {
	seen, others := map[string]bool{}, untouchedGrants(tx, req)
	for _, doc := range req.Grants {
		g, report := r.compile(doc)
		if seen[doc.Metadata.Name] {
			report.Fail("metadata.name", "another document has the same name")
		}
		seen[doc.Metadata.Name] = true
		if g != nil {
			r.checkAbilities(tx, g, report)
			checkLoginIssuer(g, others, report)
			others = append(others, api.Grant{Metadata: doc.Metadata, Spec: g.Spec})
		}
		checked = append(checked, g)
		problems, warnings = append(problems, report.Problems...), append(warnings, report.Warnings...)
	}
	return checked, problems, warnings
}

// untouchedGrants returns the stored grants that the apply neither replaces nor prunes.
func untouchedGrants(tx *ledger.Tx, req api.ApplyRequest) (kept []api.Grant) {
	for name, record := range grants.Scan(tx, "") {
		if !req.Prune && !slices.ContainsFunc(req.Grants, func(doc api.Grant) bool { return doc.Metadata.Name == name }) {
			kept = append(kept, record.Grant)
		}
	}
	return kept
}

// checkAbilities reports what the grant asks that this server cannot do.
func (r *Roster) checkAbilities(tx *ledger.Tx, g *grant.Grant, report *grant.Report) {
	if r.Cluster == nil && (g.Spec.ForgetWithNode || len(g.Spec.Node.Labels) > 0) {
		report.Warn("spec", "without --kubeconfig, the server can neither set labels nor see a Node go")
	}
	// Its members and tickets would get what nobody meant them to have.
	if old := grants.Get(tx, g.Name); old != nil && old.Grant.Spec.Role != g.Spec.Role {
		report.Fail("spec.role", "a grant keeps its role, and this one's is %s: give the new one another name, or delete the old one first", old.Grant.Spec.Role)
	}
	if g.Spec.Role == api.RoleCluster && r.Hub == nil {
		report.Warn("spec.role", "without --kubeconfig, the server can give clusters neither a namespace nor rights")
	} else if g.Spec.Role == api.RoleCluster {
		if refusal, ok := errors.AsType[*api.Error](r.Hub.CheckRole(tx.Context(), g.Spec.Cluster.ClusterRole)); ok {
			report.Warn("spec.cluster.clusterRole", "its members will have no rights: %s; %s", refusal.Message, refusal.Hint)
		}
	}
	if g.Spec.Role == api.RoleControlPlane {
		if _, err := r.ReadBundle(); err != nil {
			report.Warn("spec.role", "members will wait: %v", err)
		}
	}
	if g.Spec.Secrets.VaultLogin && r.Secrets.Remote == nil {
		report.Fail("spec.secrets.vaultLogin", "the server has no Vault: start it with --vault-addr")
	}
	if k3s := g.Spec.Output == api.OutputK3s; k3s && (r.ServerCA == "" || r.APIServer == "") {
		report.Warn("spec.output", "nodes will wait until the server knows k3s's address and CA: give it --kubeconfig, or --kube-server and --kube-server-ca")
	} else if k3s && r.Cluster == nil {
		report.Warn("spec.output", "without --kubeconfig, the server mints no token, so each node needs a secret named token")
	}
	warned := false
	for i, p := range g.Profiles("name", "agent") {
		field := grant.ProfileField(i)
		k, err := r.Keysets.Get(tx, p.Keyset)
		if err != nil {
			report.Fail(field+".keyset", "%v", err)
			continue
		}
		for _, name := range g.Spec.Certificates[i].DNSNames {
			if why, reserved := r.reservedHere().Name(name); reserved {
				report.Fail(field+".dnsNames", "%s is reserved: it is %s", name, why)
			}
		}
		if k.Signer != api.SignerCluster {
			continue
		}
		if !clusterCanSign(p) {
			report.Fail(field, "the cluster's CSR API signs no serving certificate but the kubelet's: use another keyset, or give the server the cluster's CA")
		}
		if p.TTL < minClusterTTL && !warned {
			report.Warn("spec.ttl", "the cluster's CSR API signs for %s or more, so certificates will last that long, not %s", minClusterTTL, p.TTL)
			warned = true
		}
	}
}

func putGrant(tx *ledger.Tx, actor string, g *grant.Grant) api.Change {
	change := api.Change{Kind: api.KindGrant, Name: g.Name, Action: api.ActionChanged}
	record := grants.Get(tx, g.Name)
	if record == nil {
		record, change.Action = &grantRecord{ID: newID()}, api.ActionCreated
		_, change.Diff = diff(api.GrantSpec{}, g.Spec)
	} else if change.Fields, change.Diff = diff(record.Grant.Spec, g.Spec); change.Fields == nil {
		change.Action = api.ActionUnchanged
		return change
	}
	record.setMaxOffline(g.Spec.MaxOffline, tx.Now())
	if change.Action == api.ActionChanged && !sameEvidence(record.Grant.Spec, g.Spec) {
		record.EvidenceChanged = tx.Now()
	}
	record.Grant = api.Grant{APIVersion: api.Version, Kind: api.KindGrant, Metadata: api.Metadata{Name: g.Name}, Spec: g.Spec}
	grants.Put(tx, g.Name, record)
	counts.Delete(tx, g.Name) // it was not kept up while the grant had no limit
	tx.Audit(actor, audit.ApplyGrant, "grant/"+g.Name, strings.TrimSpace(string(change.Action)+" "+strings.Join(change.Fields, ",")))
	return change
}

// sameEvidence reports whether two grants verify a machine in the same way.
func sameEvidence(a, b api.GrantSpec) bool {
	changed, _ := diff(
		api.GrantSpec{Evidence: a.Evidence, Callback: a.Callback},
		api.GrantSpec{Evidence: b.Evidence, Callback: b.Callback},
	)
	return changed == nil
}
