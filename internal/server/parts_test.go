package server

import (
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

// test/e2e covers the parts that need Kubernetes, Vault or etcd.

// doctorChecks returns the names of the checks that the server runs, in order.
func (r running) doctorChecks(t *testing.T) string {
	var checked []string
	for _, check := range must.Get(r.admin.Doctor(t.Context())) {
		checked = append(checked, check.Name)
	}
	return strings.Join(checked, ", ")
}

func TestConfiguredPartsAppearInStatusDoctorAndMetrics(t *testing.T) {
	config := webhookConfig(t)
	config.MetricsListen = "127.0.0.1:0"
	config.EgressSocket = filepath.Join(t.TempDir(), "s")
	r := start(t, config)

	status := must.Get(r.admin.Status(t.Context()))
	must.Equal(t, "webhook", status.Webhook, r.listeners.webhook.Addr().String())
	must.Equal(t, "egress socket", status.EgressSocket, config.EgressSocket)
	must.Equal(t, "checks", r.doctorChecks(t),
		"store, expiry, expiry, renewals, rollout, health, records, data key, egress socket, API server")

	response := must.Get(http.Get("http://" + r.listeners.metrics.Addr().String() + "/metrics"))
	defer response.Body.Close()
	must.Contain(t, string(must.Get(io.ReadAll(response.Body))),
		"muster_store_up 1", "muster_links 0", "muster_webhook_last_asked_timestamp_seconds 0", "muster_requests_total")
}

func TestMissingPartsExplainWhatTheServerCannotDo(t *testing.T) {
	r, ctx := start(t, newConfig(t)), t.Context()
	m := r.joined(t, "g", r.grant(t, "g"))

	_, err := r.admin.AllowWebhook(ctx, api.WebhookRequest{Key: newKeyID()})
	must.Fail(t, err, api.CodeInvalid, "has no webhook")
	removal := api.RemovalRequest{Name: m.name, DeleteNode: true}
	_, err = r.admin.Forget(ctx, removal)
	must.Fail(t, err, api.CodeInvalid, "cannot delete a Node")

	outcome := must.Get(r.admin.Revoke(ctx, removal))
	must.Contain(t, strings.Join(outcome.Warnings, "\n"), "no API server is asking", "cannot list the Secrets")
	must.Contain(t, outcome.NodeError, "no --kubeconfig")
}
