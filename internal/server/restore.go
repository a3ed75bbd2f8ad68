package server

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/server/adminkeys"
	"github.com/muster-k8s/muster/internal/server/datadir"
	"github.com/muster-k8s/muster/internal/server/replay"
	"github.com/muster-k8s/muster/internal/storage/auditcopy"
	"github.com/muster-k8s/muster/internal/storage/backup"
	"github.com/muster-k8s/muster/internal/storage/store"
)

// RestoreOptions are the optional steps of a restore.
type RestoreOptions struct {
	// Replay has no paths for a restore that repeats nothing.
	Replay replay.Input
	// SaveSettings, if set, is called before the restore's last commit, with the backup's settings or with nil.
	// isOtherServer is set if the data directory belongs to another server of the backup's store.
	SaveSettings func(settings *datadir.Settings, isOtherServer bool) error
}

// Restored is the result of a restore.
type Restored struct {
	datadir.BackupSummary
	// Administrators can use the restored store.
	Administrators []api.Administrator `json:"administrators"`
	Replay         *replay.Report      `json:"replay,omitempty"`
}

// Restore restores a backup into the store that the flags describe.
func Restore(ctx context.Context, config Config, from string) (Restored, error) {
	return RestoreWith(ctx, config, from, RestoreOptions{})
}

// RestoreWith is [Restore] with more steps.
func RestoreWith(ctx context.Context, config Config, from string, options RestoreOptions) (Restored, error) {
	r := &restoration{RestoreOptions: options, baseline: auditcopy.NewBaseline()}
	steps := datadir.RestoreSteps{Inspect: r.inspect, Prepare: r.prepare, Complete: r.complete}
	return withDataDir(config, func(dir datadir.Config) (Restored, error) {
		err := datadir.Restore(ctx, dir, from, steps)
		return r.result, err
	})
}

// VerifyBackup decrypts a backup with the token or the seal key that the flags name. It writes nothing.
func VerifyBackup(ctx context.Context, config Config, from string) (datadir.BackupSummary, error) {
	return withDataDir(config, func(dir datadir.Config) (datadir.BackupSummary, error) {
		return datadir.VerifyBackup(ctx, dir, from)
	})
}

// restoration is one run of [RestoreWith].
type restoration struct {
	RestoreOptions
	baseline *auditcopy.Baseline
	// plan is nil if there is nothing to replay.
	plan   *replay.Plan
	result Restored
}

func (r *restoration) inspect(record backup.Record) error {
	err := r.baseline.Add(record.Key, record.Value)
	if len(r.Replay.Paths) == 0 {
		return nil // A damaged audit log must not prevent a restore that does not depend on it.
	}
	return err
}

func (r *restoration) prepare(summary datadir.BackupSummary) (err error) {
	r.result.BackupSummary = summary
	if len(r.Replay.Paths) == 0 {
		return nil
	}
	if r.plan, err = replay.Prepare(r.baseline, r.Replay); err != nil {
		return fmt.Errorf("nothing was written, because of --replay: %w", err)
	}
	return nil
}

func (r *restoration) complete(ctx context.Context, dir *datadir.Dir) (err error) {
	if r.plan != nil {
		if r.result.Replay, err = r.plan.Run(ctx, dir.Ledger, r.offlineServices(dir)); err != nil {
			return err
		}
	}

	admins, err := adminkeys.Registry{Ledger: dir.Ledger}.List(ctx)
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return err
	}
	r.result.Administrators = append([]api.Administrator{}, admins.Items...)

	if r.SaveSettings == nil {
		return nil
	}
	settings, id := r.result.Settings, dir.SavedID()
	return r.SaveSettings(settings, settings != nil && settings.Server != id && r.baseline.HasServer(id))
}

// offlineServices returns an admission layer that can remove members, tickets and grants, and has no connections.
func (r *restoration) offlineServices(dir *datadir.Dir) *admission.Services {
	return admission.New(admission.Config{
		Ledger:      dir.Ledger,
		Keysets:     keyset.NewRing(dir.DataKey),
		Secrets:     &secret.Keeper{Ledger: dir.Ledger, DataKey: dir.DataKey},
		DataKey:     dir.DataKey,
		Now:         dir.Now,
		NewVerifier: kinds.NewVerifier,
	})
}
