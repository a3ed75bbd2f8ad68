package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// scheduledBackups returns the files in a --backup-dir that have a scheduled backup's name, the oldest first.
func scheduledBackups(dir string) []string {
	return must.Get(filepath.Glob(filepath.Join(dir, "muster-20*Z-*.backup")))
}

// awaitBackupAfter waits for a scheduled backup whose name sorts after the given path, and returns the newest.
func awaitBackupAfter(t *testing.T, dir, earlier string) (newest string) {
	t.Helper()
	lab.Await(t, "a new backup", func() error {
		if newest = slices.Max(append(scheduledBackups(dir), "")); newest <= earlier {
			return errors.New("there is none")
		}
		return nil
	})
	return newest
}

func TestRestoredServerStartsWithTheFlagsThatItHad(t *testing.T) {
	t.Parallel()
	backups, binaries := t.TempDir(), t.TempDir()
	m := lab.StartMuster(t, "--backup-dir", backups, "--advertise", "muster.example:7443", "--binary-dir", binaries)
	backup, token := awaitBackupAfter(t, backups, ""), filepath.Join(m.DataDir, "token")
	pin := m.Status(t).Pin
	m.Stop(t, syscall.SIGKILL)

	verify := lab.Cmd("muster", "backup", "verify", "--from", backup, "--token-file")
	must.Contain(t, verify.With(token).Run(t), "verified", pin.String())
	fails(t, verify.With(tempFile(t, "the token of another server")), 2, "token is wrong")

	must.Do(os.Remove(binaries))
	result := restoreInto(t, m, backup, token).Try()
	must.Contain(t, result.Stdout, "--advertise=muster.example:7443", "--listen="+m.Address, "--token-file="+token)
	must.Contain(t, result.Stderr, "--binary-dir: "+binaries+" is missing")
	must.Do(os.Mkdir(binaries, 0o700))

	advertised := func(flags ...string) string {
		server := lab.Cmd("muster", "server", "--data-dir", m.DataDir).With(flags...).Start(t)
		defer server.Stop(t, syscall.SIGTERM)
		server.AwaitLog(t, "listen="+m.Address)
		return fmt.Sprint(m.Status(t).Addresses)
	}
	must.Equal(t, "addresses", advertised(), "[muster.example:7443]")
	must.Equal(t, "addresses with a flag", advertised("--advertise", "other.example:7443"), "[other.example:7443]")
	must.Equal(t, "backups after three starts", len(scheduledBackups(backups)), 1)

	root := t.TempDir()
	install := lab.Cmd("muster", "server", "install", "--root", root)
	install.With("--data-dir", m.DataDir, "--unset", "binary-dir").Run(t)
	unitFile := filepath.Join(root, "etc/systemd/system/muster-server.service")
	unit := lab.ReadFile(t, unitFile)
	must.Contain(t, unit, "--advertise=muster.example:7443", "--token-file="+token, `ReadWritePaths="-`+backups)
	_, err := os.Stat(filepath.Join(m.DataDir, "restored-settings.yaml"))
	must.Equal(t, "the flag that was unset can come back", err == nil || strings.Contains(unit, binaries), false)

	// A restore under an installed service decides what opens the store.
	must.Do(os.RemoveAll(m.DataDir))
	tokenCopy := tempFile(t, lab.ReadFile(t, token))
	lab.Cmd("muster", "restore", "--from", backup, "--data-dir", m.DataDir, "--token-file", tokenCopy).Run(t)
	install.Run(t)
	must.Contain(t, lab.ReadFile(t, unitFile), "--token-file="+tokenCopy)
}

func TestRestoredCopyLeavesTheRunningOriginalAlone(t *testing.T) {
	t.Parallel()
	backups, auditDir := t.TempDir(), t.TempDir()
	original := lab.StartMuster(t, "--backup-dir", backups, "--audit-dir", auditDir, "--webhook-listen", freeAddress(t))
	backup := awaitBackupAfter(t, backups, "")

	restored := lab.NewMuster(t)
	restoreInto(t, restored, backup, filepath.Join(original.DataDir, "token")).Run(t)
	auditFiles := func() int {
		restored.Restart(t)
		restored.Apply(t, "g", lab.Token)
		restored.Stop(t, syscall.SIGTERM)
		return len(must.Get(os.ReadDir(auditDir)))
	}
	must.Equal(t, "audit files beside the original", auditFiles(), 1)
	restored.AwaitLog(t, "flag=backup-dir")

	original.Stop(t, syscall.SIGTERM)
	must.Equal(t, "audit files after the original has stopped", auditFiles(), 2)
}

func TestRestoreIntoEtcdLeavesARunningServersFlagsAlone(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "etcd")
	t.Parallel()
	m, backup := lab.StartMuster(t), filepath.Join(t.TempDir(), "backup")
	m.Admin("backup", "--out", backup).Run(t)
	restore := lab.Cmd("muster", "restore", "--from", backup, "--data-dir", m.DataDir,
		"--token-file", filepath.Join(m.DataDir, "token"), "--datastore", lab.StartEtcd(t))
	fails(t, restore, 0, "these flags were not saved")

	m.Apply(t, "newer", lab.Token)
	m.Restart(t)
	must.Contain(t, m.Admin("get", "grants").Run(t), "newer")
}

func TestScheduledBackupsDeleteOnlyTheirOwnOldFiles(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	m := lab.NewMuster(t)
	fails(t, m.Command().With("--backup-keep", "2"), 2, "need --backup-dir")
	fails(t, m.Command().With("--backup-dir", dir, "--backup-keep", "0"), 2, "1 or more")
	fails(t, m.Command().With("--audit-dir", tempFile(t, "a file")), 2, "is not a directory")

	others := []string{"notes.txt", "muster-2020-01-01.backup", "muster-19990101T000000Z-anothermuster.backup"}
	for _, name := range others {
		lab.WriteFile(t, filepath.Join(dir, name), "not this server's")
	}
	m.Flags = []string{"--backup-dir", dir, "--backup-every", "1s", "--backup-keep", "2"}
	m.Restart(t)
	first := awaitBackupAfter(t, dir, "")
	lab.Await(t, "the first backup to be deleted", func() error {
		if _, err := os.Stat(first); err == nil {
			return errors.New("it exists")
		}
		return nil
	})
	m.Stop(t, syscall.SIGTERM)
	for _, name := range others {
		lab.ReadFile(t, filepath.Join(dir, name))
	}

	// Damaged files neither satisfy the schedule, nor take the place of a good backup.
	files := scheduledBackups(dir)
	damaged, good := files[len(files)-1], files[len(files)-2]
	must.Do(os.Truncate(damaged, 100))
	overdue := filepath.Join(dir, "muster-20200101T000000Z"+good[strings.LastIndex(good, "-"):])
	must.Do(os.Rename(good, overdue))
	for _, file := range files[:len(files)-2] {
		must.Do(os.Remove(file))
	}
	must.Do(os.Rename(damaged, good))

	m.Flags = []string{"--backup-dir", dir, "--backup-keep", "2"}
	m.Restart(t)
	serverDoctor(t, m).Await(t, "the last good backup")
	must.Equal(t, "files", len(scheduledBackups(dir)), 3)
	lab.Cmd("muster", "backup", "verify", "--from", overdue, "--data-dir", m.DataDir).Run(t)
}

func TestServersThatShareABackupDirMakeOneBackup(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "etcd")
	t.Parallel()
	dir := t.TempDir()
	for _, m := range lab.StartMusters(t, 3, lab.StartEtcd(t), "--backup-dir", dir, "--audit-dir", dir) {
		lab.Await(t, "the server to know of the backup", func() error {
			said := serverDoctor(t, m).Try().Stdout
			if !strings.Contains(said, "the last good backup") || !strings.Contains(said, "has every entry") {
				return errors.New(said)
			}
			return nil
		})
	}
	must.Equal(t, "backups", len(scheduledBackups(dir)), 1)
}

func TestFullRecoveryDiskIsReportedAndStopsNoRevocation(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.Root)
	t.Parallel()
	disk, metrics := lab.NewDisk(t), freeAddress(t)
	auditDir, backups := filepath.Join(disk.Dir, "audit"), filepath.Join(disk.Dir, "backups")
	m := lab.StartMuster(t, "--metrics-listen", metrics,
		"--audit-dir", auditDir, "--backup-dir", backups, "--backup-every", "2s", "--backup-keep", "1")
	m.Apply(t, "g", lab.Token)
	join(t, m, "g", "a")
	backup := filepath.Join(t.TempDir(), "backup")
	m.Admin("backup", "--out", backup).Run(t)

	repair := disk.Fill(t, 0)
	for range 20 { // The last page of the copy still has some room.
		m.Admin("ticket", "g").Run(t)
	}
	fails(t, m.Admin("revoke", "a"), 0, "the revocation is not in "+auditDir)
	diagnoses(t, serverDoctor(t, m), "audit-copy", "backups")
	awaitPage(t, metrics, "/metrics", 200, "muster_audit_copy_up 0")
	last := awaitBackupAfter(t, backups, "")
	m.Restart(t)

	repair()
	awaitPage(t, metrics, "/metrics", 200, "muster_audit_copy_up 1")
	awaitBackupAfter(t, backups, last)
	diagnoses(t, serverDoctor(t, m))
	m.Stop(t, syscall.SIGKILL)
	restore := restoreInto(t, m, backup, filepath.Join(m.DataDir, "token"))
	must.Contain(t, restore.With("--replay", auditDir).Run(t), "member/a", "revoked")
}

func TestInstallAfterARestoreMakesANewKubeconfigAndKeepsTheServersRights(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c, m, backup := lab.SharedCluster(t), lab.NewMuster(t), filepath.Join(t.TempDir(), "backup")
	m.InstallFlags = []string{"--k3s"}
	m.Install(t, c)
	m.Admin("backup", "--out", backup).Run(t)
	m.Stop(t, syscall.SIGKILL)
	token := tempFile(t, lab.ReadFile(t, filepath.Join(m.DataDir, "token")))
	must.Do(os.RemoveAll(m.DataDir))

	fails(t, restoreInto(t, m, backup, token), 0, "`muster server install` creates it again")
	root := t.TempDir()
	must.Do(os.MkdirAll(filepath.Join(root, "etc/kubernetes"), 0o700))
	lab.WriteFile(t, filepath.Join(root, "etc/kubernetes/admin.conf"), lab.ReadFile(t, c.Kubeconfig))
	said := lab.Cmd("muster", "server", "install", "--root", root, "--data-dir", m.DataDir).Run(t)

	serverKubeconfig := filepath.Join(m.DataDir, "kubeconfig")
	must.Contain(t, said, "--k3s: (not set) -> true", "--listen: (not set) -> "+m.Address, "changed "+serverKubeconfig)
}
