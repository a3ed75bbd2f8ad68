package server

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

const storedWebhookKeys ledger.Table[json.RawMessage] = "webhook-callers/"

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
	allowed := must.Get(r.admin.AllowWebhook(t.Context(), api.WebhookRequest{Key: m.id, Host: host}))
	config := must.Get(transport.ClientConfig(r.pin, m.key))
	client := &http.Client{
		Transport: &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: http2},
		Timeout:   lab.Timeout,
	}
	t.Cleanup(client.CloseIdleConnections)
	return apiServer{key: m.id, url: "https://" + allowed.Address + kube.WebhookPath, client: client}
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

// askUntilRecorded returns once a use of the key is in the store. The webhook then also has the key in memory.
func (r running) askUntilRecorded(t *testing.T, a apiServer) {
	lab.Await(t, "the use to be recorded", func() error {
		if err := a.ask(); err != nil {
			return err
		}
		return errorUnless(must.Get(r.admin.WebhookKey(t.Context(), a.key.Short())).LastUsedFrom == "127.0.0.1")
	})
}

func TestDeletedWebhookKeyIsRefusedOnAnOpenConnection(t *testing.T) {
	config := webhookConfig(t)
	log := logToFile(t, &config)
	r := start(t, config)
	other := r.allowedAPIServer(t, "other", true)
	for _, version := range []int{1, 2} {
		leaked := r.allowedAPIServer(t, "leaked", version == 2)
		r.askUntilRecorded(t, leaked)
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
	r.askUntilRecorded(t, leaked)
	must.Do(r.dir.Ledger.Update(t.Context(), func(tx *ledger.Tx) error {
		storedWebhookKeys.Delete(tx, string(leaked.key))
		return nil
	}))
	lab.Await(t, "a refusal", func() error { return errorUnless(leaked.ask() != nil) })
}

func TestWebhookKeyInUseIsDeletedOnlyByForce(t *testing.T) {
	r, ctx := start(t, webhookConfig(t)), t.Context()
	used, unused := r.allowedAPIServer(t, "cp-1", true), r.allowedAPIServer(t, "cp-2", true)
	r.askUntilRecorded(t, used)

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
	must.Equal(t, "keys", len(must.Get(r.admin.WebhookKeys(ctx))), 0)
}

func TestWebhookKeyWithOnlyADateIsListedAndGetsItsHostLater(t *testing.T) {
	r, ctx := start(t, webhookConfig(t)), t.Context()
	key := r.machine(t).id
	must.Do(r.dir.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		record := json.RawMessage(`{"allowedAt":"2026-01-02T03:04:05Z"}`)
		storedWebhookKeys.Put(tx, string(key), &record)
		return nil
	}))
	must.Equal(t, "name", must.Get(r.admin.WebhookKeys(ctx))[0].Name, key.Short())

	for _, host := range []string{"cp-1", ""} {
		must.Get(r.admin.AllowWebhook(ctx, api.WebhookRequest{Key: key, Host: host}))
		listed := must.Get(r.admin.WebhookKey(ctx, key.Short()))
		must.Equal(t, "host", listed.Host, "cp-1")
		must.Equal(t, "year", listed.AllowedAt.Year(), 2026)
	}
	for _, host := range []string{"a\nb", strings.Repeat("a", 254)} {
		_, err := r.admin.AllowWebhook(ctx, api.WebhookRequest{Key: key, Host: host})
		must.Fail(t, err, api.CodeInvalid, "host's name")
	}
}
