package webhook

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store/bolt"
	"github.com/muster-k8s/muster/test/must"
)

// The tests in package server cover the keys together with the listener and the admin API.

func newKeys(t *testing.T) *Keys {
	db := must.Get(bolt.Open(filepath.Join(t.TempDir(), "store")))
	l := ledger.Open(db, "test", time.Now)
	t.Cleanup(func() {
		l.Close()
		must.Do(db.Close())
	})
	return NewKeys(l)
}

func addKey(t *testing.T, keys *Keys) api.KeyID {
	key := must.Get(pki.KeyID(must.Get(pki.NewKey()).Public()))
	must.Do(keys.add(t.Context(), "test", api.WebhookRequest{Key: key}))
	return key
}

func TestWebhookKeysComeInPages(t *testing.T) {
	keys := newKeys(t)
	for range 3 {
		addKey(t, keys)
	}

	first := must.Get(keys.List(t.Context(), records.Page{Limit: 2}))
	second := must.Get(keys.List(t.Context(), records.Page{After: first.Next, Limit: 2}))
	must.Equal(t, "items", [2]int{len(first.Items), len(second.Items)}, [2]int{2, 1})
	must.Equal(t, "after the last page", second.Next, "")
}

func TestUseThatIsRecordedLateDoesNotBringBackADeletedKey(t *testing.T) {
	keys := newKeys(t)
	key := addKey(t, keys)
	must.Do(keys.Delete(t.Context(), "test", api.WebhookKeyDeletion{Name: key.Short()}))

	must.Do(keys.recordUse(t.Context(), keyUse{key: key}))
	must.Equal(t, "keys", len(must.Get(keys.List(t.Context(), records.Page{Limit: 1})).Items), 0)
}
