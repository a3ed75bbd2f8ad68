package server

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/server/throttle"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/relay"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// addRelay returns a listener on loopback that the server will register at.
func addRelay(t *testing.T, config *Config) net.Listener {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	config.Relays = append(config.Relays, listener.Addr().String())
	return listener
}

// serveRelay runs a real relay. It returns the server as the relay's clients see it.
func (r running) serveRelay(t *testing.T, listener net.Listener) running {
	ctx := t.Context()
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	honest := &relay.Relay{Allow: []api.Pin{r.pin}, MaxConnections: 1000, Log: slog.New(slog.DiscardHandler)}
	serving.Go(func() { must.Do(honest.Serve(ctx, listener)) })

	via := running{pin: r.pin, address: listener.Addr().String()}
	config := must.Get(transport.ClientConfig(r.pin, r.machine(t).key))
	lab.Await(t, "the server to register", func() error {
		conn, err := transport.DialTLS(ctx, via.address, config)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return via
}

// acceptRegistration is for a test that plays the relay. The server accepts any certificate from a relay.
func (r running) acceptRegistration(listener net.Listener) net.Conn {
	config := must.Get(transport.ServerConfig(r.roots.Signing().Keypair, "relay", nil))
	return tls.Server(must.Get(listener.Accept()), &tls.Config{Certificates: config.Certificates})
}

// mustBeUp checks that the server still answers on a member's link.
func mustBeUp(t *testing.T, l *link.Link) {
	t.Helper()
	_, err := l.Dial("db")
	must.Fail(t, err, api.CodeForbidden)
}

// hangingStore holds up each read of grant "slow" until its request ends.
type hangingStore struct {
	store.Store
	held atomic.Int64
}

func hangStore(config *Config) *hangingStore {
	hanging := new(hangingStore)
	config.WrapStore = func(s store.Store) store.Store {
		hanging.Store = s
		return hanging
	}
	return hanging
}

func (s *hangingStore) Get(ctx context.Context, key string) (store.Entry, error) {
	if !strings.HasPrefix(key, "grants/slow") {
		return s.Store.Get(ctx, key)
	}
	s.held.Add(1)
	defer s.held.Add(-1)
	<-ctx.Done()
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		s.held.Add(1) // it was not ended early, which no test may mistake for success
	}
	return store.Entry{}, ctx.Err()
}

// slowJoin is a request that a [hangingStore] holds up. Meanwhile the server reads no more from its connection.
const slowJoin = "POST /v1/join HTTP/1.1\r\nHost: m\r\nContent-Length: 16\r\n\r\n" + `{"grant":"slow"}`

func TestRelayedClientThatSendsWhatIsNotReadIsClosedAndOtherLinksStay(t *testing.T) {
	config := limitedConfig(t, func(l *httpapi.Limits) { l.RelayBytes = 768 << 10 })
	listener, hanging, log := addRelay(t, &config), hangStore(&config), logToFile(t, &config)
	r := start(t, config)
	via := r.serveRelay(t, listener)
	token := r.grant(t, "g")
	direct := must.Get(r.joined(t, "g", token).link())
	relayed := must.Get(via.joined(t, "g", token).link())

	flooder := via.dialTLS(t, func(*tls.Config) {})
	must.Get(io.WriteString(flooder, slowJoin))
	lab.Await(t, "the join to hang", func() error { return errorUnless(hanging.held.Load() == 1) })
	exchange(t, flooder, strings.Repeat("x", 500<<10))
	lab.Await(t, "the warning", func() error {
		return errorUnless(strings.Contains(lab.ReadFile(t, log), "too much unread data"))
	})
	mustBeUp(t, direct)
	mustBeUp(t, relayed)
	via.joined(t, "g", token)
}

func TestRelayThatKeepsStreamsWaitingLosesItsLinkAndOtherLinksStay(t *testing.T) {
	config := limitedConfig(t, func(l *httpapi.Limits) { l.RelayBytes, l.LinkBytes = 1<<20, 64<<10 })
	honest, compromised, log := addRelay(t, &config), addRelay(t, &config), logToFile(t, &config)
	r := start(t, config)
	via := r.serveRelay(t, honest)
	token := r.grant(t, "g")
	direct := must.Get(r.joined(t, "g", token).link())
	relayed := must.Get(via.joined(t, "g", token).link())

	quiet := yamux.DefaultConfig()
	quiet.LogOutput = io.Discard
	session := must.Get(yamux.Server(r.acceptRegistration(compromised), quiet, nil))
	defer session.Close()
	for range 2000 {
		if _, err := session.OpenStream(t.Context()); err != nil {
			break
		}
	}
	lab.Await(t, "the relay to lose its link", func() error {
		return errorUnless(session.IsClosed() && strings.Contains(lab.ReadFile(t, log), "too many streams waiting"))
	})
	mustBeUp(t, direct)
	mustBeUp(t, relayed)
}

func TestRequestEndsWithTheRelaysLink(t *testing.T) {
	config := newConfig(t)
	listener, hanging := addRelay(t, &config), hangStore(&config)
	r := start(t, config)
	relayEnd := must.Get(link.Serve(r.acceptRegistration(listener), false))
	defer relayEnd.Close()

	stream := must.Get(relayEnd.Dial("192.0.2.1:1"))
	conn := tls.Client(stream, must.Get(transport.ClientConfig(r.pin, r.machine(t).key)))
	must.Get(io.WriteString(conn, slowJoin))
	lab.Await(t, "the join to hang", func() error { return errorUnless(hanging.held.Load() == 1) })
	// Once net/http has a byte of the next request, it no longer watches the connection.
	must.Get(io.WriteString(conn, "G"))
	must.Get(relayEnd.Dial("192.0.2.1:2")) // its answer shows that the byte has arrived

	relayEnd.Close()
	lab.Await(t, "the request to end", func() error { return errorUnless(hanging.held.Load() == 0) })
}

// serveAt serves a handler on another listener, and returns the server as that listener's clients see it.
func (r running) serveAt(t *testing.T, listener net.Listener, handler http.Handler) running {
	must.Get(r.admin.Status(t.Context())) // the server has started
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() {
		must.Do(httpapi.Serve(t.Context(), r.lifetime, r.frontend.Listener(listener), handler, r.config.Log))
	})
	return running{pin: r.pin, address: listener.Addr().String()}
}

func TestRelayCannotSpendTheFailuresOfADirectAddress(t *testing.T) {
	config := limitedConfig(t, func(l *httpapi.Limits) {
		l.SourceFailures, l.FailureInterval, l.Lanes[httpapi.LaneFailingSource] = 1, time.Hour, throttle.Lane{}
	})
	listener := addRelay(t, &config)
	r := start(t, config)
	via := r.serveRelay(t, listener)
	token := r.grant(t, "g")

	must.Fail(t, via.machine(t).join("other", token), api.CodeUnknownGrant)
	must.Fail(t, via.machine(t).join("g", token), api.CodeUnavailable, "overloaded")
	must.Do(r.machine(t).join("g", token))
}

func TestAnswerThatIsNotReadHoldsNoTurn(t *testing.T) {
	r := start(t, limitedConfig(t, func(l *httpapi.Limits) {
		l.Lanes[httpapi.LaneNew] = throttle.Lane{MaxRunning: 1, MaxPerParty: 1}
	}))
	token := r.grant(t, "g")
	large := httpapi.NewRoute("GET", "/", httpapi.AnyKey, func(context.Context, *httpapi.Call) ([]byte, error) {
		return make([]byte, 64<<20), nil
	})
	via := r.serveAt(t, must.Get(net.Listen("tcp", "127.0.0.1:0")), r.frontend.Handler([]httpapi.Route{large}))

	deaf := via.dialTLS(t, func(*tls.Config) {})
	must.Get(io.WriteString(deaf, "GET / HTTP/1.1\r\nHost: m\r\n\r\n"))
	must.Contain(t, must.Get(bufio.NewReader(deaf).ReadString('\n')), "200 OK")
	must.Do(r.machine(t).join("g", token))
}
