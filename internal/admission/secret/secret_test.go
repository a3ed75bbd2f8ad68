package secret_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/bolt"
	"github.com/muster-k8s/muster/test/must"
)

var (
	worker  = secret.Owner{Kind: secret.Member, Name: "worker", ID: "id1"}
	workers = secret.Owner{Kind: secret.Grant, Name: "workers", ID: "id2"}
)

// storedValues lets a test reach the sealed values. The prefix is part of the stored format.
const storedValues ledger.Table[[]byte] = "secrets/"

// fixture is a keeper on a real store.
type fixture struct {
	*secret.Keeper
	t     *testing.T
	store store.Store
}

func newFixture(t *testing.T) fixture {
	db := must.Get(bolt.Open(filepath.Join(t.TempDir(), "db")))
	l := ledger.Open(db, "test", time.Now)
	t.Cleanup(func() {
		l.Close()
		must.Do(db.Close())
	})
	return fixture{Keeper: &secret.Keeper{Ledger: l, DataKey: seal.NewKey()}, t: t, store: db}
}

func recordNothing(*ledger.Tx) error { return nil }

func (f fixture) edit(o secret.Owner, edit func(api.Secrets)) error {
	return f.Change(f.t.Context(), o, func(secrets api.Secrets) error {
		edit(secrets)
		return nil
	}, recordNothing)
}

func (f fixture) put(o secret.Owner, key, value string) error {
	return f.edit(o, func(secrets api.Secrets) { secrets[key] = []byte(value) })
}

func (f fixture) remove(o secret.Owner, key string) error {
	return f.edit(o, func(secrets api.Secrets) { delete(secrets, key) })
}

// read returns an owner's secrets in the form "a=1 b=2".
func (f fixture) read(o secret.Owner) string {
	secrets := must.Get(f.Read(f.t.Context(), o))
	var pairs []string
	for _, key := range secrets.Keys() {
		pairs = append(pairs, key+"="+string(secrets[key]))
	}
	return strings.Join(pairs, " ")
}

func (f fixture) readError(o secret.Owner) error {
	_, err := f.Read(f.t.Context(), o)
	return err
}

func (f fixture) update(change func(*ledger.Tx)) {
	must.Do(f.Ledger.Update(f.t.Context(), func(tx *ledger.Tx) error {
		change(tx)
		return nil
	}))
}

// storeKeys returns the keys in the store that have the prefix, separated by spaces.
func (f fixture) storeKeys(prefix string) string {
	var keys []string
	for _, entry := range must.Get(f.store.List(f.t.Context(), prefix, "", 100)) {
		keys = append(keys, entry.Key)
	}
	return strings.Join(keys, " ")
}

func numberedSecrets(count int) api.Secrets {
	secrets := api.Secrets{}
	for i := range count {
		secrets[fmt.Sprint("key", i)] = []byte("value")
	}
	return secrets
}

func TestSecretsArePutReplacedAndRemoved(t *testing.T) {
	f := newFixture(t)
	must.Equal(t, "at first", f.read(worker), "")

	must.Do(f.put(worker, "a", "1"))
	must.Do(f.put(worker, "b", "2"))
	must.Do(f.put(worker, "empty", ""))
	must.Do(f.put(worker, "a", "3"))
	must.Do(f.remove(worker, "b"))

	must.Equal(t, "secrets", f.read(worker), "a=3 empty=")
	must.Equal(t, "records", f.storeKeys("secret"), "secret-sets/id1 secrets/id1/a secrets/id1/empty")
}

func TestLaterOwnerOfTheSameNameInheritsNothing(t *testing.T) {
	f := newFixture(t)
	must.Do(f.put(worker, "a", "1"))

	successor := worker
	successor.ID = "id3"
	must.Equal(t, "the successor's secrets", f.read(successor), "")
}

func TestValueIsSealedUnderTheDataKeyAndItsRecordName(t *testing.T) {
	f := newFixture(t)
	must.Do(f.put(worker, "password", "hunter2"))

	var sealed []byte
	f.update(func(tx *ledger.Tx) { sealed = *storedValues.Get(tx, "id1/password") })
	must.Equal(t, "the value is in the clear", bytes.Contains(sealed, []byte("hunter2")), false)
	must.Equal(t, "opened value", string(must.Get(f.DataKey.Open("secrets/id1/password", sealed))), "hunter2")

	f.DataKey = seal.NewKey()
	must.Fail(t, f.readError(worker), "")
}

func TestSealedValueDoesNotOpenInAnotherRecord(t *testing.T) {
	for name, owner := range map[string]secret.Owner{"id1/other": worker, "id2/password": workers} {
		f := newFixture(t)
		must.Do(f.put(worker, "password", "1"))
		must.Do(f.put(worker, "other", "2"))
		must.Do(f.put(workers, "password", "3"))

		f.update(func(tx *ledger.Tx) { storedValues.Put(tx, name, storedValues.Get(tx, "id1/password")) })
		must.Fail(t, f.readError(owner), "")
	}
}

func TestUnchangedValueIsNotWrittenAgain(t *testing.T) {
	f := newFixture(t)
	must.Do(f.put(worker, "a", "1"))
	before := must.Get(f.store.Get(t.Context(), "secrets/id1/a"))

	must.Do(f.put(worker, "b", "2"))
	must.Equal(t, "revision", must.Get(f.store.Get(t.Context(), "secrets/id1/a")).Revision, before.Revision)
}

func TestFailedEditOrRecordChangesNothing(t *testing.T) {
	f := newFixture(t)
	must.Do(f.put(worker, "a", "1"))
	clearAndReturn := func(err error) func(api.Secrets) error {
		return func(secrets api.Secrets) error {
			clear(secrets)
			return err
		}
	}

	err := f.Change(t.Context(), worker, clearAndReturn(errors.New("edit failed")), recordNothing)
	must.Fail(t, err, "", "edit failed")
	err = f.Change(t.Context(), worker, clearAndReturn(nil), func(*ledger.Tx) error {
		return errors.New("record failed")
	})
	must.Fail(t, err, "", "record failed")
	must.Equal(t, "secrets", f.read(worker), "a=1")
}

func TestOwnerCannotGoAboveTheLimit(t *testing.T) {
	for name, remote := range map[string]secret.Remote{"store": nil, "remote": newMemoryRemote()} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.Remote = remote
			must.Do(f.edit(worker, func(secrets api.Secrets) { maps.Copy(secrets, numberedSecrets(api.MaxSecrets)) }))

			must.Fail(t, f.put(worker, "extra", "x"), api.CodeTooLarge, "member/worker", "65 secrets", "limit is 64")
			must.Equal(t, "secrets", len(must.Get(f.Read(t.Context(), worker))), api.MaxSecrets)
			must.Do(f.put(worker, "key0", "changed"))
		})
	}
}

func TestOwnerIsNewUntilItsFirstSecret(t *testing.T) {
	f := newFixture(t)
	isNew := func(o secret.Owner) (result bool) {
		f.update(func(tx *ledger.Tx) { result = f.IsNew(tx, o) })
		return result
	}
	must.Equal(t, "at first", isNew(worker), true)

	f.update(func(tx *ledger.Tx) { f.Create(tx, worker, api.Secrets{"a": []byte("1")}) })
	must.Equal(t, "secrets", f.read(worker), "a=1")
	must.Do(f.remove(worker, "a"))
	must.Equal(t, "after its last secret is removed", isNew(worker), false)

	f.Remote = newMemoryRemote()
	must.Equal(t, "with a remote, which may have secrets of any owner", isNew(workers), false)
}

func TestDropDeletesEveryRecordOfOneOwner(t *testing.T) {
	f := newFixture(t)
	must.Do(f.put(worker, "a", "1"))
	must.Do(f.put(worker, "b", "2"))
	must.Do(f.put(workers, "a", "3"))

	f.update(func(tx *ledger.Tx) { f.Drop(tx, worker) })
	must.Equal(t, "records", f.storeKeys("secret"), "secret-sets/id2 secrets/id2/a")
	must.Equal(t, "drops", f.storeKeys("vault-drops/"), "")
}

func TestFollowReportsExistingOwnersAndLaterChanges(t *testing.T) {
	f := newFixture(t)
	must.Do(f.put(worker, "a", "1"))

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var reported []string
	f.Follow(ctx, func(o secret.Owner) {
		reported = append(reported, o.String())
		if len(reported) == 1 {
			must.Do(f.put(worker, "a", "2"))
		} else {
			cancel()
		}
	})
	must.Equal(t, "reports", strings.Join(reported, " "), "member/worker member/worker")
}
