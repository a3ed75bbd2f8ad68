package roster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/grant"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// liveGrant is one revision of a stored grant, compiled.
type liveGrant struct {
	*grant.Grant
	id              string
	evidenceChanged time.Time
	terms           terms
}

// Grants returns a page of the grants.
func (r *Roster) Grants(ctx context.Context, page Page) (api.List[api.Grant], error) {
	return list(ctx, r.Ledger, grants, page, showGrant)
}

// Grant returns one grant.
func (r *Roster) Grant(ctx context.Context, name string) (*api.Grant, error) {
	return get(ctx, r.Ledger, grants, "grant", name, showGrant)
}

func showGrant(_ *ledger.Tx, record *grantRecord) *api.Grant { return &record.Grant }

// DeleteGrant deletes a grant that has no members. Its tickets stop working.
func (r *Roster) DeleteGrant(ctx context.Context, actor, name string) error {
	return r.Ledger.Update(ctx, func(tx *ledger.Tx) error { return r.deleteGrant(tx, actor, name) })
}

func (r *Roster) deleteGrant(tx *ledger.Tx, actor, name string) error {
	record := grants.Get(tx, name)
	if record == nil {
		return notFound("grant", name)
	}
	lastJoins.Revision(tx, name)
	var users []string
	for user, m := range members.Scan(tx, "") {
		if members.Written(tx, user) { // a scan does not see an invitation that this transaction has withdrawn
			m = recordOf(tx, user)
		}
		if slices.Contains(m.neededGrants(), name) {
			users = append(users, user)
		}
	}
	if err := checkUnused(name, users); err != nil {
		return err
	}
	grants.Delete(tx, name)
	r.Secrets.Drop(tx, record.owner())
	counts.Delete(tx, name)
	lastJoins.Delete(tx, name)
	tx.Audit(actor, audit.DeleteGrant, "grant/"+name, "")
	return nil
}

func checkUnused(name string, members []string) error {
	if len(members) == 0 {
		return nil
	}
	return api.Errorf(api.CodeInUse, "grant %s has %s, whose renewals need it: %s", name, display.Count(len(members), "member"), display.Some(members)).
		WithHint("to stop new joins, set its maxMembers to 0; to shut its members out, run `muster prune --grant %s --keep /dev/null --allow-empty`, and `muster deny` any that are invited or wait to replace another", name)
}

// grant returns the named grant, or the refusal for an agent that needs it.
func (r *Roster) grant(tx *ledger.Tx, name string) (*liveGrant, error) {
	g, err := r.grants.Get(tx, name)
	if err == nil && g == nil {
		err = api.Errorf(api.CodeUnknownGrant, "the server has no grant %.70q", name).
			WithHint("it was deleted or never applied: see `muster get grants`")
	}
	return g, err
}

func (r *Roster) compile(doc api.Grant) (*grant.Grant, *grant.Report) {
	return grant.Compile(doc, r.NewVerifier, evidence.Env{
		Now: r.Now, Pin: r.Pin, DataKey: r.DataKey,
		TokenHash: r.tokenHash, ClusterTrust: r.clusterTrust, ClientCAs: r.clientCAs,
	})
}

func (r *Roster) compileStored(record *grantRecord) (*liveGrant, error) {
	g, report := r.compile(record.Grant)
	if g == nil {
		first := report.Problems[0]
		return nil, fmt.Errorf("the stored %s is not valid: %s: %s", first.Document, first.Field, first.Message)
	}
	return &liveGrant{Grant: g, id: record.ID, evidenceChanged: record.EvidenceChanged, terms: record.terms()}, nil
}
