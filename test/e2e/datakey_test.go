package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/server/datadir"
	"github.com/muster-k8s/muster/internal/server/replicas"
	"github.com/muster-k8s/muster/internal/storage/datakey"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/bolt"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func putRaw(t testing.TB, s store.Store, key string, value []byte) {
	must.Get(s.Commit(t.Context(), store.Txn{Writes: []store.Write{{Key: key, Value: value}}}))
}

func getRaw(t testing.TB, s store.Store, key string) []byte {
	return must.Get(s.Get(t.Context(), key)).Value
}

// plainHeader returns the header with which a new store has format 1.
func plainHeader(token string) []byte {
	return fmt.Appendf(nil, `{"format":1,"dataKey":%s}`, must.Get(json.Marshal(seal.NewKey().Wrap(token))))
}

// makePlainStore creates an empty embedded store of format 1.
func makePlainStore(t testing.TB, dataDir, token string) {
	must.Do(os.MkdirAll(dataDir, 0o700))
	db := must.Get(bolt.Open(filepath.Join(dataDir, datadir.StoreFile)))
	putRaw(t, db, datakey.HeaderKey, plainHeader(token))
	must.Do(db.Close())
}

// forgeAdministrator writes an administrator's record as the store's writer can, and returns a command with its key.
func forgeAdministrator(t *testing.T, m *lab.Muster, raw store.Store, value []byte) (record string, use lab.Command) {
	key := must.Get(pki.NewKey())
	record = "admins/" + string(must.Get(pki.KeyID(key.Public())))
	putRaw(t, raw, record, value)

	credentials := must.Get(client.ReadCredentials(filepath.Join(m.DataDir, "admin.yaml")))
	credentials.Key = must.Get(pki.EncodeKey(key))
	return record, m.Admin("get", "members", "--admin", tempFile(t, string(must.Get(json.Marshal(credentials)))))
}

func TestWriteAccessToEtcdDoesNotMakeAnAdministrator(t *testing.T) {
	t.Parallel()
	lab.Need(t, "etcd")
	url, metrics := lab.StartEtcd(t), "127.0.0.1:"+lab.FreePort(t)
	m, raw := lab.StartMusters(t, 1, url, "--metrics-listen", metrics)[0], openEtcd(t, url)
	m.Apply(t, "g", lab.Token)
	node := join(t, m, "g", "a")

	genuine := must.Get(raw.List(t.Context(), "admins/", "", 1))[0]
	forged, useForged := forgeAdministrator(t, m, raw, []byte(`{"name":"intruder"}`))
	moved, useMoved := forgeAdministrator(t, m, raw, genuine.Value)
	fails(t, useForged, 3, "not authentic")
	fails(t, useMoved, 3, "not authentic")

	m.Admin("revoke", "a").Run(t)
	revoked := getRaw(t, raw, "members/a")
	putRaw(t, raw, "members/a", bytes.ReplaceAll(revoked, []byte(`"revoked"`), []byte(`"active"`)))
	fails(t, lab.Agent(node, "--once", "--timeout", "1s"), 4)

	m.AwaitLog(t, "record="+forged)
	must.Contain(t, m.Admin("doctor").Try().Stdout, "no muster server wrote them", "members/a")
	must.Contain(t, m.Admin("status").Run(t), "no muster server wrote them")
	must.Contain(t, lab.Cmd("curl", "-s", "http://"+metrics+"/metrics").Run(t), "muster_store_refused_records 3")
	must.Equal(t, "the intruder is listed", strings.Contains(m.Admin("admin", "list").Run(t), "intruder"), false)
	fails(t, m.Admin("backup", "--out", filepath.Join(t.TempDir(), "backup")), 1, "not authentic")
	join(t, m, "g", "b")

	putRaw(t, raw, forged, nil)
	putRaw(t, raw, moved, nil)
	putRaw(t, raw, "members/a", revoked)
	must.Contain(t, m.Admin("doctor").Run(t), "records are authentic")
}

func TestStoreUpgradeWaitsForOlderServersAndCannotBeUndone(t *testing.T) {
	lab.FullOnly(t)
	t.Parallel()
	lab.Need(t, "etcd")
	url := lab.StartEtcd(t)
	raw, header := openEtcd(t, url), plainHeader(recordToken)
	putRaw(t, raw, datakey.HeaderKey, header)
	flags := []string{"--datastore", url, "--token-file", tempFile(t, recordToken)}
	first, second := lab.StartMuster(t, flags...), lab.StartMuster(t, flags...)
	first.Apply(t, "g", lab.Token, "secrets: {generate: [key]}")
	node := join(t, first, "g", "a")

	must.Equal(t, "a record is plain JSON", json.Valid(getRaw(t, raw, "members/a")), true)
	must.Contain(t, first.Admin("doctor").Run(t), "muster store upgrade")
	fails(t, first.Admin("rotate", "data-key"), 3, "muster store upgrade")

	// The heartbeats of a server that knows only format 1 lack the field storeFormat.
	heartbeat := func() {
		const record = `{"id":"older","addresses":["127.0.0.1:1"],"version":"v0.1.0","seenAt":%q}`
		putRaw(t, raw, replicas.Prefix+"servers/older", fmt.Appendf(nil, record, time.Now().Format(time.RFC3339Nano)))
	}
	heartbeat()
	refused := first.Admin("store", "upgrade").Start(t)
	lab.Await(t, "the refusal", func() error {
		heartbeat()
		if !refused.Ended() {
			return fmt.Errorf("the command still runs: %s", refused.Log())
		}
		return nil
	})
	must.Equal(t, "the exit status", refused.Wait(t), 3)
	must.Contain(t, refused.Log(), "server older runs muster v0.1.0")
	must.Equal(t, "the header", string(getRaw(t, raw, datakey.HeaderKey)), string(header))

	for range 2 {
		must.Contain(t, first.Admin("store", "upgrade").Run(t), "format 2")
	}
	_, intruder := forgeAdministrator(t, second, raw, []byte(`{"name":"intruder"}`))
	fails(t, intruder, 3, "not authentic")
	lab.Agent(node, "--once").Run(t)
	join(t, second, "g", "b")
	second.Admin("audit", "verify").Run(t)

	awaitFile(t, filepath.Join(second.DataDir, "store-authenticated"))
	second.Stop(t, syscall.SIGTERM)
	putRaw(t, raw, datakey.HeaderKey, header)
	fails(t, second.Command(), 2, "has gone back", "someone else can write to the store")
}

func awaitFile(t lab.T, path string) {
	lab.Await(t, path, func() error {
		_, err := os.Stat(path)
		return err
	})
}

func TestDataKeyAndTokenRotateOnlyWhenEveryServerHasTheNewToken(t *testing.T) {
	t.Parallel()
	lab.Need(t, "etcd")
	const newToken = "the new token of this store"
	url := lab.StartEtcd(t)
	tokens := []string{tempFile(t, recordToken), tempFile(t, recordToken)}
	first := lab.StartMuster(t, "--datastore", url, "--token-file", tokens[0])
	second := lab.StartMuster(t, "--datastore", url, "--token-file", tokens[1])
	first.Apply(t, "g", lab.Token, "secrets: {generate: [key]}")
	secret := lab.ReadFile(t, filepath.Join(join(t, first, "g", "a"), "secrets", "key"))
	before, after := filepath.Join(t.TempDir(), "before"), filepath.Join(t.TempDir(), "after")
	first.Admin("backup", "--out", before).Run(t)
	oldKey := first.Status(t).Store.DataKey

	lab.WriteFile(t, tokens[0], "\ufeff"+newToken+" \r\n")
	must.Contain(t, first.Admin("doctor").Try().Stdout, "does not open the store")
	fails(t, first.Admin("rotate", "data-key"), 3, "does not open the store", "--new-token")
	fails(t, first.Admin("rotate", "data-key", "--new-token"), 3, second.Status(t).ID, "holds another token")
	must.Equal(t, "the data key", first.Status(t).Store.DataKey, oldKey)
	first.Restart(t)

	lab.WriteFile(t, tokens[1], newToken)
	must.Contain(t, first.Admin("rotate", "data-key", "--new-token").Try().Stderr, "The new token opens the store")
	must.Equal(t, "the data key has changed", second.Status(t).Store.DataKey != oldKey, true)
	join(t, second, "g", "b")
	second.Restart(t)
	second.Admin("backup", "--out", after).Run(t)

	restore := func(m *lab.Muster, from, token string) lab.Command {
		m.Flags = []string{"--token-file", tempFile(t, token)}
		return lab.Cmd("muster", "restore", "--from", from, "--data-dir", m.DataDir).With(m.Flags...)
	}
	fails(t, restore(lab.NewMuster(t), after, recordToken), 2, "token is wrong")
	for from, token := range map[string]string{before: recordToken, after: newToken} {
		restored := lab.NewMuster(t)
		restore(restored, from, token).Run(t)
		restored.Restart(t)
		must.Equal(t, "the secret", secretOf(t, restored, "a", "key"), secret)
	}
}

func secretOf(t *testing.T, m *lab.Muster, member, key string) string {
	admin := must.Get(client.Open(filepath.Join(m.DataDir, "admin.yaml")))
	defer admin.Close()
	return string(must.Get(admin.Secret(t.Context(), api.SecretRequest{Member: member, Key: key})).Value)
}

// The kills fall within the time that one undisturbed change takes.
func TestKillsDuringAStoreUpgradeAndDataKeyRotationsLoseNothing(t *testing.T) {
	lab.FullOnly(t)
	t.Parallel()
	const members = 150
	random := rand.New(rand.NewPCG(*killsSeed, 1)) //nolint:gosec // A run must be repeatable from its seed.
	m := lab.NewMuster(t, "--token-file", tempFile(t, recordToken))
	makePlainStore(t, m.DataDir, recordToken)
	m.Restart(t)
	m.Apply(t, "g", lab.Token, "secrets: {generate: [key]}")
	ticket, root := must.Get(api.ParseTicket(m.Admin("ticket", "g", "--uses", fmt.Sprint(members)).Run(t))), t.TempDir()
	for i := range members {
		must.Do(joinInProcess(t, ticket, filepath.Join(root, fmt.Sprint("n", i)), fmt.Sprint("n", i)))
	}

	// The offline command is killed later each time, until it finishes.
	m.Stop(t, syscall.SIGTERM)
	for delay := time.Millisecond; ; delay += delay / 4 {
		upgrade := lab.Cmd("muster", "store", "upgrade", "--data-dir", m.DataDir).With(m.Flags...).Start(t)
		time.Sleep(delay)
		upgrade.Kill()
		if status := upgrade.Wait(t); status != diedOfSignal {
			must.Equal(t, "the exit status of "+upgrade.Log(), status, 0)
			break
		}
	}
	m.Restart(t)

	began := time.Now()
	m.Admin("rotate", "data-key").Run(t)
	pace := time.Since(began)
	for range max(*killsWanted/4, 1) {
		rotation := m.Admin("rotate", "data-key").Start(t)
		time.Sleep(time.Duration(random.Float64() * float64(pace)))
		m.Stop(t, syscall.SIGKILL)
		rotation.Kill()
		m.Restart(t)
	}
	m.Admin("rotate", "data-key").Run(t)

	for i := range members {
		name := fmt.Sprint("n", i)
		onDisk := lab.ReadFile(t, filepath.Join(root, name, "secrets", "key"))
		must.Equal(t, "the secret of "+name, secretOf(t, m, name, "key"), onDisk)
	}
	m.Admin("audit", "verify").Run(t)
	must.Contain(t, m.Admin("doctor").Run(t), "records are authentic")
}

// checkRewritten checks, after a restart, that a step of the fault matrix has left every record usable.
func (tr *trial) checkRewritten() {
	tr.server.Stop(tr, syscall.SIGKILL)
	tr.startServer()
	must.Contain(tr, tr.server.Admin("doctor").Run(tr), "records are authentic")
	secret := must.Get(tr.admin.Secret(tr.Context(), api.SecretRequest{Grant: "g", Key: "old"}))
	must.Equal(tr, "the secret", string(secret.Value), "1")
}

func rotatingDataKey(tr *trial) (act, check func()) {
	tr.joined()
	oldKey := tr.server.Status(tr).Store.DataKey
	return func() { tr.do(tr.server.Admin("rotate", "data-key")) }, func() {
		tr.checkRewritten()
		must.Equal(tr, "the data key has changed", tr.server.Status(tr).Store.DataKey != oldKey, true)
	}
}

func upgradingStore(tr *trial) (act, check func()) {
	tr.newServer()
	if tr.onEtcd {
		putRaw(tr, openEtcd(tr, tr.etcd), datakey.HeaderKey, plainHeader(recordToken))
	} else {
		makePlainStore(tr, tr.server.DataDir, recordToken)
	}
	tr.serveGrant()
	tr.putSecret("old", "1")
	tr.do(tr.agent())

	return func() {
		tr.do(tr.server.Admin("store", "upgrade"))
		lab.Await(tr, "the server to record the upgrade", func() error {
			tr.revive()
			_, err := os.Stat(tr.path(serverDir, "store-authenticated"))
			return err
		})
	}, tr.checkRewritten
}

func TestMemberWhoseRecordIsRefusedStillBlocksStepsThatCannotBeUndone(t *testing.T) {
	t.Parallel()
	lab.Need(t, "etcd")
	url := lab.StartEtcd(t)
	m, raw := lab.StartMusters(t, 1, url)[0], openEtcd(t, url)
	m.Apply(t, "g", lab.Token)
	join(t, m, "g", "a")
	keysets := []string{api.KeysetKubernetes, api.KeysetRoot}
	for _, keyset := range keysets {
		m.Admin("ca", "rotate", "stage", keyset).Run(t)
	}

	putRaw(t, raw, "members/a", []byte("{}"))
	fails(t, m.Admin("delete", "grant", "g"), 1, "not authentic", "members/a")
	for _, keyset := range keysets {
		fails(t, m.Admin("ca", "rotate", "promote", keyset), 1, "not authentic", "members/a")
		m.Admin("ca", "rotate", "promote", keyset, "--force", "--dry-run").Run(t)
	}

	putRaw(t, raw, "audit-heads/other", []byte("{}"))
	fails(t, m.Admin("audit", "verify"), 1, "not authentic", "audit-heads/other")
}
