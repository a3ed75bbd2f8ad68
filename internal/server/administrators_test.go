package server

import (
	"bytes"
	"encoding/json"
	"net/http"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/server/adminkeys"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/test/must"
)

func TestAdministratorNeedsANameAndAKeyOfTheirOwn(t *testing.T) {
	r := start(t, newConfig(t))
	person := api.Administrator{Name: "p", Role: api.AdminViewer, Key: newKeyID()}
	must.Get(r.admin.AddAdministrator(t.Context(), person))
	_, err := r.admin.AddAdministrator(t.Context(), person)
	must.Fail(t, err, api.CodeNameTaken)
	must.Fail(t, r.admin.RemoveAdministrator(t.Context(), "admin"), api.CodeBlocked)

	member := must.Get(pki.NewKey())
	r.joinWith(t, member, r.token(t))
	person = api.Administrator{Name: "a", Role: api.AdminViewer, Key: must.Get(pki.KeyID(member.Public()))}
	_, err = r.admin.AddAdministrator(t.Context(), person)
	must.Fail(t, err, api.CodeForbidden, "a member's")
}

func TestServerDoesNotBringBackItsRemovedKey(t *testing.T) {
	config := newConfig(t)
	r := start(t, config)
	old := r.adminKey()
	other := adminkeys.Registry{ServerID: "other", Ledger: r.dir.Ledger}
	must.Do(other.Remove(t.Context(), "test", must.Get(pki.KeyID(old.Public())).Short()))
	r.stop()

	r = start(t, config)
	must.Get(r.admin.Status(t.Context()))
	must.Equal(t, "the removed key", r.send(t, old, http.MethodGet, api.PathStatus, nil).Code, api.CodeForbidden)
}

func TestVerifyFindsEachWayOfTamperingWithTheAuditLog(t *testing.T) {
	linksOf := func(e store.Entry) (links []audit.Link) {
		must.Do(json.Unmarshal(e.Value, &links))
		return links
	}
	headAt := func(r running, link audit.Link) store.Write {
		return store.Write{Key: "audit-heads/" + r.dir.ID, Value: must.Get(json.Marshal(link.Head))}
	}
	for name, c := range map[string]struct {
		needsHead bool
		says      string
		tamper    func(r running, records []store.Entry) []store.Write
	}{
		"changed": {false, "entry 1 was changed", func(_ running, all []store.Entry) []store.Write {
			changed := bytes.Replace(all[0].Value, []byte("initialize"), []byte("revoke"), 1)
			return []store.Write{{Key: all[0].Key, Value: changed}}
		}},
		"removed": {false, "entry 2 was changed, removed", func(_ running, all []store.Entry) []store.Write {
			return []store.Write{{Key: all[1].Key}}
		}},
		"reordered": {false, "or moved", func(_ running, all []store.Entry) []store.Write {
			return []store.Write{{Key: all[1].Key, Value: all[2].Value}, {Key: all[2].Key, Value: all[1].Value}}
		}},
		"last removed": {false, "do not lead to its head", func(_ running, all []store.Entry) []store.Write {
			return []store.Write{{Key: all[len(all)-1].Key}}
		}},
		"cut": {true, "was cut", func(r running, all []store.Entry) []store.Write {
			return []store.Write{{Key: all[len(all)-1].Key}, headAt(r, linksOf(all[len(all)-2])[0])}
		}},
		"rewritten": {true, "was rewritten", func(r running, all []store.Entry) []store.Write {
			forged := linksOf(all[len(all)-2])[0].Append([]byte(`{}`))
			record := must.Get(json.Marshal([]audit.Link{forged}))
			return []store.Write{{Key: all[len(all)-1].Key, Value: record}, headAt(r, forged)}
		}},
		"hidden": {true, "is gone", func(r running, _ []store.Entry) []store.Write {
			return []store.Write{{Key: "audit-heads/" + r.dir.ID}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, newConfig(t))
			r.token(t)
			saved := []api.AuditHead{must.Get(r.admin.AuditChains(t.Context()))[0].AuditHead}
			must.Get(r.admin.VerifyAudit(t.Context(), saved))

			records := must.Get(r.dir.Store.List(t.Context(), "audit/", "", 100))
			must.Get(r.dir.Store.Commit(t.Context(), store.Txn{Writes: c.tamper(r, records)}))

			_, err := r.admin.VerifyAudit(t.Context(), nil)
			must.Equal(t, "it passes without a saved head", err == nil, c.needsHead)
			_, err = r.admin.VerifyAudit(t.Context(), saved)
			must.Fail(t, err, "", c.says)
		})
	}
}
