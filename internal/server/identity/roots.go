package identity

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/lib/periodic"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	// retryPause is the time before a failed read of the keyset, or a failed signature, is tried again.
	retryPause = time.Second
	// rereadEvery is how often the keyset is read although no change was announced.
	rereadEvery = time.Minute
	readTimeout = 10 * time.Second
)

// Config is what [Roots] works with.
type Config struct {
	Ledger  *ledger.Ledger
	Keysets *keyset.Ring
	// ServerID goes into the server's certificates.
	ServerID string
	// DataDir is where the certificates under a root with an outside key are saved, sealed under DataKey.
	DataDir string
	DataKey seal.Sealer
	Log     *slog.Logger
}

// Root is one root that the server serves.
type Root struct {
	// Keypair has the root's certificate, its pin and its key. The key may be slow or unavailable.
	pki.Keypair
	State api.KeypairState
	// Lineage starts with the muster's first root, and ends with this root.
	Lineage pki.Lineage

	// lifetime ends when the root is retired, or its rotation is aborted.
	lifetime context.Context
	drop     context.CancelFunc
}

// Dropped returns a channel that is closed once the root is no longer served.
func (r Root) Dropped() <-chan struct{} { return r.lifetime.Done() }

// snapshot is the keyset at one time. It never changes.
type snapshot struct {
	// roots starts with the signing root.
	roots []Root
	pins  api.Pins
}

// Roots is the live set of a server's roots. It is safe for concurrent use.
type Roots struct {
	config  Config
	current atomic.Pointer[snapshot]
	// refreshing holds a value while the keyset is being read, so that an older read cannot replace a newer one.
	refreshing chan struct{}
	// signingDue wakes the goroutine that signs certificates.
	signingDue chan struct{}

	mu           sync.Mutex
	certificates []*Certificates
	// changed is closed and replaced at each change.
	changed chan struct{}
}

// Open reads the keyset root, which must exist.
func Open(ctx context.Context, config Config) (*Roots, error) {
	r := &Roots{
		config:     config,
		refreshing: make(chan struct{}, 1),
		signingDue: make(chan struct{}, 1),
		changed:    make(chan struct{}),
	}
	r.current.Store(new(snapshot))
	return r, r.Refresh(ctx)
}

// Pins returns the pins as this server last saw them. The caller must not modify the slices.
func (r *Roots) Pins() api.Pins { return r.current.Load().pins }

// All returns the roots, starting with the signing root.
func (r *Roots) All() []Root { return slices.Clone(r.current.Load().roots) }

// Signing returns the root that signs.
func (r *Roots) Signing() Root { return r.current.Load().roots[0] }

// Read returns the pins and the lineage that the store has now.
func (r *Roots) Read(ctx context.Context) (*api.PinsResponse, error) {
	k, err := r.config.Keysets.Read(ctx, r.config.Ledger, api.KeysetRoot)
	if err != nil {
		return nil, err
	}
	return &api.PinsResponse{Pins: k.Pins(), Lineage: pki.EncodeCerts(k.Lineage()...)}, nil
}

// Watch calls changed at once, and again whenever the roots have changed or a certificate has been signed. Changes that
// happen during a call are merged into one further call. Watch returns when ctx ends.
func (r *Roots) Watch(ctx context.Context, changed func()) {
	for ctx.Err() == nil {
		r.mu.Lock()
		next := r.changed
		r.mu.Unlock()

		changed()
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
}

func (r *Roots) announce() {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.changed)
	r.changed = make(chan struct{})
}

// Refresh brings the copy up to date with the store. It does not wait for the certificates under a new root.
func (r *Roots) Refresh(ctx context.Context) error {
	select {
	case r.refreshing <- struct{}{}:
		defer func() { <-r.refreshing }()
	case <-ctx.Done():
		return ctx.Err()
	}

	k, err := r.config.Keysets.Read(ctx, r.config.Ledger, api.KeysetRoot)
	if err != nil {
		return err
	}
	before := r.current.Load()
	after := before.next(k)
	r.current.Store(after)
	if after.pins.Equal(before.pins) {
		return nil
	}

	for _, root := range before.roots {
		if !after.pins.Trusts(root.Pin()) {
			root.drop()
		}
	}
	if !before.pins.IsZero() {
		r.config.Log.Info("the roots have changed", "pin", after.pins.Signing, "served", after.pins.Served)
	}
	periodic.Wake(r.signingDue)
	r.announce()
	return nil
}

// next returns the snapshot of a keyset. A root that s also has keeps its lifetime.
func (s *snapshot) next(k *keyset.Keyset) *snapshot {
	next := &snapshot{pins: k.Pins()}
	for _, keypair := range k.Keypairs {
		root, isKnown := s.find(keypair.Pin())
		if !isKnown {
			root.lifetime, root.drop = context.WithCancel(context.Background())
		}
		root.Keypair = keypair.Keypair
		root.State = keypair.State
		root.Lineage = k.Lineage().Until(keypair.Pin())

		if root.State == api.KeypairSigning {
			next.roots = slices.Insert(next.roots, 0, root)
		} else {
			next.roots = append(next.roots, root)
		}
	}
	return next
}

func (s *snapshot) find(pin api.Pin) (Root, bool) {
	if i := slices.IndexFunc(s.roots, func(root Root) bool { return root.Pin() == pin }); i >= 0 {
		return s.roots[i], true
	}
	return Root{}, false
}

// Follow keeps the roots and all their certificates current, until ctx ends.
func (r *Roots) Follow(ctx context.Context) {
	refreshDue := make(chan struct{}, 1)
	keysetChanged := func(name string) {
		if name == api.KeysetRoot {
			periodic.Wake(refreshDue)
		}
	}
	refreshing := r.job("cannot read the roots from the store", refreshDue, r.Refresh)
	signing := r.job("cannot sign a serving certificate", r.signingDue, r.signMissing)

	var running sync.WaitGroup
	running.Go(func() { refreshing.Run(ctx) })
	running.Go(func() { signing.Run(ctx) })
	keyset.Follow(ctx, r.config.Ledger, keysetChanged)
	running.Wait()
}

// job returns a job that runs whenever it is due, and is repeated until it succeeds.
func (r *Roots) job(failure string, due <-chan struct{}, do func(context.Context) error) periodic.Job {
	return periodic.Job{
		Do:        do,
		Timeout:   readTimeout,
		Wake:      due,
		Pause:     periodic.RetrySooner(rereadEvery, retryPause),
		OnFailure: func(err error) { r.config.Log.Warn(failure, "error", err) },
	}
}
