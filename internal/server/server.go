// Package server is `muster server`: it opens the data directory, wires the
// parts together, and serves joins, syncs and administration on one TLS port.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/evidence/callback"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/integration/hub"
	"github.com/muster-k8s/muster/internal/integration/vault"
	"github.com/muster-k8s/muster/internal/lib/clock"
	"github.com/muster-k8s/muster/internal/lib/metrics"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/server/replicas"
	"github.com/muster-k8s/muster/internal/server/throttle"
	"github.com/muster-k8s/muster/internal/storage/datastore"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

const (
	// headerTimeout bounds the TLS handshake, and then each request's header.
	headerTimeout = 10 * time.Second
	// requestTimeout bounds reading a request, and again working on it.
	requestTimeout = 30 * time.Second
	idleTimeout    = time.Minute
	maxHeaderBytes = 16 << 10
	// stopGrace is how long requests get to finish at a stop, and then to clean up.
	stopGrace = 3 * time.Second
	// datastoreWait is how long a start waits for an etcd that may be starting too.
	datastoreWait = time.Minute
)

// DefaultMaxRestarts is the default of [Config.MaxRestarts].
const DefaultMaxRestarts = 3

// Config is a server's flags.
type Config struct {
	DataDir   string
	Listen    string
	Advertise []string
	TokenFile string
	// Datastore, if given, holds the store in place of the data directory.
	Datastore      datastore.Config
	AuditRetention ledger.Retention
	// ControlPlaneDir has the bundle for members of role controlplane; "" is none.
	ControlPlaneDir string
	// WebhookListen is where API servers ask about members; "" is nowhere.
	WebhookListen string
	// MetricsListen is where metrics and health are served; "" is nowhere.
	MetricsListen string

	Kubeconfig   string
	KubeCACert   string
	KubeCAKey    string
	KubeServer   string
	KubeServerCA string
	KubeClientCA string

	Vault vault.Config

	// Services are what members may be granted, besides the API server.
	Services []api.Service
	// EgressSocket is an absolute path, or "" for none.
	EgressSocket string
	Relays       []string

	// MaxRestarts is how many kubelets may restart at a time; zero is [DefaultMaxRestarts].
	MaxRestarts int

	Log *slog.Logger
	// Now is the clock; nil is the system's.
	Now func() time.Time
	// WrapStore, if set, stands between the server and its store.
	WrapStore func(store.Store) store.Store
	// limits, unless zero, replace the defaults.
	limits limits
}

// Server is an open data directory and a listener.
type Server struct {
	config  Config
	log     *slog.Logger
	cluster *clusterSetup
	hub     *hub.Hub     // nil without --kubeconfig
	vault   *vault.Vault // nil without --vault-addr

	listener  net.Listener
	addresses addresses
	tls       *tls.Config
	links     *links
	usher     *usher
	webhook   *webhook     // nil without --webhook-listen
	turns     turns        // likewise
	watchers  net.Listener // nil without --metrics-listen
	counters  counters
	egress    net.Listener // nil without --egress-socket
	// work lasts as long as requests and links may.
	work context.Context

	id     string
	root   pki.Keypair
	pin    api.Pin
	signer api.Signer
	store  store.Store
	// compact and peers are nil without --datastore.
	compact func(context.Context) error
	peers   *replicas.Peers
	ledger  *ledger.Ledger
	dataKey *seal.Key
	// credentials is what admin.yaml holds, but for the other servers.
	credentials client.Credentials
	adminFile   adminFile
	keysets     *keyset.Ring
	roster      *roster.Roster
	access      *roster.Access
	// changes is announced for each change of a standing or a grant.
	changes signal

	// closers undo Open, last first.
	closers []func() error
}

// Open readies a server, and on the first start creates all that it needs.
// It checks its inputs and takes its port before it writes anything. The end of
// ctx stops only its wait for the datastore.
func Open(ctx context.Context, config Config) (*Server, error) {
	for began := time.Now(); ; {
		s, err := open(context.WithoutCancel(ctx), config, (*Server).listen)
		if err == nil {
			if err = s.enter(context.WithoutCancel(ctx)); err == nil {
				return s, nil
			}
			err = errors.Join(err, s.Close())
		}
		if !errors.Is(err, datastore.ErrUnavailable) {
			return nil, err
		} else if time.Since(began) >= datastoreWait {
			return nil, api.Errorf(api.CodeUnavailable, "cannot use --datastore %s: %v", config.Datastore, err).
				WithHint("check that etcd runs and has a quorum, and that --datastore-ca, --datastore-cert and --datastore-key are right")
		}
		config.Log.Warn("waiting for the datastore", "reason", err)
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func newServer(config Config) *Server {
	if config.Now == nil {
		config.Now = time.Now
	}
	return &Server{config: config, log: config.Log, links: newLinks(), usher: newUsher(cmp.Or(config.limits, defaultLimits), config.Log), counters: newCounters()}
}

// Init creates the data directory as a first start would, without taking a
// port, and returns the pin. It changes nothing that is there.
func Init(ctx context.Context, config Config) (api.Pin, error) {
	s, err := open(ctx, config, (*Server).resolve)
	if err != nil {
		return api.Pin{}, err
	}
	return s.pin, s.Close()
}

// Check returns what is wrong with the flags, and changes nothing.
func Check(config Config) error {
	s := newServer(config)
	_, err := loadCluster(s.config)
	_, vaultErr := loadVault(config)
	_, tokenErr := s.givenToken()
	return cmp.Or(err, vaultErr, tokenErr, s.resolve())
}

func open(ctx context.Context, config Config, findAddresses func(*Server) error) (_ *Server, err error) {
	s := newServer(config)
	config = s.config
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	if s.cluster, err = loadCluster(config); err != nil {
		return nil, err
	}
	if s.vault, err = loadVault(config); err != nil {
		return nil, err
	}
	if err := findAddresses(s); err != nil {
		return nil, err
	}
	if err := s.openDataDir(ctx); err != nil {
		return nil, err
	}
	s.openPeers()
	if err := s.openKeysets(ctx); err != nil {
		return nil, err
	}
	if err := s.ensureAdmin(ctx); err != nil {
		return nil, err
	}
	rosterConfig := roster.Config{
		Ledger: s.ledger, Keysets: s.keysets, NewVerifier: kinds.NewVerifier, Presence: s.links.presence, Now: config.Now,
		DataKey: s.dataKey, Pin: s.pin, CallBack: callback.Check, TicketFor: s.ticketFor, MaxRestarts: cmp.Or(config.MaxRestarts, DefaultMaxRestarts),
		Secrets: s.newKeeper(), APIServer: s.cluster.apiServer, ServerCA: s.cluster.serverCA, Reserved: s.reserved,
		ClientCAs: s.clientCAs, WaitOutside: pauseJoin,
		Compute: s.turns.take, SyncWithin: s.syncWithin, Server: s.id, Servers: s.servers, ReadBundle: s.readBundle, AliveEvery: s.aliveEvery(),
	}
	if s.shared() {
		s.links.gone = s.unlink
	}
	if s.cluster.kube != nil {
		if s.hub, err = hub.New(s.cluster.kube.Config(), s.pin); err != nil {
			return nil, err
		}
		rosterConfig.Cluster, rosterConfig.Hub = s.cluster.kube, s.hub
	}
	s.roster = roster.New(rosterConfig)
	if err := s.roster.IndexRevokedInvitees(ctx); err != nil {
		return nil, err
	}
	s.access = s.roster.NewAccess()
	if err := s.openWebhook(); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Server) openKeysets(ctx context.Context) error {
	err := s.ledger.Update(ctx, func(tx *ledger.Tx) error {
		if s.listener == nil && s.othersRun(ctx) {
			return nil // a server that does not start has no say in what the others use
		}
		return errors.Join(
			s.keysets.Ensure(tx, api.KeysetRoot, keyset.Source{Signer: api.SignerGenerated}, func() bool { return true }),
			s.keysets.Ensure(tx, api.KeysetKubernetes, s.cluster.source, func() bool { return roster.HasMembers(tx) || s.othersRun(ctx) }),
		)
	})
	if err != nil {
		return err
	}
	return s.ledger.View(ctx, func(tx *ledger.Tx) error {
		root, rootErr := s.keysets.Get(tx, api.KeysetRoot)
		kubernetes, err := s.keysets.Get(tx, api.KeysetKubernetes)
		if err = errors.Join(rootErr, err); err != nil {
			return err
		}
		s.signer, s.root = kubernetes.Signer, root.Signing().Keypair
		s.pin = api.PinOf(s.root.Cert().RawSubjectPublicKeyInfo)
		s.tls, err = transport.ServerConfig(s.root, s.id, s.addresses.forAdmin())
		return err
	})
}

// Serve answers requests until ctx ends, and then lets those under way finish.
func (s *Server) Serve(ctx context.Context) error {
	// Requests outlive ctx by the grace period, and what they use outlives them.
	work, endWork := context.WithCancel(context.WithoutCancel(ctx))
	s.work = work
	var background sync.WaitGroup
	background.Go(func() { s.followLinks(work) })
	jump := clock.Watch(s.config.Now)
	background.Go(func() { s.watchClock(work, jump) })
	if s.cluster.kube != nil {
		background.Go(s.cluster.kube.Start(work, s.id, s.signer == api.SignerCluster))
		background.Go(func() { s.followCluster(work) })
	}
	if s.vault != nil {
		background.Go(func() { s.vault.KeepToken(work, s.log) })
		background.Go(func() { s.watchVault(work) })
	}
	if s.watchers != nil {
		background.Go(func() { metrics.Serve(work, s.watchers, s.metrics()) })
	}
	if s.peers == nil {
		background.Go(func() { s.lead(work) })
	} else {
		background.Go(func() { s.peers.Run(work, s.peersChanged) })
		background.Go(func() { s.peers.Lead(work, s.lead) })
	}

	listeners, ctx := errgroup.WithContext(ctx)
	listeners.Go(func() error { return s.watchStore(ctx) })
	direct := s.listener
	if s.webhook != nil {
		direct = orderly{direct, s.turns}
	}
	listeners.Go(func() error { return s.serveHTTP(ctx, s.door(direct), s.routes()) })
	for _, address := range s.config.Relays {
		listener := s.listenAtRelay(work, address)
		listeners.Go(func() error { return s.serveHTTP(ctx, listener, s.routes()) })
	}
	if s.egress != nil {
		listeners.Go(func() error { return s.serveHTTP(ctx, s.egress, http.HandlerFunc(s.serveEgress)) })
	}
	if w := s.webhook; w != nil {
		background.Go(func() { s.followCallers(work) })
		background.Go(func() { s.recordKeyUses(work) })
		listeners.Go(func() error { return s.serveHTTP(ctx, tls.NewListener(w.listener, w.tls), s.webhookRoutes()) })
	}
	for _, warning := range s.cluster.warnings {
		s.log.Warn(warning)
	}
	s.log.Info("serving", "id", s.id, "listen", s.listener.Addr(), "advertise", s.addresses.advertised, "pin", s.pin, "signer", s.signer, "admin", s.adminPath())

	<-ctx.Done()
	defer time.AfterFunc(stopGrace, endWork).Stop()
	err := listeners.Wait()
	s.noteAlive(work, false)
	endWork()
	background.Wait()
	s.links.running.Wait()
	s.log.Info("stopped")
	return err
}

func (s *Server) serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return s.work },
		ConnContext:       throttle.ConnContext,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       requestTimeout,
		WriteTimeout:      3 * requestTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		// A stranger's failed handshake is not worth a line at the usual level.
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*stopGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		return server.Close()
	}
	return nil
}

// Close releases the port and the data directory.
func (s *Server) Close() error {
	var errs []error
	for _, closer := range slices.Backward(s.closers) {
		if err := closer(); !errors.Is(err, net.ErrClosed) {
			errs = append(errs, err)
		}
	}
	s.closers = nil
	return errors.Join(errs...)
}

func invalid(format string, args ...any) *api.Error {
	return api.Errorf(api.CodeInvalid, format, args...)
}
