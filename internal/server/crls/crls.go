// Package crls is the part of a server that keeps the CRLs of x509 grants current, and acts on them.
//
// The leader fetches each grant's crlURLs (refresh.go), and stores the results. It also revokes the members that a list
// names, whenever a grant or a stored list changes. Every server reads the lists from the store, so all of them give
// the same answer, and a join never causes a fetch. Every server reports on the lists (report.go).
package crls

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/devicecrl"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/lib/periodic"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

const (
	// enforceEvery is only a safeguard, because every change of a list starts a pass at once.
	enforceEvery = 10 * time.Minute
	// retryStoreAfter is the pause after a pass that could not use the store.
	retryStoreAfter  = 2 * time.Second
	pauseAfterChange = 200 * time.Millisecond
	passTimeout      = 10 * time.Minute
	// concurrentRevocations lets the revocations under a revoked intermediate CA share commits.
	concurrentRevocations = 32
)

// Part fetches and enforces the CRLs, and reports on them.
type Part struct {
	part.Base
	Keeper devicecrl.Keeper
	Roster *roster.Roster
	// OlderServers returns the running servers that ignore CRLs.
	OlderServers func(context.Context) ([]api.ServerStatus, error)
	Now          func() time.Time
	Log          *slog.Logger
}

// Lead fetches the lists, and revokes the members that they name.
func (p *Part) Lead(ctx context.Context, running *sync.WaitGroup) {
	enforce, refresh := make(chan struct{}, 1), make(chan struct{}, 1)
	wake := func() {
		periodic.Wake(enforce)
		periodic.Wake(refresh)
	}
	running.Go(func() {
		changed := func(string, *records.Grant) { wake() }
		records.Grants.Follow(ctx, p.Keeper.Ledger, ledger.Follower[records.Grant]{Changed: changed})
	})
	running.Go(func() {
		changed := func(string, *records.GrantCRLs) { wake() }
		records.CRLSources.Follow(ctx, p.Keeper.Ledger, ledger.Follower[records.GrantCRLs]{Changed: changed})
	})

	running.Go(func() { newRefresher(p, refresh).run(ctx) })
	running.Go(func() {
		periodic.Job{
			Pause:     periodic.RetrySooner(enforceEvery, retryStoreAfter),
			Wake:      enforce,
			MinPause:  pauseAfterChange,
			Do:        func(ctx context.Context) error { return errors.Join(p.enforce(ctx), p.Keeper.Prune(ctx)) },
			Timeout:   passTimeout,
			OnFailure: func(err error) { p.Log.Warn("cannot check the members against the CRLs yet", "error", err) },
		}.Run(ctx)
	})
}

// enforce revokes the members, and denies the waiting keys, whose certificates are revoked.
func (p *Part) enforce(ctx context.Context) error {
	grants, grantsErr := p.Keeper.Grants(ctx)
	surveys, err := p.Keeper.Survey(ctx, grants...)
	if err != nil {
		return err
	}

	var names []string
	for _, survey := range surveys {
		names = append(names, survey.RevokedCandidates...)
		for _, listed := range survey.Revoked {
			names = append(names, listed.Member)
		}
	}

	// One member that cannot be revoked must not protect the others, so the pass continues after a failure.
	var firstErr error
	var once sync.Once
	for batch := range slices.Chunk(names, concurrentRevocations) {
		var revoking sync.WaitGroup
		for _, name := range batch {
			revoking.Go(func() {
				reason, err := p.Roster.CRLEnforcer.Enforce(ctx, name)
				if err != nil {
					once.Do(func() { firstErr = err })
				} else if reason != "" {
					p.Log.Warn("revoked a member because of a CRL", "member", name, "reason", reason)
				}
			})
		}
		revoking.Wait()
	}
	return errors.Join(grantsErr, firstErr)
}
