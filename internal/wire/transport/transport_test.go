package transport

import (
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/must"
)

func newRoot(now time.Time) (pki.Keypair, api.Pin) {
	root := must.Get(pki.NewCA("root", now))
	return root, api.PinOf(root.Cert().RawSubjectPublicKeyInfo)
}

// serve answers each request with the caller's key ID.
func serve(t *testing.T, config *tls.Config) (address string, requests *atomic.Int32) {
	requests = new(atomic.Int32)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		must.Get(io.WriteString(w, `"`+string(must.Get(PeerKey(r.TLS)))+`"`)) //nolint:gosec // hex digits
	}))
	server.TLS = config
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), requests
}

func call(t *testing.T, pin api.Pin, addresses ...string) error {
	key := must.Get(pki.NewKey())
	c := must.Get(NewClient(addresses, pin, key))
	defer c.Close()
	seen, err := Call[api.KeyID](t.Context(), c, http.MethodPost, "/", "evidence")
	if err == nil {
		must.Equal(t, "the key that the server saw", *seen, must.Get(pki.KeyID(key.Public())))
	}
	return err
}

func TestPinHoldsWhateverTheNameAndTheClocks(t *testing.T) {
	const years = 20 * 365 * 24 * time.Hour
	for _, made := range []time.Time{time.Now().Add(years), time.Now().Add(-years)} {
		root, pin := newRoot(made)
		address, _ := serve(t, must.Get(ServerConfig(root, "a", []string{"elsewhere.example:1"})))
		must.Do(call(t, pin, address))
	}
}

func TestNothingIsSentToAServerThatLacksThePinnedKey(t *testing.T) {
	root, pin := newRoot(time.Now())
	other, otherPin := newRoot(time.Now())

	foreign := must.Get(ServerConfig(other, "a", nil))
	// The root's certificate is public, so anyone can send it along.
	posing := must.Get(ServerConfig(other, "a", nil))
	posing.Certificates[0].Certificate[1] = root.Cert().Raw
	old := must.Get(ServerConfig(root, "a", nil))
	old.MinVersion, old.MaxVersion = tls.VersionTLS12, tls.VersionTLS12

	messages := map[*tls.Config]string{foreign: otherPin.String(), posing: "posing", old: "protocol version"}
	for config, says := range messages {
		address, requests := serve(t, config)
		err := call(t, pin, address)
		must.Fail(t, err, "", address, says)
		must.Equal(t, "requests", requests.Load(), 0)
		if _, ok := errors.AsType[*PinError](err); ok == (config == old) {
			t.Errorf("%s: PinError is %v", says, ok)
		}
	}
}

func TestOneGoodAddressIsEnough(t *testing.T) {
	root, pin := newRoot(time.Now())
	other, _ := newRoot(time.Now())
	good, _ := serve(t, must.Get(ServerConfig(root, "a", nil)))
	foreign, _ := serve(t, must.Get(ServerConfig(other, "a", nil)))
	silent := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	must.Do(call(t, pin, silent.Addr().String(), foreign, good))
}

func TestClientForOneServerSkipsTheOthers(t *testing.T) {
	root, pin := newRoot(time.Now())
	other, asked := serve(t, must.Get(ServerConfig(root, "other", nil)))
	wanted, _ := serve(t, must.Get(ServerConfig(root, "wanted", nil)))
	anyServer := must.Get(NewClient([]string{wanted}, pin, must.Get(pki.NewKey())))
	c := anyServer.ForServer(api.Server{ID: "wanted", Addresses: []string{other}})
	defer c.Close()
	must.Get(Call[api.KeyID](t.Context(), c, http.MethodGet, "/", Nothing{}))
	must.Equal(t, "requests to the other", asked.Load(), 0)
}
