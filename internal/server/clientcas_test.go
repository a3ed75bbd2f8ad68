package server

import (
	"crypto/x509"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// test/e2e has the cases that need a real API server.

func certFile(t *testing.T, certs ...*x509.Certificate) string {
	return lab.WriteFile(t, filepath.Join(t.TempDir(), "ca.crt"), pki.EncodeCerts(certs...))
}

func (r running) adoptsFrom(t *testing.T, ca *x509.Certificate) bool {
	var k *keyset.Keyset
	must.Do(r.dir.Ledger.View(t.Context(), func(tx *ledger.Tx) (err error) {
		k, err = r.dir.Keysets.Get(tx, api.KeysetKubernetes)
		return err
	}))
	return slices.ContainsFunc(must.Get(r.cluster.ClientCAs(t.Context(), k)), ca.Equal)
}

func TestCAOfAProxyThatAsksForNoClientCertificateAdoptsNobody(t *testing.T) {
	proxy := httptest.NewUnstartedServer(http.NotFoundHandler())
	proxy.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	proxy.StartTLS()
	defer proxy.Close()
	config := newConfig(t)
	config.KubeServer, config.KubeServerCA = proxy.URL, certFile(t, proxy.Certificate())
	r := start(t, config)
	must.Equal(t, "it adopts", r.adoptsFrom(t, proxy.Certificate()), false)
	proxy.Close()
	must.Equal(t, "it adopts while the proxy is down", r.adoptsFrom(t, proxy.Certificate()), false)
}

func TestServerThatCannotAskTheClusterAdoptsFromTheCAsThatItsFlagsName(t *testing.T) {
	clients, front := must.Get(pki.NewCA("clients", time.Now())).Cert(), must.Get(pki.NewCA("front", time.Now())).Cert()
	config := newConfig(t)
	config.KubeServer, config.KubeServerCA = "https://127.0.0.1:"+lab.FreePort(t), certFile(t, clients, front)
	r := start(t, config)
	must.Equal(t, "--kube-server-ca adopts", r.adoptsFrom(t, clients), true)
	r.stop()

	config.KubeClientCA = certFile(t, clients)
	r = start(t, config)
	must.Equal(t, "with --kube-client-ca", [2]bool{r.adoptsFrom(t, clients), r.adoptsFrom(t, front)},
		[2]bool{true, false})
}
