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
	"github.com/muster-k8s/muster/internal/server/datadir"
	"github.com/muster-k8s/muster/internal/server/links"
	"github.com/muster-k8s/muster/internal/server/part"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
	"github.com/muster-k8s/muster/internal/storage/store/storetest"
	"github.com/muster-k8s/muster/internal/wire/link"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// running is a server that a test has started.
type running struct {
	*Server
	// pin and address are how the test's machines reach the server.
	pin     api.Pin
	address string
	admin   *client.Client
	stop    func()
}

// adminKey returns the key that is in the server's admin.yaml now.
func (r running) adminKey() crypto.Signer {
	return must.Get(pki.ParseKey(must.Get(client.ReadCredentials(r.dir.File(AdminFile))).Key))
}

// revocationWarnings returns what the parts would say about a revoked cluster.
func (r running) revocationWarnings(t *testing.T) string {
	revocation := &part.Revocation{Name: "a", Role: api.RoleCluster, Outcome: new(api.Outcome)}
	r.parts.AfterRevoke(t.Context(), revocation)
	return strings.Join(revocation.Outcome.Warnings, "\n")
}

func newConfig(t *testing.T) Config {
	return Config{
		DataDir: filepath.Join(t.TempDir(), "data"),
		Listen:  "127.0.0.1:0",
		Log:     slog.New(slog.DiscardHandler),
	}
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
	r := running{Server: s, pin: s.roots.Pins().Signing, address: s.addresses.Local}
	r.admin = must.Get(client.Open(s.dir.File(AdminFile)))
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
func (r running) send(t *testing.T, key crypto.Signer, method, path string, body io.Reader) api.Error {
	_, refusal := r.exchange(t, key, method, path, body)
	return refusal
}

// exchange sends one request, and returns either the answer or the refusal.
func (r running) exchange(
	t *testing.T, key crypto.Signer, method, path string, body io.Reader,
) (answer string, refusal api.Error) {
	var config *tls.Config
	if key != nil {
		config = must.Get(transport.ClientConfig(r.pin, key))
	} else {
		config = must.Get(transport.ClientConfig(r.pin, must.Get(pki.NewKey())))
		config.Certificates = []tls.Certificate{}
	}
	// Some tests make thousands of handshakes, and the default key exchange is slow under the race detector.
	config.CurvePreferences = []tls.CurveID{tls.CurveP256}
	c := http.Client{Transport: &http.Transport{TLSClientConfig: config}}
	defer c.CloseIdleConnections()
	request := must.Get(http.NewRequestWithContext(t.Context(), method, "https://"+r.address+path, body))
	response := must.Get(c.Do(request))
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		must.Do(json.NewDecoder(response.Body).Decode(&refusal))
		must.Equal(t, "status", response.StatusCode, refusal.Code.HTTPStatus())
		return "", refusal
	}
	return string(must.Get(io.ReadAll(response.Body))), refusal
}

func (r running) joinWith(t *testing.T, key crypto.Signer, token string) api.Error {
	request := api.JoinRequest{Grant: "g", Name: "a", Evidence: rostertest.Token(token)}
	return r.send(t, key, http.MethodPost, api.PathJoin, bytes.NewReader(must.Get(json.Marshal(request))))
}

func (r running) token(t *testing.T) string {
	must.Get(r.admin.Apply(t.Context(), api.ApplyRequest{Grants: []api.Grant{rostertest.Document("g", lab.Token)}}))
	minted := must.Get(r.admin.MintTicket(t.Context(), api.TicketRequest{Grant: "g"}))
	return must.Get(api.ParseTicket(minted.Ticket)).Token
}

func TestRequestOverTheLimitIsRefused(t *testing.T) {
	r, key := start(t, newConfig(t)), must.Get(pki.NewKey())
	request := func(size int) string { return `{"grant":"g"}` + strings.Repeat(" ", size-13) }
	send := func(body io.Reader) api.Error { return r.send(t, key, http.MethodPost, api.PathJoin, body) }
	must.Equal(t, "at the limit", send(strings.NewReader(request(api.MaxRequestBytes))).Code, api.CodeUnknownGrant)
	must.Contain(t, send(strings.NewReader(request(api.MaxRequestBytes+1))).Message, "too large", "1 MiB")
	unstated := io.MultiReader(strings.NewReader(request(api.MaxRequestBytes + 1)))
	must.Equal(t, "of unstated length", send(unstated).Code, api.CodeTooLarge)
}

func TestUnknownFieldsAreIgnoredFromAgentsAndRefusedFromAdministrators(t *testing.T) {
	r := start(t, newConfig(t))
	r.token(t)
	const body = `{"grant": "g", "later": 1}`
	join := r.send(t, must.Get(pki.NewKey()), http.MethodPost, api.PathJoin, strings.NewReader(body))
	must.Equal(t, "join", join.Code, "")
	must.Contain(t, r.send(t, r.adminKey(), http.MethodPost, api.PathTickets, strings.NewReader(body)).Message, "later")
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
	must.Contain(t, log, wrongSecret.Reference+` reason="the secret does not match ticket `+id)
	must.Contain(t, log, wrongID.Reference+` reason="there is no ticket`)
	if strings.Contains(log+lab.ReadFile(t, r.dir.File(datadir.StoreFile)), secret) {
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
	oldKey := first.adminKey()
	first.stop()
	second := start(t, config)
	must.Equal(t, "pin", second.pin, first.pin)
	must.Equal(t, "after a restart", second.send(t, oldKey, http.MethodGet, api.PathStatus, nil).Code, "")
	second.stop()

	must.Do(os.Remove(first.dir.File(AdminFile)))
	third := start(t, config)
	must.Get(third.admin.Status(t.Context()))
	refusal := third.send(t, oldKey, http.MethodGet, api.PathStatus, nil)
	must.Equal(t, "after the file was lost", refusal.Code, api.CodeForbidden)
}

func TestStoreThatCannotBeOpenedIsLeftUntouched(t *testing.T) {
	config := newConfig(t)
	r := start(t, config)
	token := strings.TrimSpace(lab.ReadFile(t, r.dir.File(datadir.TokenFile)))
	r.stop()
	refused := func(says string) {
		t.Helper()
		before := lab.ReadFile(t, r.dir.File(datadir.StoreFile))
		_, err := Open(t.Context(), config)
		must.Fail(t, err, api.CodeInvalid, says)
		must.Equal(t, "store is unchanged", lab.ReadFile(t, r.dir.File(datadir.StoreFile)) == before, true)
	}
	must.Do(os.Remove(r.dir.File(datadir.TokenFile)))
	refused("is encrypted")
	config.TokenFile = lab.WriteFile(t, filepath.Join(t.TempDir(), "token"), "another token")
	refused("token is wrong")
	lab.WriteFile(t, config.TokenFile, " \n")
	refused("empty")

	lab.WriteFile(t, config.TokenFile, "\ufeff# the server token\r\n"+token+" \r\n\r\n")
	r = start(t, config)
	must.Do(r.dir.Ledger.Update(t.Context(), func(tx *ledger.Tx) error {
		ledger.Table[json.RawMessage]("meta/").Put(tx, "header", new(json.RawMessage(`{"format": 9}`)))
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
	allowance := api.WebhookRequest{Key: must.Get(pki.KeyID(allowed.Public()))}
	address := must.Get(r.admin.AllowWebhook(t.Context(), allowance)).Address
	ask := func(key crypto.Signer, user string) (string, error) {
		c := http.Client{Transport: &http.Transport{TLSClientConfig: must.Get(transport.ClientConfig(r.pin, key))}}
		defer c.CloseIdleConnections()
		review := strings.NewReader(`{"spec": {"user": "` + user + `"}}`)
		response, err := c.Post("https://"+address+"/authorize", "application/json", review)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		return string(must.Get(io.ReadAll(response.Body))), nil
	}
	for _, key := range []crypto.Signer{member, r.adminKey()} {
		if answer, err := ask(key, "system:node:a"); err == nil {
			t.Errorf("another key was told %s", answer)
		}
	}
	must.Contain(t, r.revocationWarnings(t), "no API server is asking")
	must.Contain(t, must.Get(ask(allowed, "system:node:a")), `"denied":true`)
	must.Contain(t, must.Get(ask(allowed, "system:node:other")), `"status":{"allowed":false}`)
	must.Equal(t, "warning", r.revocationWarnings(t), "")
	must.Equal(t, "on the admin API", r.send(t, allowed, http.MethodGet, api.PathStatus, nil).Code, api.CodeForbidden)
}

func TestLinkIsForKnownKeysAndEndsWithTheirStanding(t *testing.T) {
	r, key := start(t, newConfig(t)), must.Get(pki.NewKey())
	open := func() (*link.Link, error) {
		connection := must.Get(transport.NewClient([]string{r.address}, r.pin, key))
		conn, err := connection.Upgrade(t.Context(), api.PathLink, api.LinkProtocol)
		if err != nil {
			return nil, err
		}
		l := must.Get(link.Open(conn))
		return l, l.AwaitSyncRequest()
	}
	_, err := open()
	must.Fail(t, err, api.CodeUnknownMember)
	r.joinWith(t, key, r.token(t))

	var held []*link.Link
	for range links.MaxPerKey + 1 {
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
