package hubconfig

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/must"
)

// These tests use stand-ins for both API servers, so that they can cause each event exactly. The end-to-end tests run
// the example controller against real API servers.

// testContext ends with the test, or earlier if the test hangs.
func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// startHub starts a server that answers "USER at NAME", where USER is the common name of the client's certificate.
// For the path /watch it sends only the header, and keeps the response open.
func startHub(t *testing.T, name string) *httptest.Server {
	hub := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/watch" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			return
		}
		user := r.TLS.PeerCertificates[0].Subject.CommonName
		_, _ = io.WriteString(w, user+" at "+name) //nolint:gosec // only the test reads this, and not a browser
	}))
	hub.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert, MinVersion: tls.VersionTLS13}
	hub.Config.ErrorLog = log.New(io.Discard, "", 0) // one test makes the handshake fail
	hub.StartTLS()
	t.Cleanup(hub.Close)
	return hub
}

func newCA() pki.Keypair { return must.Get(pki.NewCA("ca", time.Now())) }

// newSecret returns the Secret that a cluster's agent would publish, with a new certificate for user.
func newSecret(hubURL string, hubCA *x509.Certificate, user string) *core.Secret {
	key := must.Get(pki.NewKey())
	profile := api.Profile{CommonName: user, Usages: []api.Usage{api.UsageClient}, TTL: api.Duration(time.Hour)}
	config := kubeconfig.Config{
		Server: hubURL,
		CAs:    pki.EncodeCerts(hubCA),
		Cert:   pki.EncodeCerts(must.Get(newCA().Sign(profile, key.Public(), time.Now()))),
		Key:    must.Get(pki.EncodeKey(key)),
	}
	return &core.Secret{
		TypeMeta:   meta.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: meta.ObjectMeta{Namespace: "muster", Name: api.HubSecret},
		Data: map[string][]byte{
			api.HubKubeconfigKey: must.Get(config.Encode()),
			api.HubClusterKey:    []byte("edge"),
		},
	}
}

func secretFor(hub *httptest.Server, user string) *core.Secret {
	return newSecret(hub.URL, hub.Certificate(), user)
}

// startSpoke starts an API server that allows only a list and a watch of the hub's Secret in namespace "muster". The
// list is always empty, and the watch sends each Secret from updates.
func startSpoke(t *testing.T, updates <-chan *core.Secret) *rest.Config {
	spoke := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		query := r.URL.Query()
		switch {
		case r.URL.Path != "/api/v1/namespaces/muster/secrets",
			query.Get("fieldSelector") != "metadata.name=hub-kubeconfig":
			w.WriteHeader(http.StatusForbidden)
		case query.Has("sendInitialEvents"):
			w.WriteHeader(http.StatusUnprocessableEntity) // the informer falls back to a list and a plain watch
		case query.Has("watch"):
			streamUpdates(r.Context(), w, updates)
		default:
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "SecretList", "metadata": {"resourceVersion": "1"}}`)
		}
	}))
	t.Cleanup(spoke.Close)

	config := &rest.Config{Host: spoke.URL}
	config.CAData = []byte(pki.EncodeCerts(spoke.Certificate()))
	return config
}

func streamUpdates(ctx context.Context, w http.ResponseWriter, updates <-chan *core.Secret) {
	for version := 2; ; version++ {
		_ = http.NewResponseController(w).Flush()
		select {
		case secret := <-updates:
			secret.ResourceVersion = fmt.Sprint(version)
			fmt.Fprintf(w, `{"type": "MODIFIED", "object": %s}`, must.Get(json.Marshal(secret)))
		case <-ctx.Done():
			return
		}
	}
}

func get(ctx context.Context, client *http.Client, url string) (*http.Response, error) {
	return client.Do(must.Get(http.NewRequestWithContext(ctx, http.MethodGet, url, nil)))
}

// whoAmI returns the hub's answer: "USER at NAME".
func whoAmI(ctx context.Context, client *http.Client, url string) string {
	response := must.Get(get(ctx, client, url))
	defer response.Body.Close()
	return string(must.Get(io.ReadAll(response.Body)))
}

func TestExistingClientMovesToTheNewCertificateAndAddress(t *testing.T) {
	first, second := startHub(t, "first"), startHub(t, "second")
	updates := make(chan *core.Secret, 1)
	spoke := startSpoke(t, updates)
	ctx := testContext(t)

	updates <- secretFor(first, "old")
	config, cluster, err := Follow(ctx, spoke, "muster")
	must.Do(err)
	must.Equal(t, "cluster", cluster, "edge")
	client := must.Get(rest.HTTPClientFor(config))
	must.Equal(t, "before the renewal", whoAmI(ctx, client, config.Host), "old at first")

	watch := must.Get(get(ctx, client, config.Host+"/watch"))
	defer watch.Body.Close()
	updates <- secretFor(second, "new")

	// The read ends when the connection with the old certificate is closed.
	_, _ = io.Copy(io.Discard, watch.Body)
	if ctx.Err() != nil {
		t.Fatal("the watch with the old certificate was not closed")
	}
	must.Equal(t, "after the renewal", whoAmI(ctx, client, config.Host), "new at second")
}

func TestFollowWaitsForAUsableSecret(t *testing.T) {
	hub := startHub(t, "hub")
	damaged := secretFor(hub, "user")
	damaged.Data = map[string][]byte{api.HubClusterKey: []byte("damaged")}
	updates := make(chan *core.Secret, 2)
	updates <- damaged
	updates <- secretFor(hub, "user")

	config, cluster, err := Follow(testContext(t), startSpoke(t, updates), "muster")

	must.Do(err)
	must.Equal(t, "cluster", cluster, "edge")
	must.Equal(t, "host", config.Host, hub.URL)
}

func TestFollowFailsAtOnceIfItMayNotReadTheSecret(t *testing.T) {
	_, _, err := Follow(testContext(t), startSpoke(t, nil), "other")
	must.Fail(t, err, "", "other/hub-kubeconfig")
	must.Equal(t, "the error is Forbidden", apierrors.IsForbidden(err), true)
}

func TestFollowStopsWaitingWhenItsContextEnds(t *testing.T) {
	cause := errors.New("shutting down")
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(cause)

	_, _, err := Follow(ctx, startSpoke(t, nil), "muster")

	must.Fail(t, err, "", "muster/hub-kubeconfig")
	must.Equal(t, "the error wraps the cause", errors.Is(err, cause), true)
}

func TestFollowLeavesTheCallersConfigUnchanged(t *testing.T) {
	spoke := startSpoke(t, nil)
	spoke.Timeout = time.Hour
	_, _, _ = Follow(testContext(t), spoke, "other")
	must.Equal(t, "timeout", spoke.Timeout, time.Hour)
}

func TestDamagedKubeconfigLeavesThePreviousCredentialsInUse(t *testing.T) {
	hub := startHub(t, "hub")
	transport := new(reloadingTransport)
	must.Do(transport.load(secretFor(hub, "user").Data[api.HubKubeconfigKey]))

	for name, content := range map[string][]byte{
		"empty":       nil,
		"not YAML":    []byte("{"),
		"without TLS": must.Get(kubeconfig.Config{Server: "http://" + hub.Listener.Addr().String()}.Encode()),
		"damaged key": must.Get(kubeconfig.Config{Server: hub.URL, Cert: "x", Key: "x"}.Encode()),
	} {
		if transport.load(content) == nil {
			t.Errorf("%s: the kubeconfig was accepted", name)
		}
		must.Equal(t, name, whoAmI(t.Context(), &http.Client{Transport: transport}, hub.URL), "user at hub")
	}
}

func TestUnchangedKubeconfigKeepsItsConnections(t *testing.T) {
	content := secretFor(startHub(t, "hub"), "user").Data[api.HubKubeconfigKey]
	transport := new(reloadingTransport)
	must.Do(transport.load(content))
	pool := transport.current.Load()

	must.Do(transport.load(content))

	must.Equal(t, "connection pool", transport.current.Load(), pool)
}

func TestHubWithACertificateFromAnotherCAIsRefused(t *testing.T) {
	hub := startHub(t, "hub")
	transport := new(reloadingTransport)
	must.Do(transport.load(newSecret(hub.URL, newCA().Cert(), "user").Data[api.HubKubeconfigKey]))

	_, err := get(t.Context(), &http.Client{Transport: transport}, hub.URL)

	must.Fail(t, err, "", "unknown authority")
}
