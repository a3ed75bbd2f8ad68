package roster

import (
	"context"
	"errors"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// A transaction must not wait for another system, but often it learns only from the store which question to ask. So a
// transaction that lacks a fact ends with a missingFact. withFacts then fetches the fact, outside the transaction, and
// runs the transaction again from the start.

// missingFact is the error that ends a transaction which needs a fact from outside the store.
type missingFact struct {
	// fetch gets the fact, and keeps it for the next run of the transaction.
	fetch func(context.Context)
}

func (missingFact) Error() string { return "the transaction needs a fact from outside the store" }

func (missingFact) Unwrap() error { return ledger.ErrAbandoned }

// withFacts calls transact, which runs one transaction, until the transaction has all the facts that it needs.
func withFacts(ctx context.Context, transact func() error) error {
	for {
		err := transact()
		missing, isMissing := errors.AsType[missingFact](err)
		if !isMissing {
			return err
		}
		missing.fetch(ctx)
	}
}

// fact is the result of one call to another system, which is made at most once unless it is fetched explicitly.
type fact[T any] struct {
	call func(context.Context) (T, error)

	fetched bool
	value   T
	err     error
}

// get is for use inside a transaction. It returns a [missingFact] until the fact has been fetched.
func (f *fact[T]) get() (T, error) {
	if !f.fetched {
		return f.value, missingFact{fetch: f.fetch}
	}
	return f.value, f.err
}

// fetch makes the call. It must not be used inside a transaction.
func (f *fact[T]) fetch(ctx context.Context) {
	f.value, f.err = f.call(ctx)
	f.fetched = true
}

// lookup has the facts about the cluster that one request needs. No fact is kept for a later request.
type lookup struct {
	cluster  *clusterFacts
	reserved fact[names.Reserved]
	byName   map[nameAndRole]*fact[nameFacts]
}

type nameAndRole struct {
	name string
	role api.Role
}

func newLookup(cluster *clusterFacts) *lookup {
	return &lookup{cluster: cluster, reserved: fact[names.Reserved]{call: cluster.reserved}}
}

// about returns what the cluster says about a name for a member of the given role.
func (l *lookup) about(name string, role api.Role) *fact[nameFacts] {
	key := nameAndRole{name: name, role: role}
	if known, ok := l.byName[key]; ok {
		return known
	}

	if l.byName == nil {
		l.byName = map[nameAndRole]*fact[nameFacts]{}
	}
	l.byName[key] = &fact[nameFacts]{call: func(ctx context.Context) (nameFacts, error) {
		// A transaction that admits a name goes on to make its plan, which needs the reserved names.
		facts, err := l.cluster.lookUpName(ctx, name, role)
		if err == nil {
			l.reserved.fetch(ctx)
		}
		return facts, err
	}}
	return l.byName[key]
}

// reservedNames is for use inside a transaction. If it succeeds, the cluster's cache has been filled too.
func (l *lookup) reservedNames() (names.Reserved, error) {
	if l.cluster.api == nil {
		return l.cluster.reservedLocally(), nil
	}
	return l.reserved.get()
}

// refresh must be called after work that may have taken a long time. It fetches the reserved names again, which every
// plan needs, and forgets the other facts.
func (l *lookup) refresh(ctx context.Context) {
	l.byName = nil
	if l.reserved.fetched && l.cluster.api != nil {
		l.reserved.fetch(ctx)
	}
}
