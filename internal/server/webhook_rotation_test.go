package server

import (
	"crypto"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// test/e2e rotates the root under a real API server.

// webhookFile is what `muster kube setup` would write now.
func (r running) webhookFile(t *testing.T, key crypto.Signer) api.WebhookResponse {
	request := api.WebhookRequest{Key: must.Get(pki.KeyID(key.Public())), Host: "cp-1"}
	return *must.Get(r.adminUnderSigningPin(t).AllowWebhook(t.Context(), request))
}

// apiServerWith returns a client that verifies the webhook as an API server does. It connects from 127.0.0.host, and
// opens a new connection for each request.
func apiServerWith(file api.WebhookResponse, key crypto.Signer, host byte) apiServer {
	cert := must.Get(pki.KeyOnlyCert(key.Public()))
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, host)}}
	connections := &http.Transport{
		DialContext:       dialer.DialContext,
		DisableKeepAlives: true,
		TLSClientConfig: &tls.Config{
			ServerName:   file.ServerName,
			RootCAs:      pki.Pool(must.Get(pki.ParseCerts(file.CABundle))),
			Certificates: []tls.Certificate{{Certificate: [][]byte{cert.Raw}, PrivateKey: key}},
		},
	}
	return apiServer{
		key:    must.Get(pki.KeyID(key.Public())),
		url:    "https://" + file.Address + kube.WebhookPath,
		client: &http.Client{Transport: connections, Timeout: lab.Timeout},
	}
}

// askUntilTrusting returns once the store says that the key's API servers trust so many roots.
func (r running) askUntilTrusting(t *testing.T, a apiServer, roots int) {
	t.Helper()
	admin := r.adminUnderSigningPin(t)
	lab.Await(t, "the roots to be recorded", func() error {
		if err := a.ask(); err != nil {
			return err
		}
		return errorUnless(len(must.Get(admin.WebhookKey(t.Context(), a.key.Short())).Roots) == roots)
	})
}

func (r running) mustBlock(t *testing.T, step api.RotateStep, says ...string) {
	t.Helper()
	_, err := r.tryRootStep(t, api.RotateRequest{Step: step})
	must.Fail(t, err, api.CodeBlocked, says...)
}

func TestRotationWaitsUntilTheRunningAPIServerTrustsTheNewRoot(t *testing.T) {
	r, key := start(t, webhookConfig(t)), must.Get(pki.NewKey())
	before := apiServerWith(r.webhookFile(t, key), key, 1)
	r.askUntilTrusting(t, before, 1)
	name := before.key.Short() + " (cp-1)"

	// A file that has been handed out does not count.
	r.stageRoot(t)
	during := apiServerWith(r.webhookFile(t, key), key, 1)
	must.Do(before.ask())
	r.mustBlock(t, api.RotatePromote, "do not trust the new root", name, "muster kube setup --apply")
	r.awaitDiagnosis(t, "webhook keys", "warn: the API servers with these keys were not seen to trust the new root")

	r.askUntilTrusting(t, during, 2)
	r.takeRootStep(t, api.RotatePromote)
	must.Equal(t, "the file after promote", r.webhookFile(t, key).ServerName, serverNameOf(during))

	// The API server is rolled back to its old file, which still works.
	r.askUntilTrusting(t, before, 1)
	r.mustBlock(t, api.RotateRetire, name)

	r.askUntilTrusting(t, during, 2)
	must.Contain(t, r.takeRootStep(t, api.RotateRetire), "trust the removed root", name)
	must.Do(during.ask())
	r.awaitDiagnosis(t, "webhook keys", "still trust a root that was removed")

	after := apiServerWith(r.webhookFile(t, key), key, 1)
	r.askUntilTrusting(t, after, 1)
	r.admin = r.adminUnderSigningPin(t)
	must.Equal(t, "doctor's results", r.diagnosis(t, "webhook keys"), "")

	// Both files that have the second root work during the next rotation.
	r.stageRoot(t)
	must.Get(r.tryRootStep(t, api.RotateRequest{Step: api.RotatePromote, Force: true}))
	must.Do(during.ask())
	must.Do(after.ask())
}

func TestAPIServerThatTrustsOnlyTheNewRootWorksWithABackupFromBeforeRetire(t *testing.T) {
	config, key := webhookConfig(t), must.Get(pki.NewKey())
	config.WebhookListen = "127.0.0.1:" + lab.FreePort(t)
	r := start(t, config)
	r.stageRoot(t)
	r.askUntilTrusting(t, apiServerWith(r.webhookFile(t, key), key, 1), 2)
	r.takeRootStep(t, api.RotatePromote)
	r.stop()
	earlier := config
	earlier.DataDir = t.TempDir()
	must.Do(os.CopyFS(earlier.DataDir, os.DirFS(config.DataDir)))

	r = start(t, config)
	r.takeRootStep(t, api.RotateRetire)
	a := apiServerWith(r.webhookFile(t, key), key, 1)
	r.stop()

	start(t, earlier)
	must.Do(a.ask())
}

func serverNameOf(a apiServer) string {
	return a.client.Transport.(*http.Transport).TLSClientConfig.ServerName
}

func TestFileFromAnAbortedRotationWorksButDoesNotCountForTheNext(t *testing.T) {
	r, key := start(t, webhookConfig(t)), must.Get(pki.NewKey())
	r.stageRoot(t)
	a := apiServerWith(r.webhookFile(t, key), key, 1)
	r.askUntilTrusting(t, a, 2)

	must.Contain(t, r.takeRootStep(t, api.RotateAbort), "trust the removed root")
	must.Do(a.ask())
	r.stageRoot(t)
	must.Do(a.ask())
	r.mustBlock(t, api.RotatePromote, a.key.Short())
}

func TestServerNameAloneDoesNotShowThatAnAPIServerTrustsTheNewRoot(t *testing.T) {
	r, key := start(t, webhookConfig(t)), must.Get(pki.NewKey())
	file := r.webhookFile(t, key)
	next := r.stageRoot(t)
	lab.Await(t, "the certificates", func() error { return errorUnless(slices.Contains(r.roots.Ready(), next)) })

	file.ServerName = r.webhookFile(t, key).ServerName
	must.Fail(t, apiServerWith(file, key, 1).ask(), "", "unknown authority")
	r.mustBlock(t, api.RotatePromote, "was seen to trust the new root")
}

// An API server can connect before this server has signed its certificate under the staged root.
func TestOpenConnectionOfAnAPIServerMovesToTheNewRoot(t *testing.T) {
	r, key := start(t, webhookConfig(t)), must.Get(pki.NewKey())
	next, file := must.Get(pki.NewCA("next", time.Now())), r.webhookFile(t, key)
	file.ServerName = kube.RootID(r.pin) + "-" + next.ID() + "." + kube.WebhookDomain
	file.CABundle += pki.EncodeCerts(next.Cert())

	a := apiServerWith(file, key, 1)
	connections := a.client.Transport.(*http.Transport)
	connections.DisableKeepAlives = false
	connections.ForceAttemptHTTP2 = true
	defer connections.CloseIdleConnections()
	var hasAcceptedNext atomic.Bool
	connections.TLSClientConfig.VerifyConnection = func(state tls.ConnectionState) error {
		hasAcceptedNext.Store(state.VerifiedChains[0][1].Equal(next.Cert()))
		return nil
	}
	must.Do(a.ask())

	ca := api.KeysetRequest{Cert: pki.EncodeCerts(next.Cert()), Key: must.Get(pki.EncodeKey(next.Key))}
	must.Get(r.tryRootStep(t, api.RotateRequest{Step: api.RotateStage, KeysetRequest: ca}))
	lab.Await(t, "a connection under the new root", func() error {
		return errors.Join(a.ask(), errorUnless(hasAcceptedNext.Load()))
	})
	r.askUntilTrusting(t, a, 2)
}

func TestEveryAPIServerThatSharesAKeyMustTrustTheNewRoot(t *testing.T) {
	r, key := start(t, webhookConfig(t)), must.Get(pki.NewKey())
	r.askUntilTrusting(t, apiServerWith(r.webhookFile(t, key), key, 2), 1)
	r.stageRoot(t)
	file := r.webhookFile(t, key)

	r.askUntilRecorded(t, apiServerWith(file, key, 1))
	r.mustBlock(t, api.RotatePromote, "do not trust the new root")
	r.askUntilTrusting(t, apiServerWith(file, key, 2), 2)
	r.takeRootStep(t, api.RotatePromote)
}

func TestUnusedWebhookKeyBlocksARotationUntilItIsDeletedOrSkipped(t *testing.T) {
	config, setAhead := withClock(webhookConfig(t))
	r := start(t, config)
	unused := r.allowedAPIServer(t, "gone", true)
	r.stop()

	// This server has no webhook, but another server of the store could.
	config.WebhookListen = ""
	r = start(t, config)
	r.stageRoot(t)
	r.mustBlock(t, api.RotatePromote, unused.key.Short()+" (gone)", "muster delete webhook-key")

	setAhead(2 * time.Hour)
	skipping := api.RotateRequest{Step: api.RotatePromote, IgnoreOffline: api.Duration(time.Hour)}
	must.Contain(t, must.Get(r.tryRootStep(t, skipping)), "skipped as offline", unused.key.Short())

	r.mustBlock(t, api.RotateRetire, unused.key.Short())
	must.Do(r.admin.DeleteWebhookKey(t.Context(), api.WebhookKeyDeletion{Name: unused.key.Short()}))
	r.takeRootStep(t, api.RotateRetire)
}

func TestDoctorFailsForAnAPIServerThatAForcedRotationLeftBehind(t *testing.T) {
	r, key := start(t, webhookConfig(t)), must.Get(pki.NewKey())
	a := apiServerWith(r.webhookFile(t, key), key, 1)
	r.askUntilTrusting(t, a, 1)

	r.stageRoot(t)
	must.Get(r.tryRootStep(t, api.RotateRequest{Step: api.RotatePromote, Force: true}))
	must.Do(a.ask())
	must.Get(r.tryRootStep(t, api.RotateRequest{Step: api.RotateRetire, Force: true}))
	must.Fail(t, a.ask(), "", "unknown authority")
	r.awaitDiagnosis(t, "webhook keys", "fail: the API servers with these keys trust none of the server's roots")
}
