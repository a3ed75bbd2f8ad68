// Package apply stores the documents that an administrator applies: grants, invitations and AdminRules. It also
// deletes grants and rules.
//
// An apply has three phases. First it gathers what it needs from outside the store, such as whether a Node has an
// invited name. Then it rehearses every change in one transaction that is discarded, so that it can report all problems
// together and change nothing if there are any. Last it commits each change in a transaction of its own, because a
// large apply does not fit into one transaction. If the store fails in the last phase, applying again finishes the
// work.
//
// A request may have a label selector, which limits what is pruned and overwritten (selection.go). A [Validator] makes
// the checks that need no server. A dry run for an administrator who is limited to some grants reports nothing about
// other grants.
package apply

import (
	"cmp"
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/adminrule"
	"github.com/muster-k8s/muster/internal/admission/catalog"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Config has what an [Applier] works with.
type Config struct {
	Ledger     *ledger.Ledger
	Grants     *catalog.Catalog
	AdminRules *adminrule.Catalog
	Keysets    *keyset.Ring
	Secrets    *secret.Keeper
	Roster     *roster.Roster
	// Environment is used to report what a grant asks for that this server cannot do.
	Environment roster.Environment
	// TicketFor adds this server's addresses and pin to a ticket, and encodes it.
	TicketFor func(api.Ticket) string
	// OffersService reports whether members can reach a service through this server. It may be nil.
	OffersService func(name string) bool
	// IgnoringGrantFields lists the running servers that would ignore a grant's quote and its CRLs. It may be nil.
	IgnoringGrantFields func(context.Context) ([]api.ServerStatus, error)
}

// Applier applies documents to one store. It is safe for concurrent use.
type Applier struct {
	config Config
}

// New returns an applier.
func New(config Config) *Applier { return &Applier{config: config} }

// Apply stores the request's documents, unless any of them has a problem.
func (a *Applier) Apply(ctx context.Context, actor string, request api.ApplyRequest) (*api.ApplyResponse, error) {
	selected, err := newSelection(request)
	if err != nil {
		return nil, err
	}
	if len(request.Grants)+len(request.Invitations)+len(request.AdminRules) == 0 && !request.AllowEmpty {
		return nil, api.Errorf(api.CodeInvalid, "there is no document to apply")
	}

	if err := a.checkOlderServers(ctx, request.Grants); err != nil {
		return nil, err
	}

	rules, err := a.compileRules(ctx, request.AdminRules)
	if err != nil {
		return nil, err
	}

	r := &run{
		applier:     a,
		actor:       actor,
		prune:       request.Prune,
		dryRun:      request.DryRun,
		selection:   selected,
		invitations: a.lookUpInvitations(ctx, request),
		grants:      a.compileGrants(ctx, request.Grants),
		rules:       rules,
	}
	r.response.Items = []api.Change{}
	if err := a.config.Ledger.View(ctx, r.rehearse); err != nil {
		return nil, err
	}
	r.response.Warnings = append(r.response.Warnings, selected.warnings()...)

	if err := r.commit(ctx); err != nil {
		return nil, err
	}
	if err := r.requestFetches(ctx); err != nil {
		return nil, err
	}
	return &r.response, nil
}

// change makes one change in a transaction, and describes it.
type change func(*ledger.Tx) (api.Change, error)

// run is one apply in progress.
type run struct {
	applier     *Applier
	actor       string
	prune       bool
	dryRun      bool
	selection   *selection
	grants      []*grantDocument
	invitations []*invitationDocument
	rules       []*ruleDocument

	// changes has one entry for each of the response's items.
	changes  []change
	response api.ApplyResponse
}

// rehearse makes every change in one transaction, so that each change sees the ones before it.
func (r *run) rehearse(tx *ledger.Tx) error {
	if problems := append(r.checkGrants(tx), r.checkRules(tx)...); len(problems) > 0 {
		return rejectedError(problems)
	}
	for _, document := range r.grants {
		put := func(tx *ledger.Tx) (api.Change, error) {
			g := document.compiled
			if err := r.selection.recheck("grant/"+g.Name, g.Metadata, storedGrantMetadata(tx, g.Name)...); err != nil {
				return api.Change{}, err
			}
			return putGrant(tx, r.actor, g), nil
		}
		if err := r.try(tx, put); err != nil {
			return err
		}
	}

	if err := r.previewCRLs(tx); err != nil {
		return err
	}

	var pruneErr error
	if r.prune {
		pruneErr = r.pruneInvitations(tx)
	}
	problems, err := r.tryInvitations(tx)
	if len(problems) > 0 {
		return rejectedError(problems)
	}
	if err := cmp.Or(pruneErr, err); err != nil {
		return err
	}

	if r.prune {
		if err := r.pruneGrants(tx); err != nil {
			return err
		}
	}
	return r.tryRules(tx)
}

// try rehearses one change, and remembers it for the commit.
func (r *run) try(tx *ledger.Tx, c change) error {
	item, err := c(tx)
	item.Ticket = "" // A ticket from the rehearsal is not stored, so it would not work.
	r.changes = append(r.changes, c)
	r.response.Items = append(r.response.Items, item)
	return err
}

// commit repeats each rehearsed change in a transaction of its own.
func (r *run) commit(ctx context.Context) error {
	for i, c := range r.changes {
		item := &r.response.Items[i]
		if item.Action == api.ActionUnchanged {
			continue
		}
		r.response.Changed = true
		if r.dryRun {
			continue
		}

		err := r.applier.config.Ledger.Update(ctx, func(tx *ledger.Tx) (err error) {
			*item, err = c(tx)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func rejectedError(problems []api.Problem) error {
	count := display.Count(len(problems), "problem")
	rejected := api.Errorf(api.CodeInvalid, "nothing was applied, because of %s", count)
	rejected.Problems = problems
	return rejected
}
