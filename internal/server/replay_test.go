package server

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/server/replay"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/storetest"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// The release with store format 1 wrote these files. Its backup has the members kept, revoked and forgotten, the
// administrators alice and bob, and an unused ticket. Its log goes on to replace admin.yaml, admit the member later,
// revoke that member and the member revoked, forget the member forgotten, remove alice, and cancel the ticket.
const formatOneFiles = "testdata/format-1-replay"

func replayOf(paths ...string) RestoreOptions {
	return RestoreOptions{Replay: replay.Input{Paths: paths}}
}

func TestLogOfTheEarlierReleaseIsReplayedWhereverTheRestoreIsCut(t *testing.T) {
	windowsText := "\ufeff" + strings.ReplaceAll(lab.ReadFile(t, formatOneFiles+"/audit-log.json"), "\n", "\r\n")
	options := replayOf(lab.WriteFile(t, filepath.Join(t.TempDir(), "log.json"), windowsText))

	// Each run is cut later than the one before it, and finds what that one has left.
	config := newConfig(t)
	config.TokenFile = formatOneFiles + "/token"
	var restored Restored
	for at := 0; ; at += 3 {
		var err error
		restored, err = RestoreWith(t.Context(), failing(config, at, storetest.Lost), formatOneFiles+"/backup", options)
		if err == nil {
			break
		}
		must.Contain(t, err.Error(), storetest.ErrInjected.Error())
		if at > 0 {
			_, err = Open(t.Context(), config)
			must.Fail(t, err, api.CodeInvalid, "has not finished")
		}
	}

	must.Contain(t, fmt.Sprint(restored.Replay.Warnings), "has no hashes")
	must.Equal(t, "settings", restored.Settings, nil)
	must.Equal(t, "administrators", len(restored.Administrators), 1)
	must.Equal(t, "administrator", restored.Administrators[0].Name, "bob")

	r := start(t, config)
	var states []string
	for _, m := range must.Get(r.admin.Members(t.Context())) {
		states = append(states, fmt.Sprint(m.Name, " ", m.State, " ", m.Key.Valid()))
	}
	must.Equal(t, "members", fmt.Sprint(states), "[kept active true later revoked true revoked revoked true]")
	isUnused := func(ticket api.TicketRecord) bool { return ticket.Used == 0 }
	must.Equal(t, "a ticket is unused", slices.ContainsFunc(must.Get(r.admin.Tickets(t.Context())), isUnused), false)
	must.Get(r.admin.VerifyAudit(t.Context(), nil))
}

func TestReplayThatAnotherRestoreHasOvertakenWritesNoMore(t *testing.T) {
	config, faulty := newConfig(t), new(storetest.Faulty)
	config.TokenFile = formatOneFiles + "/token"
	config.WrapStore = func(s store.Store) store.Store { faulty.Store = s; return faulty }

	// The first commit is the claim, the second has the backup's records, and the third is the replay's first.
	faulty.BeforeNext(func() {
		faulty.BeforeNext(func() {
			faulty.BeforeNext(func() {
				claim := store.Write{Key: "meta/restoring", Value: []byte(`"another"`)}
				must.Get(faulty.Store.Commit(t.Context(), store.Txn{Writes: []store.Write{claim}}))
			})
		})
	})
	_, err := RestoreWith(t.Context(), config, formatOneFiles+"/backup", replayOf(formatOneFiles+"/audit-log.json"))
	must.Fail(t, err, "", "another restore")
	must.Equal(t, "commits", faulty.Commits(), 3)
}

func TestReplayKeepsWebhookKeysDeleted(t *testing.T) {
	config := newConfig(t)
	config.AuditDir, config.WebhookListen = t.TempDir(), "127.0.0.1:0"
	lost := start(t, config)
	newKey := func() api.WebhookRequest {
		request := api.WebhookRequest{Key: must.Get(pki.KeyID(must.Get(pki.NewKey()).Public()))}
		must.Get(lost.admin.AllowWebhook(t.Context(), request))
		return request
	}
	earlier := newKey()
	file := lost.saveBackup(t)
	keys := []api.WebhookRequest{earlier, newKey()}
	for _, key := range keys {
		path := api.PathWebhookKeys + "/" + key.Key.Short()
		must.Equal(t, "refusal", lost.send(t, lost.adminKey(), "DELETE", path, nil).Code, "")
	}
	lost.stop()

	next := lost.successorConfig(t)
	next.WebhookListen = config.WebhookListen
	must.Get(RestoreWith(t.Context(), next, file, replayOf(config.AuditDir)))
	r := start(t, next)
	for _, key := range keys {
		_, err := r.admin.AllowWebhook(t.Context(), key)
		must.Fail(t, err, api.CodeRevoked)
	}
}

// A command other than revoke has no second way to wait for the copy.
func TestRemovalIsInTheAuditCopyWhenItIsAcknowledged(t *testing.T) {
	config := newConfig(t)
	config.AuditDir = t.TempDir()
	r := start(t, config)
	for i := range 3 {
		key := must.Get(pki.KeyID(must.Get(pki.NewKey()).Public()))
		name := fmt.Sprint("person-", i)
		must.Get(r.admins.Add(t.Context(), "admin/admin", api.Administrator{Name: name, Role: api.AdminFull, Key: key}))
		must.Equal(t, "refusal", r.send(t, r.adminKey(), "DELETE", api.PathAdmins+"/"+name, nil).Code, "")

		files := must.Get(filepath.Glob(filepath.Join(config.AuditDir, "*.jsonl")))
		must.Equal(t, "files", len(files), 1)
		must.Contain(t, lab.ReadFile(t, files[0]), `"remove-admin","object":"admin/`+name)
	}
}
