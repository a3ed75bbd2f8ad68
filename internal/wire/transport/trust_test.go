package transport

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/must"
)

func TestClientAcceptsEachServedPinUntilItIsToldOtherwise(t *testing.T) {
	oldRoot, oldPin := newRoot(time.Now())
	_, newPin := newRoot(time.Now())
	address, requests := serve(t, must.Get(ServerConfig(oldRoot, "a", nil)))

	both := api.Pins{Signing: newPin, Served: []api.Pin{newPin, oldPin}}
	c := must.Get(NewClientWithPins([]string{address}, both, must.Get(pki.NewKey())))
	defer c.Close()
	derived := c.ForServer(api.Server{ID: "a"})
	defer derived.Close()
	must.Get(Call[api.KeyID](t.Context(), derived, http.MethodGet, "/", Nothing{}))

	// The derived client has an idle connection under the old root, which it must not use again.
	c.SetPins(api.OnlyPin(newPin))
	_, err := Call[api.KeyID](t.Context(), derived, http.MethodGet, "/", Nothing{})
	must.Fail(t, err, "")
	must.Equal(t, "requests", requests.Load(), 1)
}

func TestUpgradedConnectionEndsWhenItsPinIsDropped(t *testing.T) {
	root, pin := newRoot(time.Now())
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		must.Do(err)
		defer conn.Close()
		const answer = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n"
		must.Get(io.WriteString(conn, answer))
		_, _ = io.Copy(conn, conn) // It ends when the client closes the connection.
	}))
	server.TLS = must.Get(ServerConfig(root, "a", nil))
	server.StartTLS()
	defer server.Close()

	c := must.Get(NewClient([]string{server.Listener.Addr().String()}, pin, must.Get(pki.NewKey())))
	conn := must.Get(c.Upgrade(t.Context(), "/", "echo"))
	defer conn.Close()
	echo := func() error {
		if _, err := conn.Write([]byte{1}); err != nil {
			return err
		}
		_, err := conn.Read(make([]byte, 1))
		return err
	}

	c.SetPins(api.Pins{Signing: api.Pin{1}, Served: []api.Pin{{1}, pin}})
	must.Do(echo())
	c.SetPins(api.OnlyPin(api.Pin{1}))
	must.Fail(t, echo(), "", "closed")
}

func TestCertificateOfSuccessionIsNoServersCertificate(t *testing.T) {
	root, pin := newRoot(time.Now())
	next, _ := newRoot(time.Now())
	succession := must.Get(root.CertifySuccessor(next))
	underNext := must.Get(ServerCertificate(next, "a", nil))

	for name, certificate := range map[string]tls.Certificate{
		"as the leaf": {Certificate: [][]byte{succession.Raw, root.Cert().Raw}, PrivateKey: next.Key},
		"as an intermediate": {
			Certificate: [][]byte{underNext.Leaf.Raw, succession.Raw, root.Cert().Raw},
			PrivateKey:  underNext.PrivateKey,
		},
	} {
		config := ServerSettings()
		config.Certificates = []tls.Certificate{certificate}
		address, _ := serve(t, config)
		_, refused := errors.AsType[*PinError](call(t, pin, address))
		must.Equal(t, "refused "+name, refused, true)
	}
}

func FuzzPinInServerName(f *testing.F) {
	f.Add("a", []byte("pin"))
	f.Add("a.muster.invalid", []byte{})
	f.Fuzz(func(t *testing.T, text string, key []byte) {
		want := api.PinOf(key)
		for _, name := range []string{ServerName(want), ServerNameOf(want, text)} {
			got, _ := PinInServerName(name)
			must.Equal(t, "the pin in "+name, got, want)
		}
		if got, ok := PinInServerName(text); !ok {
			must.Equal(t, "the pin in another name", got, api.Pin{})
		}
	})
}
