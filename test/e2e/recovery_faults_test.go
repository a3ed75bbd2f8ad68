package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/dirlock"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// This file has the steps of TestEveryWriteCanFail, and the checks of TestKillsAtRandomInstantsLoseNothing, that
// concern the copy of the audit log, scheduled backups and a replay.

// restartWith gives the trial's server more flags.
func (tr *trial) restartWith(flags ...string) {
	tr.server.Stop(tr, syscall.SIGTERM)
	tr.server.Flags = append(tr.server.Flags, flags...)
	tr.startServer()
}

func copyingAudit(tr *trial) (act, check func()) {
	tr.joined()
	dir := tr.path(serverDir, "audit")
	tr.restartWith("--audit-dir", dir)
	tr.do(tr.server.Admin("backup", "--out", tr.path("backup")))
	return func() { tr.do(tr.server.Admin("revoke", trialMember)) }, func() {
		serverDoctor(tr.T, tr.server).Await(tr, "has every entry")
		tr.restoreCommand().With("--replay", dir).Run(tr)
		tr.startServer()
		must.Equal(tr, "state", tr.member().State, api.StateRevoked)
	}
}

// The test holds the lock of the directory except during the action, so that the action sees only whole backups.
func backingUpOnSchedule(tr *trial) (act, check func()) {
	tr.joined()
	dir := tr.path(serverDir, "backups")
	tr.restartWith("--backup-dir", dir, "--backup-every", "1s", "--backup-keep", "1")
	newest := awaitBackupAfter(tr.T, dir, "")

	var unlock func()
	lock := func() {
		lab.Await(tr, "the lock of the directory", func() (err error) {
			unlock, err = dirlock.Lock(dir)
			return err
		})
	}
	lock()

	act = func() {
		unlock()
		lab.Await(tr, "a backup after the fault to be the only file", func() error {
			if tr.fault != (fault{}) && !tr.hasInjected() {
				newest = slices.Max(append(scheduledBackups(dir), newest))
				return errors.New("the fault has not happened")
			}
			tr.revive()
			if files := scheduledBackups(dir); len(must.Get(os.ReadDir(dir))) != 1 || files[0] <= newest {
				return fmt.Errorf("the directory has %v", files)
			}
			return nil
		})
		lock()
	}
	return act, func() {
		defer unlock()
		lab.WriteFile(tr, tr.path("backup"), lab.ReadFile(tr, scheduledBackups(dir)[0]))
		tr.restoreCommand().With("--backup-dir", "").Run(tr)
		tr.startServer()
	}
}

func replaying(tr *trial) (act, check func()) {
	tr.joined()
	tr.do(tr.server.Admin("backup", "--out", tr.path("backup")))
	tr.do(tr.server.Admin("revoke", trialMember))
	log := exportAuditLog(tr.T, tr.server)
	restore := tr.restoreCommand().With("--replay", log)
	return func() { tr.runWithRetry(restore, 0, "already has data") }, func() {
		tr.startServer()
		must.Equal(tr, "state", tr.member().State, api.StateRevoked)
	}
}

func recoveryFlags(dir string) []string {
	return []string{"--audit-dir", dir, "--backup-dir", dir, "--backup-every", "1s", "--backup-keep", "2"}
}

// checkRecovery checks the files that the killed servers have left. It then revokes every member, and restores the
// first backup, which has no member, with a replay that is killed several times.
func (s *killTest) checkRecovery(dir string) {
	revoke := s.server.Admin("revoke")
	for _, m := range s.server.Members(s) {
		revoke = revoke.With(m.Name)
	}
	revoke.Run(s)
	s.server.Stop(s, syscall.SIGKILL)

	token := filepath.Join(s.server.DataDir, "token")
	must.Equal(s, "there is a scheduled backup", len(scheduledBackups(dir)) > 0, true)
	for _, file := range scheduledBackups(dir) {
		lab.Cmd("muster", "backup", "verify", "--from", file, "--token-file", token).Run(s)
	}

	newRestore := func() lab.Command {
		return restoreInto(s.T, s.server, filepath.Join(dir, "first"), token).With("--replay", dir)
	}
	began := time.Now()
	newRestore().Run(s)
	took, restore := time.Since(began), newRestore()
	for range 6 {
		running := restore.Start(s)
		time.Sleep(time.Duration(s.random.Float64() * float64(took)))
		running.Kill()
		running.Wait(s)
	}
	if result := restore.Try(); result.Err != nil {
		must.Contain(s, result.Stderr, "already has data")
	}

	s.server.Restart(s)
	members := s.server.Members(s)
	must.Equal(s, "members after the replay", len(members), s.joins)
	for _, m := range members {
		must.Equal(s, "state of "+m.Name, m.State, api.StateRevoked)
	}
	s.server.Admin("audit", "verify").Run(s)
}
