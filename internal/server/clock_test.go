package server

import (
	"crypto/tls"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/server/webhook"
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
		verifying := &tls.Config{ServerName: webhook.ServerName, RootCAs: pki.Pool(r.roots.Signing().Chain)}
		conn, err := tls.Dial("tcp", r.listeners.webhook.Addr().String(), verifying)
		if err != nil {
			t.Fatalf("with the clock %s ahead: %v", ahead, err)
		}
		_ = conn.Close() // the server refuses this client, and may have closed first
		r.stop()
	}
}

func TestClockThatJumpsAheadUnderAnEmbeddedStoreCostsNoMemberAndNoAuditEntry(t *testing.T) {
	config, setAhead := withClock(newConfig(t))
	config.AuditRetention.MaxAge = time.Hour
	r, ctx := start(t, config), t.Context()
	m := r.joined(t, "g", r.grant(t, "g", "maxOffline: 1h"))
	entries := func() int {
		must.Do(r.cleanup.Sweep(ctx))
		return len(must.Get(r.dir.Ledger.AuditLog(ctx)))
	}
	before := entries()

	for _, ahead := range []time.Duration{0, wrongBy / 20} {
		setAhead(ahead)
		request := m.next()
		request.Stays = true
		must.Get(m.sync(request))
	}
	must.Equal(t, "audit entries", entries(), before)
	must.Do(r.admission.Roster.RecordHeartbeat(ctx, false))
	setAhead(wrongBy/20 + 25*time.Hour)
	must.Equal(t, "audit entries, a day later", entries(), 0)
}

func TestAgentsAreToldWhenTheServersClockIsSetBack(t *testing.T) {
	config, setAhead := withClock(newConfig(t))
	r := start(t, config)
	l := must.Get(r.joined(t, "g", r.token(t)).link())
	defer time.AfterFunc(lab.Timeout, l.Close).Stop()
	setAhead(-wrongBy)
	must.Do(l.AwaitSyncRequest())
}
