// Package storekeys carries out `muster rotate data-key` and `muster store upgrade`, and reports on the authenticity of
// the store's records.
//
// Package datakey has the steps of both commands. This package decides whether the other servers are ready for a step.
// A command only begins the change. The leader then rewrites the records in the background, so the change ends even if
// the command is interrupted or a server restarts.
package storekeys

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/lib/periodic"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/server/datadir"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/storage/datakey"
)

const (
	// followInterval is how often a server reads the header although it has seen no change, and rechecks the records
	// that it has refused.
	followInterval = time.Minute
	// retryPause is the pause before failed background work is tried again.
	retryPause = 2 * time.Second
	// pollInterval is the pause between two looks at the other servers.
	pollInterval = 100 * time.Millisecond
)

// Manager is the part of a server that keeps the data key current.
type Manager struct {
	part.Base
	dir *datadir.Dir
	// wakeLeader starts the leader's work early.
	wakeLeader chan struct{}
}

// New returns the manager of an open store.
func New(dir *datadir.Dir) *Manager {
	return &Manager{dir: dir, wakeLeader: make(chan struct{}, 1)}
}

// Start follows the header, which other servers and offline commands change too.
func (m *Manager) Start(ctx context.Context, running *sync.WaitGroup) {
	headerChanged := make(chan struct{}, 1)
	running.Go(func() { datakey.Follow(ctx, m.dir.Ledger, func() { periodic.Wake(headerChanged) }) })

	job := periodic.Job{
		Pause:     periodic.RetrySooner(followInterval, retryPause),
		Wake:      headerChanged,
		Do:        m.follow,
		Timeout:   followInterval,
		OnFailure: func(err error) { m.dir.Log.Warn("cannot follow the store's data key", "error", err) },
	}
	running.Go(func() { job.Run(ctx) })
}

func (m *Manager) follow(ctx context.Context) error {
	if err := m.dir.DataKey.Refresh(ctx); err != nil {
		return err
	}
	periodic.Wake(m.wakeLeader)
	return errors.Join(m.answerStaged(ctx), m.dir.RememberHeader(), m.dir.Store.RecheckRefused(ctx))
}

// Lead finishes each rotation or upgrade that has begun.
func (m *Manager) Lead(ctx context.Context, running *sync.WaitGroup) {
	job := periodic.Job{
		Interval:  retryPause,
		Wake:      m.wakeLeader,
		Do:        m.Finish,
		OnFailure: func(err error) { m.dir.Log.Warn("cannot rewrite the store's records", "error", err) },
	}
	running.Go(func() { job.Run(ctx) })
}

// Finish rewrites the records if a rotation or an upgrade is under way, and returns when the change is complete.
func (m *Manager) Finish(ctx context.Context) error {
	if m.describe().Rewriting == "" {
		return nil
	}

	err := m.dir.DataKey.Finish(ctx, datakey.Rewrite{
		Ledger:    m.dir.Ledger,
		Records:   m.dir.Store,
		Resealers: []seal.RecordResealer{keyset.Reseal, secret.Reseal},
	})
	if err == nil {
		m.dir.Log.Info("the store's records are rewritten", "dataKey", m.describe().DataKey)
	}
	return err
}

// Status describes the store as it is now.
func (m *Manager) Status(ctx context.Context) (*api.StoreStatus, error) {
	if err := m.dir.CheckStore(ctx); err != nil {
		return nil, err
	}
	status := m.describe()

	// A command that waits for a change should return only when this server would refuse the earlier header after a
	// restart. [Manager.follow] reports a failure, and tries again.
	_ = m.dir.RememberHeader()
	return status, nil
}

// describe describes the header as this server last loaded it.
func (m *Manager) describe() *api.StoreStatus {
	keys := m.dir.DataKey.Status()
	status := &api.StoreStatus{
		Format:   keys.Format,
		DataKey:  keys.Key.ID(),
		SealKey:  keys.Envelope.DataKey.SealKey,
		NewToken: keys.NewToken,
		Refused:  m.dir.Store.RefusedKeys(),
	}
	switch {
	case keys.Upgrading:
		status.Rewriting = api.RewriteUpgrade
	case keys.Rotating:
		status.Rewriting = api.RewriteRotation
	}
	return status
}

// pause waits for one pollInterval, or returns the error of ctx.
func pause(ctx context.Context) error {
	select {
	case <-time.After(pollInterval):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
