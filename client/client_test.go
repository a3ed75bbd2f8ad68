package client

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/must"
)

func TestClientAuthenticatesWithTheAdministratorsKey(t *testing.T) {
	root := newRoot()
	server := startServer(t, root, func(w http.ResponseWriter, r *http.Request) {
		writeJSON(w, api.Status{ID: string(must.Get(transport.PeerKey(r.TLS)))})
	})
	credentials := newCredentials(root, server.address)

	status := must.Get(newClient(t, credentials).Status(t.Context()))

	key := must.Get(pki.ParseKey(credentials.Key))
	must.Equal(t, "the key that the server saw", api.KeyID(status.ID), must.Get(pki.KeyID(key.Public())))
}

func TestServerWithAnotherPinGetsNoRequest(t *testing.T) {
	trusted, other := newRoot(), newRoot()
	server := startServer(t, other, answerEmpty)
	c := newClient(t, newCredentials(trusted, server.address))

	must.Fail(t, errorOf(c.Grants(t.Context())), "", pinOf(trusted).String(), pinOf(other).String())
	must.Fail(t, errorOf(c.Status(t.Context())), "", pinOf(trusted).String(), pinOf(other).String())
	must.Equal(t, "requests", len(server.received()), 0)
}

func TestClientSkipsAddressesThatAreBrokenOrHaveAnotherPin(t *testing.T) {
	root := newRoot()
	other, working := startServer(t, newRoot(), answerEmpty), startServer(t, root, answerEmpty)
	c := newClient(t, newCredentials(root, startBrokenServer(t), other.address, working.address))

	must.Get(c.Grants(t.Context()))
	must.Equal(t, "requests to the working server", len(working.received()), 1)
	must.Equal(t, "requests to the server with another pin", len(other.received()), 0)
}

func TestErrorNamesEveryAddressThatFailed(t *testing.T) {
	first, second := startBrokenServer(t), startBrokenServer(t)
	c := newClient(t, newCredentials(newRoot(), first, second))
	must.Fail(t, errorOf(c.Grants(t.Context())), "", first, second)
}

func TestStatusAndDoctorNeverFailOverToAnotherServer(t *testing.T) {
	root := newRoot()
	own, other := startBrokenServer(t), startServer(t, root, answerEmpty)
	credentials := newCredentials(root, own)
	credentials.Others = []api.Server{{ID: "other", Addresses: []string{other.address}}}
	c := newClient(t, credentials)

	must.Get(c.Grants(t.Context()))
	must.Fail(t, errorOf(c.Status(t.Context())), "", own)
	must.Fail(t, errorOf(c.Doctor(t.Context())), "", own)
	must.Equal(t, "requests to the other server", len(other.received()), 1)
}

func TestRefusalIsReturnedAsAnAPIError(t *testing.T) {
	c, server := connect(t, answer(http.StatusTooManyRequests, `{
		"code": "rate_limited", "message": "slow down", "hint": "wait", "reference": "r1", "retryAfter": "5s",
		"problems": [{"document": "grant/g", "field": "spec.ttl", "message": "too long"}]
	}`))

	_, err := c.Apply(t.Context(), api.ApplyRequest{})

	must.Fail(t, err, api.CodeRateLimited, "slow down", "r1")
	refusal, _ := errors.AsType[*api.Error](err)
	must.Equal(t, "hint", refusal.Hint, "wait")
	must.Equal(t, "retryAfter", time.Duration(refusal.RetryAfter), 5*time.Second)
	must.Equal(t, "problem", refusal.Problems[0],
		api.Problem{Document: "grant/g", Field: "spec.ttl", Message: "too long"})
	must.Equal(t, "requests", len(server.received()), 1)
}

func TestMalformedResponseIsAnErrorWithoutACode(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"502":       answer(http.StatusBadGateway, "<html>"),
		"404":       answer(http.StatusNotFound, "{}"),
		"malformed": answer(http.StatusOK, `{"items": [`),
	} {
		c, _ := connect(t, handler)
		must.Fail(t, errorOf(c.Grants(t.Context())), "", want)
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	c, server := connect(t, http.RedirectHandler(api.PathBackup, http.StatusTemporaryRedirect).ServeHTTP)
	must.Fail(t, errorOf(c.Grants(t.Context())), "", "307")
	must.Equal(t, "requests", len(server.received()), 1)
}

func TestRequestOverTheLimitIsNotSent(t *testing.T) {
	c, server := connect(t, answerEmpty)
	const overhead = len(`{"name":""}`)
	atLimit := strings.Repeat("a", api.MaxRequestBytes-overhead)

	must.Fail(t, errorOf(c.Revoke(t.Context(), api.RemovalRequest{Name: atLimit + "a"})), api.CodeTooLarge, "1 MiB")
	must.Equal(t, "requests", len(server.received()), 0)

	must.Get(c.Revoke(t.Context(), api.RemovalRequest{Name: atLimit}))
}

func TestBackupReturnsTheBytesUnchanged(t *testing.T) {
	const content = "\x00\xff is not JSON"
	c, server := connect(t, answer(http.StatusOK, content))

	backup := must.Get(c.Backup(t.Context()))
	defer backup.Close()

	must.Equal(t, "backup", string(must.Get(io.ReadAll(backup))), content)
	must.Equal(t, "request", server.received()[0], "GET /v1/admin/backup")
}

func TestDialedConnectionCanBeReadAfterCloseWrite(t *testing.T) {
	c, server := connect(t, func(w http.ResponseWriter, r *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		must.Do(err)
		defer conn.Close()

		header := "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + r.Header.Get("Upgrade")
		_, _ = io.WriteString(conn, header+"\r\n\r\n")
		received, _ := io.ReadAll(buffered)
		_, _ = io.WriteString(conn, r.Header.Get("Upgrade")+" got "+string(received))
	})

	conn := must.Get(c.Dial(t.Context(), "a/b", "db&x=1"))
	defer conn.Close()
	must.Get(io.WriteString(conn, "hello"))
	must.Do(conn.CloseWrite())

	must.Equal(t, "reply", string(must.Get(io.ReadAll(conn))), api.StreamProtocol+" got hello")
	must.Equal(t, "request", server.received()[0], "GET /v1/admin/forward/a%2Fb?service=db%26x%3D1")
}
