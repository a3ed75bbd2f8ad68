package server

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/autobackup"
	"github.com/muster-k8s/muster/internal/server/optional"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// This file connects the parts that prepare for the loss of a server: the copy of the audit log, and scheduled backups.

// checkRecoveryFlags refuses only what can never work. A disk that is full or missing must not stop a server.
func (c Config) checkRecoveryFlags() error {
	for flag, dir := range map[string]string{"--audit-dir": c.AuditDir, "--backup-dir": c.Backups.Dir} {
		info, err := os.Stat(dir)
		if errors.Is(err, syscall.ENOTDIR) || (err == nil && !info.IsDir()) {
			return api.Errorf(api.CodeInvalid, "%s %s is not a directory", flag, dir)
		}
	}

	switch {
	case c.Backups.Dir == "":
		return nil
	case filepath.Clean(c.Backups.Dir) == filepath.Clean(c.DataDir):
		return api.Errorf(api.CodeInvalid, "--backup-dir is the data directory, so the backups would be lost with it").
			WithHint("choose a directory on another disk or another machine")
	case c.Backups.Every < time.Second:
		return api.Errorf(api.CodeInvalid, "--backup-every must be 1s or more")
	case c.Backups.Keep < 1:
		return api.Errorf(api.CodeInvalid, "--backup-keep must be 1 or more")
	}
	return nil
}

// buildAuditCopy also tells retention whether to wait for this server, before the server can become the leader.
func (b *builder) buildAuditCopy(ctx context.Context) {
	if b.config.AuditDir != "" {
		b.auditCopy = optional.NewAuditCopy(b.config.AuditDir, b.dir.Ledger, b.dir.ID, b.config.Log)
		return
	}

	err := b.dir.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		ledger.ReleaseAudit(tx, b.dir.ID)
		return nil
	})
	if err != nil {
		b.config.Log.Warn("cannot record that this server has no --audit-dir", "error", err)
	}
}

// awaitAuditCopy waits for a limited time, and ignores a failure, which the copy reports by itself.
func (b *builder) awaitAuditCopy(ctx context.Context) {
	if b.auditCopy != nil {
		_ = b.auditCopy.Await(ctx)
	}
}

// recoveryParts returns the parts that the flags ask for.
func (b *builder) recoveryParts() part.List {
	var parts part.List
	if b.auditCopy != nil {
		parts = append(parts, b.auditCopy)
	}
	if b.config.Backups.Dir != "" {
		parts = append(parts, &autobackup.Backups{
			Schedule: b.config.Backups,
			ServerID: b.dir.ID,
			Ledger:   b.dir.Ledger,
			Make:     b.makeScheduledBackup,
			Now:      b.config.Now,
			Log:      b.config.Log,
		})
	}
	return parts
}

func (b *builder) makeScheduledBackup(ctx context.Context) (*os.File, error) {
	file, err := b.backup(ctx, audit.ActorServer)
	if err != nil {
		return nil, err
	}
	if err := b.dir.DecryptBackup(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}

	// A restore refuses a copy of the audit log that ends before the backup.
	b.awaitAuditCopy(ctx)
	return file, nil
}
