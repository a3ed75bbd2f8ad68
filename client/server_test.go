package client

import (
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/must"
)

// testServer is an HTTPS server on loopback with muster's TLS settings. The test decides what it answers.
type testServer struct {
	address string

	mu       sync.Mutex
	requests []string
}

func newRoot() pki.Keypair { return must.Get(pki.NewCA("root", time.Now())) }

func pinOf(root pki.Keypair) api.Pin { return api.PinOf(root.Cert().RawSubjectPublicKeyInfo) }

func startServer(t *testing.T, root pki.Keypair, handler http.HandlerFunc) *testServer {
	s := new(testServer)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requests = append(s.requests, r.Method+" "+r.RequestURI)
		s.mu.Unlock()
		handler(w, r)

		// Unread data would make the server reset the connection, and the client could lose the response.
		_, _ = io.Copy(io.Discard, r.Body)
	}))
	server.TLS = must.Get(transport.ServerConfig(root, "test", nil))
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // some tests make the handshake fail
	server.StartTLS()
	t.Cleanup(server.Close)

	s.address = server.Listener.Addr().String()
	return s
}

// received returns "METHOD URI" for each request so far.
func (s *testServer) received() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// startBrokenServer returns an address at which every connection is closed at once. A closed port would not do,
// because another test could start to listen on it.
func startBrokenServer(t *testing.T) string {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func newCredentials(root pki.Keypair, addresses ...string) Credentials {
	return Credentials{
		APIVersion: api.Version,
		Kind:       CredentialsKind,
		Addresses:  addresses,
		Pin:        pinOf(root),
		Key:        must.Get(pki.EncodeKey(must.Get(pki.NewKey()))),
	}
}

func newClient(t *testing.T, credentials Credentials) *Client {
	c := must.Get(New(credentials))
	t.Cleanup(c.Close)
	return c
}

// connect starts a server, and returns it together with a client that trusts it.
func connect(t *testing.T, handler http.HandlerFunc) (*Client, *testServer) {
	root := newRoot()
	server := startServer(t, root, handler)
	return newClient(t, newCredentials(root, server.address)), server
}

func writeJSON[T any](w http.ResponseWriter, body T) {
	_ = json.NewEncoder(w).Encode(body) // the client may already have closed the connection
}

// answer returns a handler that always sends the same response.
func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

var answerEmpty = answer(http.StatusOK, "{}")

// errorOf drops the result of a call.
func errorOf[T any](_ T, err error) error { return err }
