package roster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/catalog"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// authorizer applies the rules of package authz to a member's request, and records what the request reveals about the
// member: that it has been offline for too long, or that its key has been copied.
type authorizer struct {
	ledger    *ledger.Ledger
	grants    *catalog.Catalog
	registry  *registry
	cluster   *clusterFacts
	refusals  *refusalLog
	heartbeat time.Duration
}

// conditions returns the conditions for a decision about the member.
func (a *authorizer) conditions(tx *ledger.Tx, m *records.Member) (authz.Conditions, error) {
	g, err := a.grants.Load(tx, m.Grant)
	if err != nil {
		return authz.Conditions{}, err
	}
	return authz.ConditionsIn(tx, g.Terms, a.heartbeat), nil
}

// authorize returns a refusal unless the caller may be given the resource. m is the member that has the caller's key,
// or on which the key waits. The transaction must run under [updateKeepingRefusals].
func (a *authorizer) authorize(
	tx *ledger.Tx, m *records.Member, resource authz.Resource, caller authz.Caller,
) (authz.Conditions, error) {
	conditions, err := a.conditions(tx, m)
	if err != nil {
		return conditions, err
	}
	if err := checkBoot(tx, m, resource, caller, conditions); err != nil {
		return conditions, err
	}

	if authz.StandingOf(m).IsMachineKey(caller.Key) {
		if err := a.recordContact(tx, m, conditions); err != nil {
			return conditions, err
		}
		if err := a.checkRestoredNode(tx, m); err != nil {
			return conditions, err
		}
	}

	refusal := authz.StandingOf(m).MayGet(resource, caller, conditions)
	if errors.Is(refusal, authz.ErrForked) {
		if err := a.registry.lock(tx, m); err != nil {
			return conditions, err
		}
		refusal = authz.StandingOf(m).MayGet(resource, caller, conditions)
	}

	if refusal != nil && records.Members.Written(tx, m.Name) {
		return conditions, recordedRefusal{refusal}
	}
	return conditions, refusal
}

// recordContact must be called for each request from a machine of an admitted member. It suspends a member that has
// come back too late.
func (a *authorizer) recordContact(tx *ledger.Tx, m *records.Member, conditions authz.Conditions) error {
	limit := conditions.MaxOffline()
	if m.IsSuspended() || limit == 0 {
		return nil
	}

	// An earlier version of muster did not record the calls of a locked member.
	locked := m.State == api.StateLocked
	neverRecorded := locked && m.ContactAt.IsZero()
	if !neverRecorded && conditions.TooLongOffline(m.Absence()) {
		reason := fmt.Sprintf("it was offline for longer than its grant's maxOffline, %s", api.Duration(limit))
		return a.registry.suspend(tx, m, reason)
	}

	// A locked member cannot sync. Its other calls count instead, so that a false alarm takes no node down.
	if neverRecorded || (locked && conditions.Now.Sub(m.Absence().LastSeen) > limit/4) {
		m.ContactAt = conditions.Now
		records.Members.Put(tx, m.Name, m)
	}
	return nil
}

// checkRestoredNode suspends a restored member whose Node is not the one that it had in the backup. The member may
// have been removed after the backup was made, and its name given to another machine.
func (a *authorizer) checkRestoredNode(tx *ledger.Tx, m *records.Member) error {
	if !m.Grace.AwaitsSync() || m.IsSuspended() {
		return nil
	}
	if uid, _ := a.cluster.cachedNodeUID(m); uid == "" || m.OwnsNode(uid) {
		return nil
	}

	reason := "the store was restored, and Node " + m.Name + " is not the Node that it had in the backup"
	return a.registry.suspend(tx, m, reason)
}

// memberHandler serves the request of an authorized member, in the transaction that authorized it.
type memberHandler func(*ledger.Tx, *records.Member, authz.Conditions) error

// serve calls handle in a transaction, if the caller may be given the resource.
func (a *authorizer) serve(ctx context.Context, resource authz.Resource, c authz.Caller, handle memberHandler) error {
	decide := func(tx *ledger.Tx) error {
		m, err := requireMember(tx, c.Key)
		if err != nil {
			return err
		}
		conditions, err := a.authorize(tx, m, resource, c)
		if err != nil {
			return err
		}
		return handle(tx, m, conditions)
	}

	err := withFacts(ctx, func() error { return updateKeepingRefusals(ctx, a.ledger.Update, decide) })
	hasInvalidQuote := c.Quote != nil && c.Quote.Err != nil
	if api.CodeOf(err) == api.CodeStale || hasInvalidQuote {
		// A copy that never syncs does not lock the member, so this audit entry is the only sign of the copy.
		return a.refusals.record(ctx, keyActor(c.Key), keyActor(c.Key), err)
	}
	return err
}

// Link checks that the caller may have a link. It returns the standing of the name that the caller has or waits for.
func (r *Roster) Link(ctx context.Context, caller authz.Caller) (*authz.Standing, error) {
	var standing *authz.Standing
	err := r.authorizer.serve(ctx, authz.Link, caller, func(_ *ledger.Tx, m *records.Member, _ authz.Conditions) error {
		standing = authz.StandingOf(m)
		return nil
	})
	return standing, err
}

// AuthorizeTraffic checks that the caller's link may carry streams, and then applies a further check of the caller's.
func (r *Roster) AuthorizeTraffic(
	ctx context.Context, caller authz.Caller, check func(*authz.Standing, authz.Terms) error,
) error {
	handle := func(_ *ledger.Tx, m *records.Member, conditions authz.Conditions) error {
		return check(authz.StandingOf(m), conditions.Terms)
	}
	return r.authorizer.serve(ctx, authz.Traffic, caller, handle)
}

// MayGetToken checks that a k3s node may be given a bootstrap token, after its sync. It returns the member's standing
// and its grant's terms even if it refuses with [api.CodeReattest].
func (r *Roster) MayGetToken(tx *ledger.Tx, caller authz.Caller) (*authz.Standing, authz.Terms, error) {
	m, err := requireMember(tx, caller.Key)
	if err != nil {
		return nil, authz.Terms{}, err
	}
	conditions, err := r.authorizer.conditions(tx, m)
	if err != nil {
		return nil, authz.Terms{}, err
	}

	standing := authz.StandingOf(m)
	return standing, conditions.Terms, standing.MayGet(authz.BootstrapToken, caller, conditions)
}
