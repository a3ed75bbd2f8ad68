package etcdrecord

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/controlplane"
	"github.com/muster-k8s/muster/internal/integration/k3s"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/test/lab/kvproxy"
	"github.com/muster-k8s/muster/test/must"
)

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func TestFirstServerUploadsWhatItHasAndGeneratesTheRest(t *testing.T) {
	eachLayout(t, func(r *rig) {
		all, paths := generate(r.layout), r.layout.Paths()
		own := Bundle{paths[0]: all[paths[0]], paths[1]: all[paths[1]]}
		dir := dirWith(r.T, own)
		synced := must.Get(r.sync(rightToken, dir, ""))
		rest := all.Without(own).Paths()
		got := fmt.Sprint(synced.Created, synced.Uploaded, synced.Generated, synced.Written)
		must.Equal(r, "result", got, fmt.Sprint(true, own.Paths(), rest, rest))
		files := must.Get(r.layout.Read(dir))
		sameFiles(r.T, files, files.With(own))
		r.unchanged(dir, func() {
			sameFiles(r.T, r.fetch(rightToken), files)
			must.Equal(r, "written again", len(must.Get(r.sync(rightToken, dir, "")).Written), 0)
		})
		must.Equal(r, "notes", r.noted(), "")
	})
}

func TestExternalCAIsNotGivenAKey(t *testing.T) {
	r := newRig(t, controlplane.Kubeadm)
	cert := generate(r.layout)["ca.crt"]
	must.Get(r.sync(rightToken, dirWith(t, Bundle{"ca.crt": cert}), ""))
	files := r.fetch(rightToken)
	must.Equal(t, "the CA, and no key", bytes.Equal(files["ca.crt"], cert) && !files.Has("ca.key"), true)
}

func TestFilesThatCannotWorkAreNotUploaded(t *testing.T) {
	r := newRig(t, controlplane.Kubeadm)
	a, b := generate(r.layout), generate(r.layout)
	refused := func(files Bundle) {
		dir := dirWith(t, files)
		r.unchanged(dir, func() {
			_, err := r.sync(rightToken, dir, SideDisk)
			must.Fail(t, err, api.CodeInvalid, "ca.key is not the key of ca.crt")
		})
	}
	refused(a.With(Bundle{"ca.key": b["ca.key"]}))
	r.fetch(rightToken)
	refused(Bundle{"ca.crt": b["ca.crt"]})
}

func TestMistakeInDirOrLayoutMakesNoNewCAs(t *testing.T) {
	r := newRig(t, controlplane.Kubeadm)
	for says, files := range map[string]Bundle{
		"layout k3s":   {"tls/server-ca.crt": nil},
		"/pki, not in": {"pki/ca.crt": nil},
	} {
		dir := dirWith(t, files)
		r.unchanged(dir, func() {
			_, err := r.sync(rightToken, dir, "")
			must.Fail(t, err, api.CodeInvalid, says)
		})
	}
}

func TestServerWithTheWrongTokenIsRefusedAndWritesNothing(t *testing.T) {
	eachLayout(t, func(r *rig) {
		r.fetch(rightToken)
		dir := r.newDir()
		r.unchanged(dir, func() {
			_, err := r.sync(otherToken, dir, SideDisk)
			must.Fail(r, err, api.CodeInvalid, "the token is wrong")
		})
		must.Equal(r, "no directory", isMissing(dir), true)
	})
}

func TestDamagedRecordIsNamedAndKept(t *testing.T) {
	eachLayout(t, func(r *rig) {
		dir := dirWith(r.T, r.fetch(rightToken))
		e := r.entries()[0]
		flipped := bytes.Clone(e.value)
		flipped[len(flipped)-20] ^= 1
		notFiles := must.Get(formatOf(r.layout).encrypt(rightToken, []byte("null")))
		for _, value := range [][]byte{e.value[:len(e.value)/2], flipped, []byte("{}"), notFiles} {
			r.put(e.key, value)
			r.unchanged(dir, func() {
				_, err := r.sync(rightToken, dir, SideDisk)
				must.Fail(r, err, api.CodeInvalid, "is damaged")
				_, err = r.record.RotateToken(r.Context(), r.token(rightToken), r.token(otherToken))
				must.Fail(r, err, api.CodeInvalid, "is damaged")
			})
		}
	})
}

func TestRecordOfANewerMusterIsNotCalledDamaged(t *testing.T) {
	r := newRig(t, controlplane.Kubeadm)
	r.put(kubeadmKey, []byte(`{"format": 2, "files": {}}`))
	_, err := r.sync(rightToken, r.newDir(), "")
	must.Fail(t, err, api.CodeInvalid, "a newer muster")
}

func TestTwoFirstServersEndWithOneCA(t *testing.T) {
	eachLayout(t, func(r *rig) {
		// The slow one has found no record. It is held before it has the lock, and then with it.
		for _, picks := range []func(kvproxy.Write) bool{kvproxy.Any, kvproxy.NoLock} {
			r.clear()
			slow := r.newDir()
			hold, wait := r.held(picks, r.syncing(rightToken, slow, ""))
			files := r.fetch(rightToken)
			must.Equal(r, "files before the record", len(filesIn(slow)), 0)
			must.Equal(r, "the slow write was applied", hold.Release(), false)
			must.Do(wait())
			sameFiles(r.T, filesIn(slow), files)
		}
		must.Contain(r, r.noted(), "waiting: another server holds the lock", "took over")
	})
}

func TestTwoFirstServersWithDifferentTokensMakeOneRecord(t *testing.T) {
	eachLayout(t, func(r *rig) {
		for _, picks := range []func(kvproxy.Write) bool{kvproxy.Any, kvproxy.NoLock} {
			r.clear()
			slow := r.newDir()
			hold, wait := r.held(picks, r.syncing(otherToken, slow, ""))
			r.fetch(rightToken)
			hold.Release()
			must.Fail(r, wait(), api.CodeInvalid, "the token is wrong")
			must.Equal(r, "keys", len(r.entries()), 1)
			must.Equal(r, "no directory", isMissing(slow), true)
		}
	})
}

func TestEarlierOfTwoLocksWins(t *testing.T) {
	r := newRig(t, controlplane.K3s)
	early := lock{record: r.record, key: k3s.RecordKey(rightToken)}
	late := lock{record: r.record, key: k3s.RecordKey(otherToken)}
	step := func(l *lock, locks listing) error { return l.acquire(t.Context(), locks) }
	must.Equal(t, "early takes its lock", step(&early, nil), errListAgain)
	must.Equal(t, "late takes its lock", step(&late, nil), errListAgain)
	must.Fail(t, step(&late, r.entries()), api.CodeBusy)
	must.Equal(t, "early removes it", step(&early, r.entries()), errListAgain)
	must.Equal(t, "early may write", step(&early, r.entries()), nil)
}

func TestLockIsTakenOverOnlyAfterFiveUnchangedPolls(t *testing.T) {
	r := newRig(t, controlplane.Kubeadm)
	l := lock{record: r.record, key: kubeadmKey}
	for range 2 {
		r.put(kubeadmKey, nil)
		for range 5 {
			must.Fail(t, l.acquire(t.Context(), r.entries()), api.CodeBusy)
		}
	}
	must.Equal(t, "taken", l.acquire(t.Context(), r.entries()), errListAgain)
	must.Equal(t, "held", l.acquire(t.Context(), r.entries()), nil)
}

func TestTimeoutSaysWhatWasWaitedFor(t *testing.T) {
	r := newRig(t, controlplane.Kubeadm)
	record := r.gated(func(kvproxy.Write) error { return kvproxy.ErrLost })
	record.Timeout = 200 * time.Millisecond
	dir := r.newDir()
	timeout, ok := errors.AsType[*backoff.TimeoutError](r.syncing(rightToken, dir, "")(record))
	must.Equal(t, "timed out, with no directory", ok && isMissing(dir), true)
	must.Fail(t, timeout.Waiting, api.CodeUnavailable)
}

func TestSyncSurvivesEachLostWrite(t *testing.T) {
	eachLayout(t, func(r *rig) {
		r.eachFault(func(faulty Record) {
			dir := r.newDir()
			must.Equal(r, "created", must.Get(faulty.Sync(r.Context(), r.token(rightToken), dir, "")).Created, true)
			sameFiles(r.T, filesIn(dir), r.fetch(rightToken))
		}, func() {})
	})
}

func TestDifferingFileStopsSyncUntilASideIsPreferred(t *testing.T) {
	eachLayout(t, func(r *rig) {
		stored, other, paths := r.fetch(rightToken), generate(r.layout), r.layout.Paths()
		ours := Bundle{paths[0]: other[paths[0]], paths[1]: other[paths[1]]}
		theirs, extra := stored.DifferentIn(ours), Bundle{paths[len(paths)-1]: []byte("only here")}

		dir := dirWith(r.T, ours.With(extra))
		r.unchanged(dir, func() {
			_, err := r.sync(rightToken, dir, "")
			must.Fail(r, err, api.CodeInvalid, paths[0], paths[1])
		})
		synced := must.Get(r.sync(rightToken, dir, SideRecord))
		sameFiles(r.T, must.Get(r.layout.Read(dir)), stored.With(extra))
		must.Equal(r, "backups", len(synced.Backups), 1)
		sameFiles(r.T, filesIn(synced.Backups[0]), ours)
		sameFiles(r.T, r.fetch(rightToken), stored)

		r.eachFault(func(faulty Record) {
			must.Get(r.sync(rightToken, dirWith(r.T, stored), ""))
			dir := dirWith(r.T, ours)
			synced := must.Get(faulty.Sync(r.Context(), r.token(rightToken), dir, SideDisk))
			must.Equal(r, "uploaded", fmt.Sprint(synced.Uploaded), fmt.Sprint(ours.Paths()))
			must.Equal(r, "backups", len(synced.Backups), 1)
			sameFiles(r.T, filesIn(synced.Backups[0]), theirs)
			sameFiles(r.T, must.Get(r.layout.Read(dir)), stored.With(ours))
			sameFiles(r.T, r.fetch(rightToken), stored.With(ours))
		}, func() {})
	})
}

func TestNothingIsReplacedWithoutItsBackup(t *testing.T) {
	r := newRig(t, controlplane.Kubeadm)
	r.fetch(rightToken)
	dir := dirWith(t, generate(r.layout).With(Bundle{backupsDir: []byte("a file is in the way")}))
	for _, side := range []Side{SideRecord, SideDisk} {
		r.unchanged(dir, func() {
			_, err := r.sync(rightToken, dir, side)
			must.Fail(t, err, "", "cannot back up")
		})
	}
}

func TestBackupThatWasInterruptedIsCompletedByALaterRun(t *testing.T) {
	r := newRig(t, controlplane.Kubeadm)
	r.fetch(rightToken)
	ours := generate(r.layout)
	backup := must.Get(r.sync(rightToken, dirWith(t, ours), SideRecord)).Backups[0]
	_, content, _ := strings.Cut(filepath.Base(backup), "Z")
	cut := backupsDir + "/2001-01-01T000000Z" + content
	dir := dirWith(t, ours.With(Bundle{cut + "/ca.crt": ours["ca.crt"], cut + "/.ca.key.tmp": ours["ca.key"][:50]}))
	must.Equal(t, "backup", must.Get(r.sync(rightToken, dir, SideRecord)).Backups[0], filepath.Join(dir, cut))
	sameFiles(t, filesIn(filepath.Join(dir, cut)), ours)
}

func TestRecordRepairsADamagedFile(t *testing.T) {
	r := newRig(t, controlplane.Kubeadm)
	stored := r.fetch(rightToken)
	dir := dirWith(t, stored.With(Bundle{"ca.key": nil, "sa.key": stored["sa.key"][:100]}))
	must.Get(r.sync(rightToken, dir, SideRecord))
	sameFiles(t, must.Get(r.layout.Read(dir)), stored)
}

func TestLaterFileIsAddedAndAConcurrentUploadDoesNotReplaceIt(t *testing.T) {
	r := newRig(t, controlplane.Kubeadm)
	stored := r.fetch(rightToken)
	with := func(config string) Bundle { return stored.With(Bundle{"encryption-config.yaml": []byte(config)}) }
	hold, wait := r.held(kvproxy.Any, r.syncing(rightToken, dirWith(t, with("late")), ""))
	must.Get(r.sync(rightToken, dirWith(t, with("first")), ""))
	hold.Release()
	must.Fail(t, wait(), api.CodeInvalid, "encryption-config.yaml")
	sameFiles(t, r.fetch(rightToken), with("first"))
}

const (
	plaintext = `{"ServerCA":{"Timestamp":"2024-01-01T00:00:00Z","Content":"aGVsbG8="},` +
		`"Future":{"Timestamp":"2024-01-01T00:00:00Z","Content":"eA=="}}` + "\n"
	olderPlaintext = `{"ServerCA":"aGVsbG8=","Future":"eA=="}`
)

var planted = Bundle{"tls/server-ca.crt": []byte("hello")}

func TestK3sRecordIsReadInBothFormsAndKeepsUnknownNames(t *testing.T) {
	r := newRig(t, controlplane.K3s)
	for _, form := range []string{plaintext, olderPlaintext} {
		r.plant(rightToken, form)
		dir := dirWith(t, r.fetch(fullToken))
		r.unchanged(dir, func() { must.Get(r.sync(rightToken, dir, "")) })
		sameFiles(t, filesIn(dir), planted)

		must.Do(Bundle{"cred/encryption-config.json": []byte("{}")}.Write(dir))
		must.Get(r.sync(rightToken, dir, ""))
		var asK3sReads map[string]struct {
			Timestamp time.Time
			Content   []byte
		}
		must.Do(json.Unmarshal(must.Get(k3s.OpenRecord(rightToken, r.entries()[0].value)), &asK3sReads))
		added := asK3sReads["EncryptionConfig"]
		must.Equal(t, "the unknown file", string(asK3sReads["Future"].Content), "x")
		must.Equal(t, "the added file", string(added.Content), "{}")
		must.Equal(t, "the old file keeps its time", asK3sReads["ServerCA"].Timestamp.Year() <= 2024, true)
		must.Equal(t, "the added file has a new time", added.Timestamp.Year() > 2024, true)
	}
}

func TestK3sRecordUnderAnOlderKeyIsMovedAndNeverLost(t *testing.T) {
	r := newRig(t, controlplane.K3s)
	for _, older := range []string{noPassphrase, fullToken} {
		r.eachFault(func(faulty Record) {
			r.plant(older, olderPlaintext)
			dir := r.newDir()
			must.Equal(t, "moved", must.Get(faulty.Sync(t.Context(), r.token(fullToken), dir, "")).Moved, true)
			sameFiles(t, filesIn(dir), planted)
			must.Equal(t, "keys", len(r.entries()), 1)
			must.Equal(t, "names", len(r.contents(rightToken)), 2)
		}, func() {
			if r.contents(older) == nil && r.contents(rightToken) == nil {
				t.Error("the record is under neither key")
			}
		})
	}
}

func TestOfSeveralRecordsTheOneThatTheTokenOpensIsUsed(t *testing.T) {
	r := newRig(t, controlplane.K3s)
	r.plant(rightToken, plaintext)
	r.plant(otherToken, `{"ServerCA":"eA=="}`)
	r.plant(noPassphrase, `{"ServerCA":"eQ=="}`)
	r.unchanged(r.newDir(), func() {
		sameFiles(t, r.fetch(rightToken), planted)
		_, err := r.sync("a-third-token", r.newDir(), "")
		must.Fail(t, err, api.CodeInvalid, "the token is wrong")
	})
	must.Contain(t, r.noted(), "warning", "2 other records")

	for i := range maxEntries {
		r.put(fmt.Sprint(k3s.RecordPrefix, i), nil)
	}
	_, err := r.sync(rightToken, r.newDir(), "")
	must.Fail(t, err, api.CodeInvalid, "more than 64 keys")
}

func TestLockBesideARecordIsCleared(t *testing.T) {
	r := newRig(t, controlplane.K3s)
	r.plant(rightToken, plaintext)
	r.put(k3s.RecordKey(otherToken), nil)
	r.fetch(rightToken)
	must.Equal(t, "keys", len(r.entries()), 1)
}

func TestLargestBundleFitsEtcd(t *testing.T) {
	eachLayout(t, func(r *rig) {
		b := generate(r.layout)
		for _, path := range r.layout.Paths() {
			b[path] = append(b[path], strings.Repeat("\n", controlplane.MaxFileBytes-len(b[path]))...)
		}
		must.Get(r.sync(rightToken, dirWith(r.T, b), ""))
		sameFiles(r.T, r.fetch(rightToken), b)
	})
}
