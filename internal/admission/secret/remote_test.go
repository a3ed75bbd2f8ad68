package secret_test

import (
	"context"
	"maps"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/admission/secret"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/test/must"
)

// memoryRemote is a [secret.Remote] that a test can inspect and break. The tests of package vault use a real Vault.
type memoryRemote struct {
	byOwnerID map[string]api.Secrets
	// err, if set, fails every call.
	err error
	// beforeUpdate, if set, is called once, before the next update.
	beforeUpdate func()
}

func newMemoryRemote() *memoryRemote { return &memoryRemote{byOwnerID: map[string]api.Secrets{}} }

func (r *memoryRemote) Read(_ context.Context, o secret.Owner) (api.Secrets, error) {
	if r.err != nil {
		return nil, r.err
	}
	return maps.Clone(r.byOwnerID[o.ID]), nil
}

func (r *memoryRemote) Update(_ context.Context, o secret.Owner, edit func(api.Secrets) error) error {
	if r.err != nil {
		return r.err
	}
	rostertest.MustBeOutsideTransaction()
	if hook := r.beforeUpdate; hook != nil {
		r.beforeUpdate = nil
		hook()
	}

	secrets := api.Secrets{}
	maps.Copy(secrets, r.byOwnerID[o.ID])
	if err := edit(secrets); err != nil {
		return err
	}
	r.byOwnerID[o.ID] = secrets
	return nil
}

func (f fixture) addRemote() *memoryRemote {
	remote := newMemoryRemote()
	f.Remote = remote
	return remote
}

func TestStoreHasOnlyTheIndexOfRemoteSecrets(t *testing.T) {
	f := newFixture(t)
	remote := f.addRemote()
	must.Do(f.put(worker, "a", "1"))

	must.Equal(t, "value in the remote", string(remote.byOwnerID[worker.ID]["a"]), "1")
	must.Equal(t, "records", f.storeKeys("secret"), "secret-sets/id1")
	index := must.Get(f.store.Get(t.Context(), "secret-sets/id1")).Value
	must.Contain(t, string(index), `"remote":true`, `"held":true`)
}

func TestStoredSecretsMoveToTheRemoteOnFirstUse(t *testing.T) {
	for name, use := range map[string]func(fixture) error{
		"read":     func(f fixture) error { return f.readError(worker) },
		"change":   func(f fixture) error { return f.remove(worker, "absent") },
		"move all": func(f fixture) error { return f.MoveAll(f.t.Context()) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			must.Do(f.put(worker, "a", "stored"))
			must.Do(f.put(worker, "b", "stored"))
			f.addRemote().byOwnerID[worker.ID] = api.Secrets{"b": []byte("remote")}

			must.Do(use(f))
			must.Equal(t, "values in the store", f.storeKeys("secrets/"), "")
			must.Equal(t, "secrets", f.read(worker), "a=stored b=remote")
		})
	}
}

func TestSecretThatIsDeletedDuringTheMoveDoesNotComeBack(t *testing.T) {
	f := newFixture(t)
	must.Do(f.put(worker, "a", "1"))
	must.Do(f.put(worker, "b", "2"))

	f.addRemote().beforeUpdate = func() { must.Do(f.remove(worker, "a")) }
	must.Equal(t, "secrets", f.read(worker), "b=2")
}

func TestSecretsStayInTheStoreWhileTheRemoteFails(t *testing.T) {
	f := newFixture(t)
	must.Do(f.put(worker, "a", "1"))
	remote := f.addRemote()

	remote.err = api.Errorf(api.CodeUnavailable, "the remote is sealed")
	must.Fail(t, f.readError(worker), api.CodeUnavailable, "sealed")
	must.Fail(t, f.MoveAll(t.Context()), api.CodeUnavailable, "sealed")
	must.Equal(t, "values in the store", f.storeKeys("secrets/"), "secrets/id1/a")

	remote.err = nil
	must.Equal(t, "secrets", f.read(worker), "a=1")
}

func TestServerWithoutTheRemoteDoesNotReportAnEmptySet(t *testing.T) {
	f := newFixture(t)
	f.addRemote()
	must.Do(f.put(worker, "a", "1"))

	f.Remote = nil
	must.Fail(t, f.readError(worker), api.CodeUnavailable, "--vault-addr")
	must.Fail(t, f.put(worker, "b", "2"), api.CodeUnavailable, "--vault-addr")
}

func TestWrongRemoteIsAnErrorOnlyForOwnersThatHadSecrets(t *testing.T) {
	f := newFixture(t)
	f.addRemote()
	must.Do(f.put(worker, "a", "1"))
	must.Do(f.put(workers, "a", "1"))
	must.Do(f.remove(workers, "a"))

	f.addRemote()
	must.Fail(t, f.readError(worker), api.CodeUnavailable, "--vault-mount")
	must.Equal(t, "an owner whose secrets were all removed", f.read(workers), "")

	must.Do(f.put(worker, "b", "2"))
	must.Equal(t, "after a new secret is put", f.read(worker), "b=2")
}

func TestOwnerAboveTheLimitCanChangeAndRemoveButNotAdd(t *testing.T) {
	f := newFixture(t)
	f.addRemote().byOwnerID[worker.ID] = numberedSecrets(api.MaxSecrets + 5)

	must.Do(f.put(worker, "key0", "changed"))
	must.Do(f.remove(worker, "key1"))
	must.Fail(t, f.put(worker, "extra", "x"), api.CodeTooLarge)
}

func TestDropListsEveryOwnerThatTheRemoteMayKnow(t *testing.T) {
	f := newFixture(t)
	f.addRemote()
	must.Do(f.put(worker, "a", "1"))

	// This owner has no index, but an administrator may have written its secrets to the remote directly.
	f.update(func(tx *ledger.Tx) { f.Drop(tx, workers) })
	// A server without the remote must also leave a note for the servers that have it.
	f.Remote = nil
	f.update(func(tx *ledger.Tx) { f.Drop(tx, worker) })

	must.Equal(t, "drops", f.storeKeys("vault-drops/"), "vault-drops/id1 vault-drops/id2")
}
