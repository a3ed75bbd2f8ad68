package server

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func webhookConfig(t *testing.T) Config {
	config := newConfig(t)
	config.WebhookListen = "127.0.0.1:0"
	return config
}

// apiServer asks the webhook, and keeps its connection open.
type apiServer struct {
	key    api.KeyID
	url    string
	client *http.Client
}

func (r running) allowedAPIServer(t *testing.T, host string, http2 bool) apiServer {
	m := r.machine(t)
	webhook := must.Get(r.admin.AllowWebhook(t.Context(), api.WebhookRequest{Key: m.id, Host: host}))
	config := must.Get(transport.ClientConfig(r.pin, m.key))
	client := &http.Client{
		Transport: &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: http2},
		Timeout:   lab.Patience,
	}
	t.Cleanup(client.CloseIdleConnections)
	lab.Await(t, "the server to know the key", func() error {
		_, known := r.webhook.callers.Load(m.id)
		return errorUnless(known)
	})
	return apiServer{key: m.id, url: "https://" + webhook.Address + kube.WebhookPath, client: client}
}

// ask returns an error unless the webhook gives a verdict.
func (a apiServer) ask() error {
	response, err := a.client.Post(a.url, "application/json", strings.NewReader(`{"spec": {"user": "system:node:a"}}`))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	must.Get(io.Copy(io.Discard, response.Body))
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("status %d over HTTP/%d", response.StatusCode, response.ProtoMajor)
	}
	return nil
}

func TestDeletedWebhookKeyIsRefusedOnAnOpenConnection(t *testing.T) {
	config := webhookConfig(t)
	log := logToFile(t, &config)
	r := start(t, config)
	other := r.allowedAPIServer(t, "other", true)
	for _, version := range []int{1, 2} {
		leaked := r.allowedAPIServer(t, "leaked", version == 2)
		lab.Await(t, "a verdict", leaked.ask)
		must.Do(r.admin.DeleteWebhookKey(t.Context(), api.WebhookKeyDeletion{Name: leaked.key.Short(), Force: true}))
		must.Fail(t, leaked.ask(), "", fmt.Sprint("status 403 over HTTP/", version))
		leaked.client.CloseIdleConnections()
		must.Equal(t, "a new connection is refused", leaked.ask() != nil, true)
	}
	must.Do(other.ask())
	must.Contain(t, lab.ReadFile(t, log), "a deleted webhook key is still in use")
}

func TestWebhookKeyThatAnotherServerDeletesIsRefused(t *testing.T) {
	r := start(t, webhookConfig(t))
	leaked := r.allowedAPIServer(t, "leaked", true)
	lab.Await(t, "a verdict", leaked.ask)
	must.Do(r.ledger.Update(t.Context(), func(tx *ledger.Tx) error {
		callers.Delete(tx, string(leaked.key))
		return nil
	}))
	lab.Await(t, "a refusal", func() error { return errorUnless(leaked.ask() != nil) })
}

func TestWebhookKeyInUseIsDeletedOnlyByForce(t *testing.T) {
	r, ctx := start(t, webhookConfig(t)), t.Context()
	used, unused := r.allowedAPIServer(t, "cp-1", true), r.allowedAPIServer(t, "cp-2", true)
	lab.Await(t, "a verdict", used.ask)
	lab.Await(t, "the use to be recorded", func() error {
		return errorUnless(must.Get(r.admin.WebhookKey(ctx, used.key.Short())).LastUsedFrom == "127.0.0.1")
	})

	deletion := api.WebhookKeyDeletion{Name: used.key.Short()}
	must.Fail(t, r.admin.DeleteWebhookKey(ctx, deletion), api.CodeInUse, "stops enforcing revocation")
	must.Do(used.ask())
	must.Do(r.admin.DeleteWebhookKey(ctx, api.WebhookKeyDeletion{Name: string(unused.key)}))
	deletion.Force = true
	must.Do(r.admin.DeleteWebhookKey(ctx, deletion))
	must.Fail(t, r.admin.DeleteWebhookKey(ctx, deletion), api.CodeNotFound)
}

func TestDeletedWebhookKeyCannotBeAllowedAgain(t *testing.T) {
	r, ctx := start(t, webhookConfig(t)), t.Context()
	leaked := r.allowedAPIServer(t, "cp-1", true)
	must.Do(r.admin.DeleteWebhookKey(ctx, api.WebhookKeyDeletion{Name: leaked.key.Short()}))
	_, err := r.admin.AllowWebhook(ctx, api.WebhookRequest{Key: leaked.key})
	must.Fail(t, err, api.CodeRevoked, "was deleted")

	// A use that is recorded late does not bring it back either.
	must.Do(r.recordKeyUse(ctx, keyUse{key: leaked.key}))
	must.Equal(t, "keys", len(must.Get(r.admin.WebhookKeys(ctx))), 0)
}

func TestWebhookKeyWithOnlyADateIsListedAndGetsItsHostLater(t *testing.T) {
	r, ctx := start(t, webhookConfig(t)), t.Context()
	key := r.machine(t).id
	must.Do(r.ledger.Update(ctx, func(tx *ledger.Tx) error {
		record := json.RawMessage(`{"allowedAt":"2026-01-02T03:04:05Z"}`)
		ledger.Table[json.RawMessage]("webhook-callers/").Put(tx, string(key), &record)
		return nil
	}))
	must.Equal(t, "name", must.Get(r.admin.WebhookKeys(ctx))[0].Name, key.Short())

	for _, host := range []string{"cp-1", ""} {
		must.Get(r.admin.AllowWebhook(ctx, api.WebhookRequest{Key: key, Host: host}))
		listed := must.Get(r.admin.WebhookKey(ctx, key.Short()))
		must.Equal(t, "host", listed.Host, "cp-1")
		must.Equal(t, "year", listed.AllowedAt.Year(), 2026)
	}
	for _, host := range []string{"a\nb", strings.Repeat("a", maxHostBytes+1)} {
		_, err := r.admin.AllowWebhook(ctx, api.WebhookRequest{Key: key, Host: host})
		must.Fail(t, err, api.CodeInvalid, "host's name")
	}
}

func TestWebhookKeysComeInPages(t *testing.T) {
	r := start(t, webhookConfig(t))
	for range 3 {
		r.allowedAPIServer(t, "", true)
	}
	page := func(ctx context.Context, after string) api.List[api.WebhookKey] {
		return must.Get(r.webhookKeys(ctx, roster.Page{After: after, Limit: 2}))
	}
	first := page(t.Context(), "")
	second := page(t.Context(), first.Next)
	must.Equal(t, "items", [2]int{len(first.Items), len(second.Items)}, [2]int{2, 1})
	must.Equal(t, "after the last page", second.Next, "")
}
