package server

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rand"
	"encoding/base64"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/datadir"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

var base64Run = regexp.MustCompile(`[A-Za-z0-9+/]{16,}`)

// reveals looks through any number of layers of base64, and of PEM in JSON.
func reveals(data, secret []byte) bool {
	if bytes.Contains(data, secret) {
		return true
	}
	unwrapped := strings.NewReplacer(`\n`, "", "\n", "").Replace(string(data))
	for _, run := range base64Run.FindAllString(unwrapped, -1) {
		if decoded, err := base64.RawStdEncoding.DecodeString(run); err == nil && reveals(decoded, secret) {
			return true
		}
	}
	return false
}

func TestStolenStoreOrBackupRevealsNoKeyTokenOrSecret(t *testing.T) {
	r, value := start(t, newConfig(t)), []byte(rand.Text())
	token := r.grant(t, "g")
	m := r.joined(t, "g", token)
	must.Get(r.admin.PutSecret(t.Context(), api.SecretRequest{Member: m.name, Key: "k", Value: value}))
	must.Get(m.sync(m.next(m.order(api.ProfileKubelet, func(*order) {}))))

	secrets := map[string][]byte{
		"a member's secret": value, "a ticket's secret": []byte(strings.Split(token, ".")[1]),
		"the server token":       []byte(strings.TrimSpace(lab.ReadFile(t, r.dir.File(datadir.TokenFile)))),
		"an administrator's key": must.Get(r.adminKey().(*ecdsa.PrivateKey).Bytes()),
	}
	must.Do(r.dir.Ledger.View(t.Context(), func(tx *ledger.Tx) error {
		for _, name := range []string{api.KeysetRoot, api.KeysetKubernetes} {
			key := must.Get(r.dir.Keysets.Get(tx, name)).Signing().Key.(*ecdsa.PrivateKey)
			secrets["the key of keyset "+name] = must.Get(key.Bytes())
		}
		return nil
	}))
	var stored []byte
	must.Do(r.dir.Store.Snapshot(t.Context(), func(e store.Entry) error {
		stored = append(append(stored, e.Key+" "...), e.Value...)
		return nil
	}))
	download := must.Get(r.admin.Backup(t.Context()))
	defer download.Close()
	backup := must.Get(io.ReadAll(download))

	publicKey := r.roots.Signing().Keypair.Cert().RawSubjectPublicKeyInfo
	must.Equal(t, "the search finds a public key in the store", reveals(stored, publicKey), true)
	must.Equal(t, "the backup reveals a member's name", reveals(backup, []byte(m.name)), false)
	for what, secret := range secrets {
		if reveals(stored, secret) || reveals(backup, secret) {
			t.Errorf("%s is in the store or the backup", what)
		}
	}
}
