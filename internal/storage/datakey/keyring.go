package datakey

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/authenticated"
)

var (
	// ErrPlainFormat is the error for a change that needs format 2.
	ErrPlainFormat = errors.New("the store has format 1")
	// ErrChanged means that the header changed between two steps, because of another server or another command.
	ErrChanged = errors.New("another command has changed the store's data key or its token in the meantime")

	errEarlierHeader = fmt.Errorf("%w: its header has gone back to an earlier state", ledger.ErrReplaced)
)

// Keyring is a server's copy of the header, with the keys unwrapped. It is safe for concurrent use.
//
// It implements [seal.Sealer], [ledger.Fence] and [authenticated.KeySource].
type Keyring struct {
	// engine is the store without authentication.
	engine  store.Store
	current atomic.Pointer[view]

	// loading gives current one writer at a time, and guards the fields below.
	loading sync.Mutex
	lock    Lock
	// staged is the staged key, once this server has unwrapped it.
	staged *seal.Key
}

// view is one revision of the header. It never changes.
type view struct {
	// revision is zero for a header that is not in the store yet.
	revision store.Revision
	header   header
	contents
}

// NewKeyring returns a keyring that has no key until [Keyring.Load], [Keyring.Create] or [Keyring.Adopt] is called.
func NewKeyring(engine store.Store) *Keyring {
	k := &Keyring{engine: engine}
	k.current.Store(&view{})
	return k
}

// Load reads the header and unwraps the data key. It returns false if the store has no header. The keyring keeps the
// lock, to unwrap later keys.
func (k *Keyring) Load(ctx context.Context, lock Lock) (found bool, err error) {
	k.loading.Lock()
	defer k.loading.Unlock()

	k.lock = lock
	err = k.reload(ctx)
	return k.current.Load().revision != 0, err
}

// Refresh loads the header again if it has changed.
func (k *Keyring) Refresh(ctx context.Context) error {
	entry, err := k.engine.Get(ctx, HeaderKey)
	if err != nil || entry.Revision == k.current.Load().revision {
		return err
	}

	k.loading.Lock()
	defer k.loading.Unlock()
	err = k.reload(ctx)
	if err == nil || errors.Is(err, store.ErrUnavailable) || errors.Is(err, ledger.ErrEmptied) ||
		errors.Is(err, ledger.ErrReplaced) {
		return err
	}
	// The cause is not wrapped. It may be an error for the operator, which must not become the answer to an agent.
	return errors.New("this server cannot open the store's new header: " + err.Error())
}

// reload must be called with the mutex held, so that an older header never replaces a newer one.
func (k *Keyring) reload(ctx context.Context) error {
	old := k.current.Load()
	entry, err := k.engine.Get(ctx, HeaderKey)
	switch {
	case err != nil || entry.Revision == old.revision:
		return err
	case entry.Revision == 0:
		return ledger.ErrEmptied
	}

	next := &view{revision: entry.Revision}
	if next.header, err = decodeHeader(entry.Value); err != nil {
		return err
	}
	if next.contents, err = k.open(ctx, next.header, old); err != nil {
		return err
	}
	if old.revision != 0 && (next.Generation < old.Generation || old.hasReplaced(next.key)) {
		return errEarlierHeader
	}
	if next.header.Staged == nil {
		k.staged = nil
	}
	k.current.Store(next)
	return nil
}

// open prefers the keys in memory to the lock. A running server therefore does not need a token that has changed.
func (k *Keyring) open(ctx context.Context, h header, old *view) (contents, error) {
	if h.Format == PlainFormat {
		if old.revision != 0 {
			// Only the token can change in format 1. After format 2, the caller refuses the generation of zero.
			return contents{key: old.key}, nil
		}
		return k.lock.open(ctx, h.Format, h.Envelope)
	}

	for _, known := range []*seal.Key{old.key, k.staged} {
		if known == nil {
			continue
		}
		if opened, err := h.openWith(known); err == nil {
			return opened, nil
		}
	}

	opened, err := k.lock.open(ctx, h.Format, h.Envelope)
	if err == nil || h.Staged == nil {
		return opened, err
	}
	// A server may already have the new token of a staged rotation. The staged envelope holds the current key too.
	staged, stagedErr := k.lock.open(ctx, h.Format, *h.Staged)
	if stagedErr != nil || staged.previous == nil {
		return opened, err
	}
	return h.openWith(staged.previous)
}

// Check implements [ledger.Fence].
func (k *Keyring) Check() store.Check {
	return store.Check{Key: HeaderKey, Revision: k.current.Load().revision}
}

// Keys implements [authenticated.KeySource].
func (k *Keyring) Keys() authenticated.Keys { return k.current.Load().recordKeys() }

func (v *view) recordKeys() authenticated.Keys {
	if v.header.Format == PlainFormat {
		return authenticated.Keys{AcceptPlain: true}
	}
	return authenticated.Keys{Current: v.key, Previous: v.previous, AcceptPlain: v.Upgrading}
}

// Seal implements [seal.Sealer].
func (k *Keyring) Seal(label string, plaintext []byte) []byte {
	return k.current.Load().key.Seal(label, plaintext)
}

// Open implements [seal.Sealer].
func (k *Keyring) Open(label string, sealed []byte) ([]byte, error) {
	v := k.current.Load()
	plaintext, err := v.key.Open(label, sealed)
	if err != nil && v.previous != nil {
		return v.previous.Open(label, sealed)
	}
	return plaintext, err
}

// Status describes the header as it was last loaded.
type Status struct {
	Format int
	// Key is the data key, and Envelope is its stored form.
	Key      *seal.Key
	Envelope Envelope
	// Upgrading and Rotating are set while [Keyring.Finish] has records to rewrite.
	Upgrading, Rotating bool
	// NewToken is set if the latest rotation also changed the token.
	NewToken bool
	// Dropped has the IDs of the keys that earlier rotations dropped.
	Dropped []string
}

// Authenticated reports whether the store refuses every record without a MAC.
func (s Status) Authenticated() bool { return s.Format == Format && !s.Upgrading }

// Status describes the header as it was last loaded.
func (k *Keyring) Status() Status {
	v := k.current.Load()
	return Status{
		Format:    v.header.Format,
		Key:       v.key,
		Envelope:  v.header.Envelope,
		Upgrading: v.Upgrading,
		Rotating:  v.previous != nil,
		NewToken:  v.NewToken,
		Dropped:   v.Dropped,
	}
}

// Accepts reports whether records and sealed values under the key with the given ID are accepted.
func (k *Keyring) Accepts(id string) bool {
	v := k.current.Load()
	return v.key.ID() == id || v.previous != nil && v.previous.ID() == id
}

// Follow calls changed once, and again whenever the stored header may have changed. It returns when ctx ends.
func Follow(ctx context.Context, l *ledger.Ledger, changed func()) {
	headers.Follow(ctx, l, ledger.Follower[header]{Changed: func(string, *header) { changed() }})
}
