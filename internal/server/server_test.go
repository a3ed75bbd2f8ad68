package server

import (
	"bytes"
	"context"
	"crypto"
	"crypto/tls"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/storetest"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

type running struct {
	*Server
	admin *client.Client
	stop  func()
}

func newConfig(t *testing.T) Config {
	return Config{DataDir: filepath.Join(t.TempDir(), "data"), Listen: "127.0.0.1:0", Log: slog.New(slog.DiscardHandler)}
}

// logToFile returns the file that the server's whole log will be in.
func logToFile(t *testing.T, config *Config) string {
	file := must.Get(os.Create(filepath.Join(t.TempDir(), "log")))
	t.Cleanup(func() { must.Do(file.Close()) })
	config.Log = slog.New(slog.NewTextHandler(file, &slog.HandlerOptions{Level: slog.LevelDebug}))
	return file.Name()
}

func start(t *testing.T, config Config) running {
	s := must.Get(Open(t.Context(), config))
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { must.Do(s.Serve(ctx)) })
	r := running{Server: s, admin: must.Get(client.Open(s.adminPath()))}
	r.stop = sync.OnceFunc(func() {
		r.admin.Close()
		cancel()
		serving.Wait()
		must.Do(s.Close())
	})
	t.Cleanup(r.stop)
	return r
}

// send makes a request as the holder of key, or with nil as nobody.
func (r running) send(t *testing.T, key crypto.Signer, method, path string, body io.Reader) (refusal api.Error) {
	config := must.Get(transport.ClientConfig(r.pin, must.Get(pki.NewKey())))
	if config.Certificates = []tls.Certificate{}; key != nil {
		config = must.Get(transport.ClientConfig(r.pin, key))
	}
	c := http.Client{Transport: &http.Transport{TLSClientConfig: config}}
	defer c.CloseIdleConnections()
	response := must.Get(c.Do(must.Get(http.NewRequestWithContext(t.Context(), method, "https://"+r.addresses.local+path, body))))
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		must.Do(json.NewDecoder(response.Body).Decode(&refusal))
		must.Equal(t, "status", response.StatusCode, refusal.Code.HTTPStatus())
	}
	return refusal
}

func (r running) joinWith(t *testing.T, key crypto.Signer, token string) api.Error {
	request := api.JoinRequest{Grant: "g", Name: "a", Evidence: rostertest.Token(token)}
	return r.send(t, key, http.MethodPost, api.PathJoin, bytes.NewReader(must.Get(json.Marshal(request))))
}

func (r running) token(t *testing.T) string {
	must.Get(r.admin.Apply(t.Context(), api.ApplyRequest{Grants: []api.Grant{rostertest.Document("g", lab.Token)}}))
	return must.Get(api.ParseTicket(must.Get(r.admin.MintTicket(t.Context(), api.TicketRequest{Grant: "g"})).Ticket)).Token
}

func TestRequestOverTheLimitIsRefused(t *testing.T) {
	r, key := start(t, newConfig(t)), must.Get(pki.NewKey())
	request := func(size int) string { return `{"grant":"g"}` + strings.Repeat(" ", size-13) }
	send := func(body io.Reader) api.Error { return r.send(t, key, http.MethodPost, api.PathJoin, body) }
	must.Equal(t, "at the limit", send(strings.NewReader(request(api.MaxRequestBytes))).Code, api.CodeUnknownGrant)
	must.Contain(t, send(strings.NewReader(request(api.MaxRequestBytes+1))).Message, "too large", "1 MiB")
	must.Equal(t, "of unstated length", send(io.MultiReader(strings.NewReader(request(api.MaxRequestBytes+1)))).Code, api.CodeTooLarge)
}

func TestUnknownFieldsAreIgnoredFromAgentsAndRefusedFromAdministrators(t *testing.T) {
	r := start(t, newConfig(t))
	r.token(t)
	const body = `{"grant": "g", "later": 1}`
	must.Equal(t, "join", r.send(t, must.Get(pki.NewKey()), http.MethodPost, api.PathJoin, strings.NewReader(body)).Code, "")
	must.Contain(t, r.send(t, must.Get(r.adminKey(t.Context())), http.MethodPost, api.PathTickets, strings.NewReader(body)).Message, "later")
}

func TestForgerLearnsOnlyAReferenceToTheLog(t *testing.T) {
	config := newConfig(t)
	logFile := logToFile(t, &config)
	r := start(t, config)
	id, secret, _ := strings.Cut(r.token(t), ".")

	wrongSecret := r.joinWith(t, must.Get(pki.NewKey()), id+"."+strings.Repeat("a", 26))
	wrongID := r.joinWith(t, must.Get(pki.NewKey()), "aaaaaaaaaa."+secret)
	must.Equal(t, "code", wrongID.Code, api.CodeNotGenuine)
	must.Equal(t, "what the two are told", wrongSecret.Message+wrongSecret.Hint, wrongID.Message+wrongID.Hint)
	log := lab.ReadFile(t, logFile)
	must.Contain(t, log, wrongSecret.Reference+` reason="the secret is not that of ticket `+id, wrongID.Reference+` reason="there is no ticket`)
	if strings.Contains(log+lab.ReadFile(t, r.path(storeFile)), secret) {
		t.Error("the secret is in the log or the store")
	}
}

func TestFailingStoreAsksForARetry(t *testing.T) {
	config, faulty := newConfig(t), new(storetest.Faulty)
	config.WrapStore = func(s store.Store) store.Store { faulty.Store = s; return faulty }
	r, key := start(t, config), must.Get(pki.NewKey())
	token := r.token(t)
	faulty.FailAfter(0, storetest.Lost)
	must.Equal(t, "first try", r.joinWith(t, key, token).Code, api.CodeUnavailable)
	must.Equal(t, "second try", r.joinWith(t, key, token).Code, "")
}

func TestFirstStartCanBeCutAtEveryCommit(t *testing.T) {
	for _, fault := range storetest.Faults {
		for at := 0; ; at++ {
			config := newConfig(t)
			failing := config
			failing.WrapStore = func(s store.Store) store.Store {
				faulty := &storetest.Faulty{Store: s}
				faulty.FailAfter(at, fault)
				return faulty
			}
			if s, err := Open(t.Context(), failing); err == nil {
				must.Do(s.Close())
				must.Equal(t, "commits of a first start", at, 3)
				break
			}
			must.Get(start(t, config).admin.Status(t.Context()))
		}
	}
}

func TestLostAdminFileIsReplacedAndItsKeyShutOut(t *testing.T) {
	config := newConfig(t)
	first := start(t, config)
	oldKey := must.Get(first.adminKey(t.Context()))
	first.stop()
	second := start(t, config)
	must.Equal(t, "pin", second.pin, first.pin)
	must.Equal(t, "after a restart", second.send(t, oldKey, http.MethodGet, api.PathStatus, nil).Code, "")
	second.stop()

	must.Do(os.Remove(first.adminPath()))
	third := start(t, config)
	must.Get(third.admin.Status(t.Context()))
	must.Equal(t, "after the file was lost", third.send(t, oldKey, http.MethodGet, api.PathStatus, nil).Code, api.CodeForbidden)
}

func TestStoreThatCannotBeOpenedIsLeftUntouched(t *testing.T) {
	config := newConfig(t)
	r := start(t, config)
	token := strings.TrimSpace(lab.ReadFile(t, r.path(tokenFile)))
	r.stop()
	refused := func(says string) {
		t.Helper()
		before := lab.ReadFile(t, r.path(storeFile))
		_, err := Open(t.Context(), config)
		must.Fail(t, err, api.CodeInvalid, says)
		must.Equal(t, "store is unchanged", lab.ReadFile(t, r.path(storeFile)) == before, true)
	}
	must.Do(os.Remove(r.path(tokenFile)))
	refused("sealed")
	config.TokenFile = lab.WriteFile(t, filepath.Join(t.TempDir(), "token"), "another token")
	refused("token is wrong")
	lab.WriteFile(t, config.TokenFile, " \n")
	refused("empty")

	lab.WriteFile(t, config.TokenFile, "\ufeff# the server token\r\n"+token+" \r\n\r\n")
	r = start(t, config)
	must.Do(r.ledger.Update(t.Context(), func(tx *ledger.Tx) error {
		headers.Put(tx, headerName, &header{Format: storeFormat + 1})
		return nil
	}))
	r.stop()
	refused("format")
}

func TestWebhookAnswersOnlyTheKeyFromKubeSetup(t *testing.T) {
	config := newConfig(t)
	config.WebhookListen = "127.0.0.1:0"
	r, allowed, member := start(t, config), must.Get(pki.NewKey()), must.Get(pki.NewKey())
	r.joinWith(t, member, r.token(t))
	address := must.Get(r.admin.AllowWebhook(t.Context(), api.WebhookRequest{Key: must.Get(pki.KeyID(allowed.Public()))})).Address
	ask := func(key crypto.Signer, user string) (string, error) {
		c := http.Client{Transport: &http.Transport{TLSClientConfig: must.Get(transport.ClientConfig(r.pin, key))}}
		defer c.CloseIdleConnections()
		response, err := c.Post("https://"+address+"/authorize", "application/json", strings.NewReader(`{"spec": {"user": "`+user+`"}}`))
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		return string(must.Get(io.ReadAll(response.Body))), nil
	}
	for _, key := range []crypto.Signer{member, must.Get(r.adminKey(t.Context()))} {
		if answer, err := ask(key, "system:node:a"); err == nil {
			t.Errorf("another key was told %s", answer)
		}
	}
	must.Contain(t, r.enforcementWarning(), "no API server is asking")
	must.Contain(t, must.Get(ask(allowed, "system:node:a")), `"denied":true`)
	must.Contain(t, must.Get(ask(allowed, "system:node:other")), `"status":{"allowed":false}`)
	must.Equal(t, "warning", r.enforcementWarning(), "")
	must.Equal(t, "on the admin API", r.send(t, allowed, http.MethodGet, api.PathStatus, nil).Code, api.CodeForbidden)
}

func TestLinkIsForKnownKeysAndEndsWithTheirStanding(t *testing.T) {
	r, key := start(t, newConfig(t)), must.Get(pki.NewKey())
	open := func() (*link.Link, error) {
		conn, err := must.Get(transport.NewClient([]string{r.addresses.local}, r.pin, key)).Upgrade(t.Context(), api.PathLink, api.LinkProtocol)
		if err != nil {
			return nil, err
		}
		l := must.Get(link.Open(conn))
		return l, l.AwaitNudge()
	}
	_, err := open()
	must.Fail(t, err, api.CodeUnknownMember)
	r.joinWith(t, key, r.token(t))

	var held []*link.Link
	for range maxLinksPerKey + 1 {
		held = append(held, must.Get(open()))
	}
	<-held[0].Done()
	must.Equal(t, "connected", must.Get(r.admin.Member(t.Context(), "a")).Connected, true)
	must.Get(r.admin.Revoke(t.Context(), api.RemovalRequest{Name: "a"}))
	for _, l := range held {
		<-l.Done()
	}
	_, err = open()
	must.Fail(t, err, api.CodeRevoked)
}
