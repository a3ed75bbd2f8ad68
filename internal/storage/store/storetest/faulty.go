package storetest

import (
	"context"
	"errors"
	"sync"

	"github.com/muster-k8s/muster/internal/storage/store"
)

// Fault is one of the two ways in which a commit can fail. The caller of Commit cannot tell them apart.
type Fault string

const (
	// Lost is a commit that returns an error and writes nothing.
	Lost Fault = "lost"
	// AppliedButFailed is a commit that writes everything and still returns an error.
	AppliedButFailed Fault = "kept but reported lost"
)

// Faults lists every [Fault].
var Faults = []Fault{Lost, AppliedButFailed}

// ErrInjected is the error of a commit that a test made fail.
var ErrInjected = errors.New("injected fault")

// Faulty wraps a store so that a test can count its commits and make them fail.
type Faulty struct {
	store.Store

	mu      sync.Mutex
	commits int
	// failAt is the number of the commit that is to fail, counted from one.
	failAt int
	fault  Fault
	before func()
}

// FailAfter lets the next n commits succeed, and makes the commit after them fail.
func (f *Faulty) FailAfter(n int, fault Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failAt = f.commits + n + 1
	f.fault = fault
}

// BeforeNext makes the next commit call hook before it writes.
func (f *Faulty) BeforeNext(hook func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.before = hook
}

// Commits returns how many commits were attempted.
func (f *Faulty) Commits() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.commits
}

// Commit implements [store.Store].
func (f *Faulty) Commit(ctx context.Context, txn store.Txn) (store.Revision, error) {
	f.mu.Lock()
	f.commits++
	fails := f.commits == f.failAt
	fault := f.fault
	before := f.before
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
