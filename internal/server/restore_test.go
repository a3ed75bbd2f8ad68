package server

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/datadir"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/storetest"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// backedUp returns a stopped server, and its backup, which has more records than one commit takes.
func backedUp(t *testing.T, prefix string) (running, string) {
	r := start(t, newConfig(t))
	defer r.stop()
	for batch := range 3 {
		must.Do(r.dir.Ledger.Update(t.Context(), func(tx *ledger.Tx) error {
			for i := range 100 {
				ledger.Table[int](prefix).Put(tx, fmt.Sprint(batch, ".", i), &i)
			}
			return nil
		}))
	}
	body := must.Get(r.admin.Backup(t.Context()))
	defer body.Close()
	return r, lab.WriteFile(t, filepath.Join(t.TempDir(), "backup"), string(must.Get(io.ReadAll(body))))
}

func failing(config Config, after int, fault storetest.Fault) Config {
	config.WrapStore = func(s store.Store) store.Store {
		faulty := &storetest.Faulty{Store: s}
		faulty.FailAfter(after, fault)
		return faulty
	}
	return config
}

func TestRestoreCanBeCutAtEveryCommitAndLeavesNothingOfAnotherBackup(t *testing.T) {
	abandoned, abandonedFile := backedUp(t, "abandoned/")
	source, file := backedUp(t, "wanted/")
	for _, fault := range storetest.Faults {
		for at := 0; ; at++ {
			config := newConfig(t)
			config.TokenFile = abandoned.dir.File(datadir.TokenFile)
			_, err := Restore(t.Context(), failing(config, 2, storetest.Lost), abandonedFile)
			must.Fail(t, err, "", "run it again")
			_, err = Open(t.Context(), config)
			must.Fail(t, err, api.CodeInvalid, "has not finished")

			config.TokenFile = source.dir.File(datadir.TokenFile)
			if _, err := Restore(t.Context(), failing(config, at, fault), file); err == nil {
				must.Equal(t, "commits", at, 6)
				break
			}
			if _, err := Restore(t.Context(), config, file); err != nil {
				must.Fail(t, err, api.CodeInvalid, "already has data") // the last commit was kept
			}
			r := start(t, config)
			count := func(prefix string) int { return len(must.Get(r.dir.Store.List(t.Context(), prefix, "", 1000))) }
			must.Equal(t, "pin", r.pin, source.pin)
			must.Equal(t, "records of the two backups", [2]int{count("wanted/"), count("abandoned/")}, [2]int{300, 0})
			must.Get(r.dir.Ledger.AuditLog(t.Context()))
			r.stop()
		}
	}
}

func TestRestoreThatAnotherHasOvertakenWritesNoMore(t *testing.T) {
	source, file := backedUp(t, "wanted/")
	config, faulty := newConfig(t), new(storetest.Faulty)
	config.TokenFile = source.dir.File(datadir.TokenFile)
	config.WrapStore = func(s store.Store) store.Store { faulty.Store = s; return faulty }
	faulty.BeforeNext(func() {
		faulty.BeforeNext(func() {
			claim := store.Write{Key: "meta/restoring", Value: []byte(`"another"`)}
			must.Get(faulty.Store.Commit(t.Context(), store.Txn{Writes: []store.Write{claim}}))
		})
	})
	_, err := Restore(t.Context(), config, file)
	must.Fail(t, err, "", "another restore")
	must.Equal(t, "commits", faulty.Commits(), 2)
}

func TestBadBackupOrTokenWritesNothing(t *testing.T) {
	source, file := backedUp(t, "wanted/")
	whole, config := lab.ReadFile(t, file), newConfig(t)
	token := lab.ReadFile(t, source.dir.File(datadir.TokenFile))
	for says, input := range map[string][2]string{
		"token is wrong":  {whole, "another token"},
		"is empty":        {whole, ""},
		"cut short":       {whole[:len(whole)/2], token},
		"is not a backup": {lab.ReadFile(t, source.dir.File(datadir.StoreFile)), token},
	} {
		config.TokenFile = lab.WriteFile(t, filepath.Join(t.TempDir(), "token"), input[1])
		_, err := Restore(t.Context(), config, lab.WriteFile(t, file, input[0]))
		must.Fail(t, err, api.CodeInvalid, says)
		if _, err := os.Stat(config.DataDir); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("%s: the data directory was made", says)
		}
	}
	before := lab.ReadFile(t, source.dir.File(datadir.StoreFile))
	_, err := Restore(t.Context(), source.config, lab.WriteFile(t, file, whole))
	must.Fail(t, err, api.CodeInvalid, "already has data")
	must.Equal(t, "the store is unchanged", lab.ReadFile(t, source.dir.File(datadir.StoreFile)) == before, true)
}

func TestAtEachInstantTheOldOrTheNewTokenOpensTheStore(t *testing.T) {
	for _, fault := range storetest.Faults {
		config := newConfig(t)
		next := lab.WriteFile(t, filepath.Join(t.TempDir(), "token"), "the next token of the store")
		pin := must.Get(Init(t.Context(), config))
		withNext := config
		withNext.TokenFile = next
		_, err := RotateToken(t.Context(), withNext, lab.WriteFile(t, next+"2", "a token that is neither"))
		must.Fail(t, err, api.CodeInvalid, "token is wrong")

		_, err = RotateToken(t.Context(), failing(config, 0, fault), next)
		must.Fail(t, err, "", storetest.ErrInjected.Error())
		opening := map[storetest.Fault]Config{storetest.Lost: config, storetest.AppliedButFailed: withNext}[fault]
		must.Equal(t, "pin", must.Get(Init(t.Context(), opening)), pin)
		must.Equal(t, "changed", must.Get(RotateToken(t.Context(), config, next)), fault == storetest.Lost)
		must.Equal(t, "pin with the new token", must.Get(Init(t.Context(), withNext)), pin)
		must.Equal(t, "pin with the data directory's", must.Get(Init(t.Context(), config)), pin)
	}
}
