package cli

// This file has the flags of `muster server` that prepare for the loss of the server, and those from a restore.

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/internal/lib/host"
	"github.com/muster-k8s/muster/internal/server/autobackup"
)

func (f *serverFlags) registerRecoveryFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.AuditDir, "audit-dir", "",
		"keep a complete copy of the audit log in this `directory`, for 'muster restore --replay'")
	flags.StringVar(&f.Backups.Dir, "backup-dir", "", "make backups in this `directory`, on a schedule")
	f.backupEvery = duration(autobackup.DefaultEvery)
	flags.Var(&f.backupEvery, "backup-every", "make a backup in --backup-dir at this interval")
	flags.IntVar(&f.Backups.Keep, "backup-keep", autobackup.DefaultKeep,
		"keep this `number` of backups in --backup-dir, and delete older ones")
}

func (f *serverFlags) loadRecoveryFlags(flags *pflag.FlagSet) (err error) {
	if !flags.Changed("backup-dir") && (flags.Changed("backup-every") || flags.Changed("backup-keep")) {
		return usageError("--backup-every and --backup-keep need --backup-dir").
			WithHint("set --backup-dir, or remove those flags too")
	}
	f.Backups.Every = time.Duration(f.backupEvery)

	if f.AuditDir != "" {
		if f.AuditDir, err = absolutePath("--audit-dir", f.AuditDir); err != nil {
			return err
		}
	}
	if f.Backups.Dir != "" {
		f.Backups.Dir, err = absolutePath("--backup-dir", f.Backups.Dir)
	}
	return err
}

func (f *serverFlags) loadRestored(cmd *cobra.Command) (err error) {
	if f.ignoresRestored {
		return nil
	}
	if f.restored, err = loadRestoredSettings(cmd.LocalFlags(), f.DataDir, f.Log); len(f.restored) == 0 {
		return err
	}

	f.Log = newLogger(cmd.ErrOrStderr(), f.logFormat, f.logLevel)
	f.Log.Info("using flags that were restored from a backup",
		"file", filepath.Join(f.DataDir, restoredSettingsFile), "flags", f.restored)
	return nil
}

// dropUnusableMetricsAddress keeps a restored --metrics-listen from stopping the server, for example on a machine where
// the original server still runs. The other addresses are not optional, so a failure there stops the server.
func (f *serverFlags) dropUnusableMetricsAddress() {
	if f.MetricsListen == "" || !slices.Contains(f.restored, "metrics-listen") {
		return
	}

	listener, err := host.Listen("--metrics-listen", f.MetricsListen)
	if err == nil {
		err = listener.Close()
	}
	if err != nil {
		f.Log.Warn("serving no metrics, because the restored address cannot be used", "error", err)
		f.MetricsListen = ""
	}
}
