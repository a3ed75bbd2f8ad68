package server

import (
	"crypto/rand"
	"crypto/x509"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/link"
	"github.com/muster-k8s/muster/internal/pki"
	"github.com/muster-k8s/muster/internal/roster/rostertest"
	"github.com/muster-k8s/muster/internal/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

const wrongBy = 20 * 365 * 24 * time.Hour

// withClock gives a server a clock that can be set ahead of the system's.
func withClock(config Config) (_ Config, setAhead func(time.Duration)) {
	var ahead atomic.Int64
	config.Now = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
	return config, func(d time.Duration) { ahead.Store(int64(d)) }
}

func TestWebhookOfAServerThatStartedWithAWrongClockIsTrustedByARightOne(t *testing.T) {
	config, setAhead := withClock(newConfig(t))
	config.WebhookListen = "127.0.0.1:0"
	start(t, config).stop()
	for _, ahead := range []time.Duration{wrongBy, wrongBy / 20, -wrongBy} {
		setAhead(ahead)
		r := start(t, config)
		if _, err := r.webhook.tls.Certificates[0].Leaf.Verify(x509.VerifyOptions{DNSName: webhookName, Roots: pki.Pool(r.root.Chain)}); err != nil {
			t.Errorf("with the clock %s ahead: %v", ahead, err)
		}
		r.stop()
	}
}

func TestClockThatJumpsAheadUnderAnEmbeddedStoreCostsNoMemberAndNoAuditEntry(t *testing.T) {
	config, setAhead := withClock(newConfig(t))
	config.AuditRetention.MaxAge = time.Hour
	r, key, ctx := start(t, config), must.Get(pki.NewKey()), t.Context()
	must.Equal(t, "refusal of the join", r.joinWith(t, key, r.token(t)).Code, "")
	must.Get(r.admin.Apply(ctx, api.ApplyRequest{Grants: []api.Grant{rostertest.Document("g", lab.Token, "maxOffline: 1h")}}))
	entries := func() int {
		must.Do(r.sweep(ctx))
		return len(must.Get(r.ledger.AuditLog(ctx)))
	}
	before := entries()

	agent := must.Get(transport.NewClient([]string{r.addresses.local}, r.pin, key))
	defer agent.Close()
	var request api.SyncRequest
	for _, ahead := range []time.Duration{0, wrongBy / 20} {
		setAhead(ahead)
		request = api.SyncRequest{Counter: request.Counter + 1, Nonce: rand.Text(), Previous: request.Nonce, Stays: true}
		must.Get(transport.Call[api.SyncResponse](ctx, agent, http.MethodPost, api.PathSync, request))
	}
	must.Equal(t, "audit entries", entries(), before)
	must.Do(r.roster.NoteAlive(ctx, false))
	setAhead(wrongBy/20 + 25*time.Hour)
	must.Equal(t, "audit entries, a day later", entries(), 0)
}

func TestAgentsAreToldWhenTheServersClockIsSetBack(t *testing.T) {
	config, setAhead := withClock(newConfig(t))
	r, key := start(t, config), must.Get(pki.NewKey())
	r.joinWith(t, key, r.token(t))
	l := must.Get(link.Open(must.Get(must.Get(transport.NewClient([]string{r.addresses.local}, r.pin, key)).Upgrade(t.Context(), api.PathLink, api.LinkProtocol))))
	defer time.AfterFunc(lab.Patience, l.Close).Stop()
	must.Do(l.AwaitNudge())
	setAhead(-wrongBy)
	must.Do(l.AwaitNudge())
}
