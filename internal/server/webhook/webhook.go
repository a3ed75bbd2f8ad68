// Package webhook is the optional part that enforces revocation in the cluster.
//
// Kubernetes cannot revoke a certificate. So the API server is configured to ask muster's authorization webhook about
// each request, and the webhook denies the certificates of revoked members. The verdict comes from package view, and
// package kube speaks the protocol. This package decides who may ask, and reports whether any API server does.
//
// Only the keys that `muster kube setup` has registered may ask. [Keys] stores them. The [Webhook] keeps a copy in
// memory, so that no request has to wait for the store.
//
// An API server verifies the webhook with the root's certificate. During a rotation of the root, the webhook chooses a
// certificate for each API server (roots.go), records which roots that API server trusts (uses.go), and holds up the
// rotation until all of them trust the new root (rotation.go).
package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/server/addresses"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/server/identity"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// ServerName is the name that an API server expects in the webhook's certificate, until the root is first rotated.
const ServerName = kube.WebhookDomain

// Config is what a [Webhook] works with.
type Config struct {
	Listener net.Listener
	ServerID string
	// Reviewer answers the API server's questions.
	Reviewer *kube.Webhook
	Keys     *Keys

	// Roots sign the webhook's certificates.
	Roots *identity.Roots
	// Keyset returns the public part of a keyset.
	Keyset func(ctx context.Context, name string) (*api.Keyset, error)
	// GroupAskedAt returns when an API server last asked any server that shares the store.
	GroupAskedAt func() time.Time

	// Lifetime ends when the server stops.
	Lifetime context.Context
	Log      *slog.Logger
}

// Webhook is the listener on which API servers ask about members.
type Webhook struct {
	part.Base
	config Config
	keys   *Keys
	// address reaches the listener from this machine.
	address      string
	certificates *identity.Certificates
	tls          *tls.Config

	// allowed maps the ID of each key that may ask to a [*usePacer].
	allowed           sync.Map
	unrecordedUses    chan keyUse
	deletedKeyWarning rate.Sometimes
}

// New returns a webhook with a new TLS certificate under each root.
func New(config Config) (*Webhook, error) {
	w := &Webhook{
		config:            config,
		keys:              config.Keys,
		address:           addresses.Local(config.Listener.Addr()),
		unrecordedUses:    make(chan keyUse, maxUnrecordedUses),
		deletedKeyWarning: rate.Sometimes{Interval: time.Minute},
	}

	var err error
	hosts := []string{w.address, ServerName + ":443", "*." + ServerName + ":443"}
	if w.certificates, err = config.Roots.NewCertificates("webhook", hosts); err != nil {
		return nil, err
	}
	w.tls = w.newTLSConfig()
	w.tls.NextProtos = []string{"h2", "http/1.1"}
	w.tls.ClientAuth = tls.RequireAnyClientCert
	w.tls.VerifyConnection = func(state tls.ConnectionState) error {
		_, err := w.authenticate(&state)
		return err
	}
	return w, nil
}

// AllowKey lets a key ask the webhook, and returns what an API server needs to connect.
func (w *Webhook) AllowKey(
	ctx context.Context, actor string, request api.WebhookRequest,
) (*api.WebhookResponse, error) {
	root, err := w.config.Keyset(ctx, api.KeysetRoot)
	if err != nil {
		return nil, err
	}
	if err := w.keys.add(ctx, actor, request); err != nil {
		return nil, err
	}
	serverName := kube.WebhookServerName(root, w.config.Roots.Pins().First)
	return &api.WebhookResponse{Address: w.address, ServerName: serverName, CABundle: root.Bundle}, nil
}

// Start keeps the keys in memory current, and records their use.
func (w *Webhook) Start(ctx context.Context, running *sync.WaitGroup) {
	running.Go(func() { w.followKeys(ctx) })
	running.Go(func() { w.recordUses(ctx) })
}

// Endpoints returns the webhook's listener.
func (w *Webhook) Endpoints(context.Context) []part.Endpoint {
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+kube.WebhookPath, w.serveReview)
	return []part.Endpoint{{Listener: tls.NewListener(w.config.Listener, w.tls), Handler: mux}}
}

func (w *Webhook) followKeys(ctx context.Context) {
	changed := func(id string, record *keyRecord) {
		if record == nil {
			w.allowed.Delete(api.KeyID(id))
		} else {
			w.allowed.LoadOrStore(api.KeyID(id), newUsePacer())
		}
	}
	allowedKeys.Follow(ctx, w.keys.ledger, ledger.Follower[keyRecord]{Changed: changed})
}

// authenticate returns the connection's key, and an error unless that key may ask the webhook.
func (w *Webhook) authenticate(state *tls.ConnectionState) (api.KeyID, error) {
	key, err := transport.PeerKey(state)
	if err != nil {
		return "", err
	}
	_, known := w.allowed.Load(key)
	_, deleted := w.keys.deletedHere.Load(key)
	if known && !deleted {
		return key, nil
	}

	// The store may be ahead of the copy in memory.
	ctx, cancel := context.WithTimeout(w.config.Lifetime, httpapi.HeaderTimeout)
	defer cancel()
	return key, w.keys.ledger.View(ctx, func(tx *ledger.Tx) error {
		if allowedKeys.Get(tx, string(key)) != nil {
			return nil
		}
		if deletedKeys.Get(tx, string(key)) != nil {
			w.deletedKeyWarning.Do(func() {
				w.config.Log.Warn("a deleted webhook key is still in use; if an API server has it, "+
					"run `muster kube setup` on that machine and restart the API server", "key", key.Short())
			})
		}
		return errors.New("the key is not one from `muster kube setup`, or was deleted")
	})
}

// serveReview checks the key again for each request, because the key may have been deleted since the handshake.
func (w *Webhook) serveReview(response http.ResponseWriter, request *http.Request) {
	key, err := w.authenticate(request.TLS)
	if err != nil {
		response.Header().Set("Connection", "close")
		http.Error(response, "this key may not ask muster; see `muster get webhook-keys`", http.StatusForbidden)
		return
	}

	from, _, _ := net.SplitHostPort(request.RemoteAddr)
	roots := w.observeRoots(response, request)
	w.noteUse(keyUse{key: key, caller: caller{Server: w.config.ServerID, From: from, Roots: roots, At: time.Now()}})
	w.config.Reviewer.ServeHTTP(response, request)
}
