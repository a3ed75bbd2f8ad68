package optional

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/integration/vault"
	"github.com/muster-k8s/muster/internal/lib/metrics"
	"github.com/muster-k8s/muster/internal/lib/periodic"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// signerCheckEvery is how often each outside key makes a test signature.
const signerCheckEvery = 15 * time.Second

// Signers is the part that watches the CA keys that stay in Vault or in a PKCS #11 token. Every server has it, because
// an administrator can add such a key at any time.
//
// The status and the metrics report the latest test, so that they never wait for a signer. Readiness does not depend
// on a signer at all: a server that cannot sign still serves links, revocation and the webhook.
type Signers struct {
	part.Base
	Ledger  *ledger.Ledger
	Keysets *keyset.Ring
	// Vault is set if the server uses Vault only for keys. No other part keeps its token valid then.
	Vault *vault.Vault
	Log   *slog.Logger

	latest atomic.Pointer[[]signerResult]
}

// signerResult is the outcome of one test signature.
type signerResult struct {
	keyset  string
	keypair keyset.Keypair
	err     error
}

// failure describes a failed test, with the hint of its cause.
func (r signerResult) failure() *api.Error {
	failure := api.Errorf(api.CodeUnavailable,
		"keypair %s of keyset %s cannot sign: %v", r.keypair.ID(), r.keyset, r.err)
	if cause, ok := errors.AsType[*api.Error](r.err); ok {
		failure.Hint = cause.Hint
	}
	return failure
}

// Start tests the keys at once, at an interval, and whenever a keyset changes.
func (s *Signers) Start(ctx context.Context, running *sync.WaitGroup) {
	changed := make(chan struct{}, 1)
	wake := func(string) {
		select {
		case changed <- struct{}{}:
		default: // A test is already due.
		}
	}
	watch := periodic.Job{Interval: signerCheckEvery, Wake: changed, Do: s.refresh, Timeout: httpapi.RequestTimeout}

	running.Go(func() { keyset.Follow(ctx, s.Ledger, wake) })
	running.Go(func() { watch.Run(ctx) })
	if s.Vault != nil {
		running.Go(func() { s.Vault.MaintainToken(ctx, s.Log) })
	}
}

// refresh tests the keys, and logs each key that has stopped or started working.
func (s *Signers) refresh(ctx context.Context) error {
	results, err := s.testAll(ctx)
	if err != nil || ctx.Err() != nil {
		return err // Other checks report a store that fails.
	}

	earlier := s.latestResults()
	for _, result := range results {
		hadFailed := slices.ContainsFunc(earlier, func(r signerResult) bool {
			return r.keypair.ID() == result.keypair.ID() && r.err != nil
		})
		if result.err != nil && !hadFailed {
			failure := result.failure()
			s.Log.Error(failure.Message, "fix", failure.Hint)
		}
		if result.err == nil && hadFailed {
			s.Log.Info("the signer works again", "keyset", result.keyset, "key", result.keypair.KeyURI())
		}
	}
	s.latest.Store(&results)
	return nil
}

func (s *Signers) latestResults() []signerResult {
	if results := s.latest.Load(); results != nil {
		return *results
	}
	return nil
}

// testAll has all outside keys sign at the same time, so that the keys that hang cost only one timeout.
func (s *Signers) testAll(ctx context.Context) ([]signerResult, error) {
	var results []signerResult
	err := s.Ledger.View(ctx, func(tx *ledger.Tx) error {
		results = nil
		for _, name := range s.Keysets.Names(tx) {
			k, err := s.Keysets.Get(tx, name)
			if err != nil {
				return err
			}
			for _, keypair := range k.OutsideKeypairs() {
				results = append(results, signerResult{keyset: name, keypair: keypair})
			}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("cannot read the keysets: %w", err)
	}

	var testing sync.WaitGroup
	for i := range results {
		testing.Go(func() { results[i].err = results[i].keypair.CheckKey(ctx) })
	}
	testing.Wait()
	return results, nil
}

// Examine makes a new test signature with each key.
func (s *Signers) Examine(ctx context.Context, exam *part.Exam) {
	const check = "signer"
	results, err := s.testAll(ctx)
	if err != nil {
		exam.Server.Fail(check, err, "fix the store first")
	}

	for _, result := range results {
		if result.err != nil {
			exam.Server.Fail(check, result.failure(), "check the system that holds the key")
		} else {
			exam.Server.Pass(check, "key %s signs for keyset %s", result.keypair.KeyURI(), result.keyset)
		}
	}
}

// AddStatus adds a warning for each key that failed its latest test.
func (s *Signers) AddStatus(_ context.Context, status *api.Status) {
	for _, result := range s.latestResults() {
		if result.err != nil {
			status.Warnings = append(status.Warnings, result.failure().Message)
		}
	}
}

// ReportGauges reports the latest test of each key.
func (s *Signers) ReportGauges(_ context.Context, report metrics.Report) {
	for _, result := range s.latestResults() {
		report("signer_up", "Whether a CA key in Vault or in a PKCS #11 token made its latest test signature.",
			metrics.Bit(result.err == nil), "keyset", result.keyset, "keypair", result.keypair.ID())
	}
}
