package storetest

import (
	"context"
	"errors"
	"sync"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// Fault is one of the two ways in which a commit can fail.
type Fault string

// The faults.
const (
	Lost            Fault = "lost"
	KeptButReported Fault = "kept but reported lost"
)

// Faults lists both.
var Faults = []Fault{Lost, KeptButReported}

// ErrInjected is what a failed commit returns.
var ErrInjected = errors.New("injected fault")

// Faulty is a store whose commits can be counted and made to fail.
type Faulty struct {
	store.Store

	mu      sync.Mutex
	commits int
	failAt  int
	fault   Fault
	before  func()
}

// FailAfter lets n commits through, and fails the one after them.
func (f *Faulty) FailAfter(n int, fault Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failAt, f.fault = f.commits+n+1, fault
}

// BeforeNext calls hook ahead of the next commit.
func (f *Faulty) BeforeNext(hook func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.before = hook
}

// Commits counts the commits that were tried.
func (f *Faulty) Commits() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.commits
}

// Commit implements [store.Store].
func (f *Faulty) Commit(ctx context.Context, txn store.Txn) (store.Revision, error) {
	f.mu.Lock()
	f.commits++
	fails, fault, before := f.commits == f.failAt, f.fault, f.before
	f.before = nil
	f.mu.Unlock()
	if before != nil {
		before()
	}
	if fails && fault == Lost {
		return 0, ErrInjected
	}
	revision, err := f.Store.Commit(ctx, txn)
	if fails {
		return 0, ErrInjected
	}
	return revision, err
}
