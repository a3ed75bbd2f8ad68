package server

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/audit"
	"github.com/muster-k8s/muster/internal/host"
	"github.com/muster-k8s/muster/internal/kube"
	"github.com/muster-k8s/muster/internal/ledger"
	"github.com/muster-k8s/muster/internal/transport"
)

const (
	// webhookName is in the webhook's certificate, so that the API server can
	// verify it at any address.
	webhookName = "webhook.muster.invalid"
	// askedWithin is how recent a question must be to show that an API server
	// asks. A kubelet renews its lease every 10 s.
	askedWithin = 2 * time.Minute
)

// callers holds the keys that may ask the webhook, by key ID.
const callers ledger.Table[caller] = "webhook-callers/"

type caller struct {
	AllowedAt time.Time `json:"allowedAt"`
}

// webhook is the listener on which API servers ask about members.
type webhook struct {
	kube.Webhook
	listener net.Listener
	// address reaches it from this machine.
	address string
	tls     *tls.Config
	// callers has the IDs of the keys that may ask, so that no connection needs the store.
	callers sync.Map
}

func (s *Server) listenForWebhook() error {
	if s.config.WebhookListen == "" {
		return nil
	}
	listener, err := host.Listen("--webhook-listen", s.config.WebhookListen)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, listener.Close)
	s.webhook, s.turns = &webhook{listener: listener, address: localAddress(listener.Addr())}, newTurns()
	return nil
}

func (s *Server) openWebhook() (err error) {
	w := s.webhook
	if w == nil {
		return nil
	}
	w.Judge = s.access.NewGate().Judge
	if w.tls, err = transport.ServerConfig(s.root, s.id, []string{w.address, webhookName + ":443"}); err != nil {
		return err
	}
	w.tls.NextProtos = []string{"h2", "http/1.1"}
	w.tls.ClientAuth, w.tls.VerifyConnection = tls.RequireAnyClientCert, s.checkCaller
	return nil
}

func (s *Server) followCallers(ctx context.Context) {
	callers.Follow(ctx, s.ledger, ledger.Follower[caller]{Changed: func(key string, c *caller) {
		if c == nil {
			s.webhook.callers.Delete(api.KeyID(key))
		} else {
			s.webhook.callers.Store(api.KeyID(key), true)
		}
	}})
}

// checkCaller runs once for each connection.
func (s *Server) checkCaller(state tls.ConnectionState) error {
	key, err := transport.PeerKey(&state)
	if _, known := s.webhook.callers.Load(key); known || err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.work, headerTimeout)
	defer cancel()
	return s.ledger.View(ctx, func(tx *ledger.Tx) error {
		if callers.Get(tx, string(key)) == nil {
			return errors.New("the key is not one from `muster kube setup`")
		}
		return nil
	})
}

func (w *webhook) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST "+kube.WebhookPath, w)
	return mux
}

func (s *Server) allowCaller(ctx context.Context, actor string, request api.WebhookRequest) (*api.WebhookResponse, error) {
	if s.webhook == nil {
		return nil, invalid("the server has no webhook for the API server to ask").WithHint("start it with --webhook-listen, such as 127.0.0.1:7444")
	}
	if !request.Key.Valid() {
		return nil, invalid("the key's ID must be 64 hex digits")
	}
	root, err := s.roster.Keyset(ctx, api.KeysetRoot)
	if err != nil {
		return nil, err
	}
	err = s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		if callers.Get(tx, string(request.Key)) == nil {
			callers.Put(tx, string(request.Key), &caller{AllowedAt: tx.Now()})
			tx.Audit(actor, audit.AllowCaller, "key/"+string(request.Key), "")
		}
		return nil
	})
	return &api.WebhookResponse{Address: s.webhook.address, ServerName: webhookName, CABundle: root.Bundle}, err
}

// enforcementWarning says so if nothing shows that revocation reaches the API server.
func (s *Server) enforcementWarning() string {
	const unenforced = ", so the member's certificates work there until they expire"
	switch {
	case s.peers != nil && time.Since(s.peers.LastAsked()) <= askedWithin:
	case s.webhook == nil:
		return "no API server is asking this server about revocation" + unenforced + "; start it with --webhook-listen, and run `muster kube setup`"
	case time.Since(s.webhook.AskedAt()) > askedWithin:
		return "no API server is asking this server about revocation, or none has in the last 2 minutes. If none is set up" + unenforced + "; see `muster kube setup`"
	}
	return ""
}
