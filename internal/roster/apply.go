package roster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/audit"
	"github.com/muster-k8s/muster/internal/grant"
	"github.com/muster-k8s/muster/internal/ledger"
	"github.com/muster-k8s/muster/internal/text"
)

// Apply checks every document, and then stores each in a transaction of its
// own. If the store fails in between, applying again finishes the work.
func (r *Roster) Apply(ctx context.Context, actor string, req api.ApplyRequest) (*api.ApplyResponse, error) {
	resp := &api.ApplyResponse{Items: []api.Change{}}
	var checked []*grant.Grant
	var unnamed []string
	err := r.Ledger.View(ctx, func(tx *ledger.Tx) (err error) {
		if checked, resp.Warnings, err = r.checkGrants(tx, req.Grants); err == nil && req.Prune {
			unnamed, err = prunable(tx, checked)
		}
		return err
	})
	if err != nil {
		return nil, err
	}

	run := r.Ledger.Update
	if req.DryRun {
		run = r.Ledger.View
	}
	for _, g := range checked {
		var change api.Change
		err := run(ctx, func(tx *ledger.Tx) (err error) {
			change, err = putGrant(tx, actor, g)
			return err
		})
		if err != nil {
			return nil, err
		}
		resp.Items = append(resp.Items, change)
	}
	for _, name := range unnamed {
		if !req.DryRun {
			if err := r.DeleteGrant(ctx, actor, name); err != nil {
				return nil, err
			}
		}
		resp.Items = append(resp.Items, api.Change{Kind: api.KindGrant, Name: name, Action: api.ActionDeleted})
	}
	resp.Changed = slices.ContainsFunc(resp.Items, func(c api.Change) bool { return c.Action != api.ActionUnchanged })
	return resp, nil
}

func (r *Roster) checkGrants(tx *ledger.Tx, docs []api.Grant) (checked []*grant.Grant, warnings []api.Problem, err error) {
	if len(docs) == 0 {
		return nil, nil, api.Errorf(api.CodeInvalid, "there is no document to apply")
	}
	var problems []api.Problem
	seen := map[string]bool{}
	for _, doc := range docs {
		g, report := r.compile(doc)
		if seen[doc.Metadata.Name] {
			report.Fail("metadata.name", "another document has the same name")
		}
		seen[doc.Metadata.Name] = true
		if g != nil {
			r.checkSigning(tx, g, report)
		}
		checked = append(checked, g)
		problems, warnings = append(problems, report.Problems...), append(warnings, report.Warnings...)
	}
	if len(problems) > 0 {
		invalid := api.Errorf(api.CodeInvalid, "nothing was applied, because of %s", text.Count(len(problems), "problem"))
		invalid.Problems = problems
		return nil, nil, invalid
	}
	return checked, warnings, nil
}

// checkSigning reports the certificates that this server could not give.
func (r *Roster) checkSigning(tx *ledger.Tx, g *grant.Grant, report *grant.Report) {
	warned := false
	for i, p := range g.Profiles("name") {
		field := grant.ProfileField(i)
		k, err := r.Keysets.Get(tx, p.Keyset)
		if err != nil {
			report.Fail(field+".keyset", "%v", err)
			continue
		}
		for _, name := range g.Spec.Certificates[i].DNSNames {
			if why, reserved := r.Reserved.Name(name); reserved {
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

// prunable names the stored grants that are not among keep, if all can go.
func prunable(tx *ledger.Tx, keep []*grant.Grant) ([]string, error) {
	var unnamed []string
	for name := range grants.Scan(tx, "") {
		if !slices.ContainsFunc(keep, func(g *grant.Grant) bool { return g.Name == name }) {
			unnamed = append(unnamed, name)
		}
	}
	if unnamed == nil {
		return nil, nil
	}
	byGrant := membersByGrant(tx, (*member).needsGrant)
	for _, name := range unnamed {
		if err := checkUnused(name, byGrant[name]); err != nil {
			return nil, err
		}
	}
	return unnamed, nil
}

func putGrant(tx *ledger.Tx, actor string, g *grant.Grant) (change api.Change, err error) {
	change = api.Change{Kind: api.KindGrant, Name: g.Name, Action: api.ActionCreated}
	record := grants.Get(tx, g.Name)
	if record == nil {
		record = &grantRecord{ID: newID()}
	} else {
		if change.Fields, err = changedFields(record.Grant.Spec, g.Spec); len(change.Fields) == 0 {
			change.Action = api.ActionUnchanged
			return change, err
		}
		change.Action = api.ActionChanged
	}
	if record.Grant.Spec.MaxOffline != g.Spec.MaxOffline {
		record.OfflineLimitSet = tx.Now()
	}
	record.Grant = api.Grant{APIVersion: api.Version, Kind: api.KindGrant, Metadata: api.Metadata{Name: g.Name}, Spec: g.Spec}
	grants.Put(tx, g.Name, record)
	counts.Delete(tx, g.Name) // it was not kept up while the grant had no limit
	tx.Audit(actor, audit.ApplyGrant, "grant/"+g.Name, strings.TrimSpace(string(change.Action)+" "+strings.Join(change.Fields, ",")))
	return change, nil
}

func changedFields(before, after api.GrantSpec) ([]string, error) {
	old, oldErr := fieldsOf(before)
	next, nextErr := fieldsOf(after)
	if err := errors.Join(oldErr, nextErr); err != nil {
		return nil, err
	}
	all := maps.Clone(old)
	maps.Copy(all, next)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(field string) bool {
		return bytes.Equal(old[field], next[field])
	}), nil
}

func fieldsOf(spec api.GrantSpec) (fields map[string]json.RawMessage, err error) {
	raw, err := json.Marshal(spec)
	if err == nil {
		err = json.Unmarshal(raw, &fields)
	}
	return fields, err
}
