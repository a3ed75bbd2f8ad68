package server

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/host"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

const (
	// webhookName is in the webhook's certificate, so that the API server can
	// verify it at any address.
	webhookName = "webhook.muster.invalid"
	// askedWithin is how recent a question must be to show that an API server
	// asks. A kubelet renews its lease every 10 s.
	askedWithin = 2 * time.Minute
	// maxUnrecordedUses is how many uses of keys may wait for the store. More are not recorded.
	maxUnrecordedUses = 64
)

// webhook is the listener on which API servers ask about members.
type webhook struct {
	kube.Webhook
	listener net.Listener
	// address reaches it from this machine.
	address string
	tls     *tls.Config
	// callers has the IDs of the keys that may ask, so that no request needs the store.
	// Each has a [*rate.Sometimes] that paces the records of its use.
	callers sync.Map
	// deleted has the IDs of the keys that this server has deleted, because callers lags behind the store.
	deleted  sync.Map
	uses     chan keyUse
	refusals rate.Sometimes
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
	s.webhook = &webhook{
		listener: listener, address: localAddress(listener.Addr()),
		uses: make(chan keyUse, maxUnrecordedUses), refusals: rate.Sometimes{Interval: time.Minute},
	}
	s.turns = newTurns()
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
	w.tls.ClientAuth = tls.RequireAnyClientCert
	w.tls.VerifyConnection = func(state tls.ConnectionState) error {
		_, err := s.checkCaller(&state)
		return err
	}
	return nil
}

func (s *Server) followCallers(ctx context.Context) {
	callers.Follow(ctx, s.ledger, ledger.Follower[caller]{Changed: func(key string, c *caller) {
		if c == nil {
			s.webhook.callers.Delete(api.KeyID(key))
		} else {
			s.webhook.callers.LoadOrStore(api.KeyID(key), &rate.Sometimes{Interval: recordUseEvery})
		}
	}})
}

// checkCaller returns the connection's key, and an error unless that key may ask the webhook.
func (s *Server) checkCaller(state *tls.ConnectionState) (api.KeyID, error) {
	key, err := transport.PeerKey(state)
	if err != nil {
		return "", err
	}
	_, known := s.webhook.callers.Load(key)
	_, deleted := s.webhook.deleted.Load(key)
	if known && !deleted {
		return key, nil
	}

	// The store may be ahead of the copy in memory.
	ctx, cancel := context.WithTimeout(s.work, headerTimeout)
	defer cancel()
	return key, s.ledger.View(ctx, func(tx *ledger.Tx) error {
		if callers.Get(tx, string(key)) != nil {
			return nil
		}
		if removedCallers.Get(tx, string(key)) != nil {
			s.webhook.refusals.Do(func() {
				s.log.Warn("a deleted webhook key is still in use; if an API server has it, "+
					"run `muster kube setup` on that machine and restart the API server", "key", key.Short())
			})
		}
		return errors.New("the key is not one from `muster kube setup`, or was deleted")
	})
}

func (s *Server) webhookRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+kube.WebhookPath, s.serveReview)
	return mux
}

// serveReview checks the key again for each request, because it may have been deleted since the handshake.
func (s *Server) serveReview(response http.ResponseWriter, request *http.Request) {
	key, err := s.checkCaller(request.TLS)
	if err != nil {
		response.Header().Set("Connection", "close")
		http.Error(response, "this key may not ask muster; see `muster get webhook-keys`", http.StatusForbidden)
		return
	}
	s.webhook.noteUse(keyUse{key: key, from: request.RemoteAddr})
	s.webhook.ServeHTTP(response, request)
}

func (w *webhook) noteUse(use keyUse) {
	pace, known := w.callers.Load(use.key)
	if !known {
		return
	}
	pace.(*rate.Sometimes).Do(func() {
		select {
		case w.uses <- use:
		default:
		}
	})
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
