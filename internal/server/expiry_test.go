package server

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// caLasting returns a CA that expires after some days, signed by the parent or else by itself.
func caLasting(name string, days int, key crypto.Signer, parent *pki.Keypair) pki.Keypair {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Now().AddDate(-1, 0, 0),
		NotAfter:              time.Now().AddDate(0, 0, days),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
	if parent == nil {
		parent = &pki.Keypair{Chain: []*x509.Certificate{template}, Key: key}
	}
	der := must.Get(x509.CreateCertificate(rand.Reader, template, parent.Cert(), key.Public(), parent.Key))
	return pki.Keypair{Chain: []*x509.Certificate{must.Get(x509.ParseCertificate(der))}, Key: key}
}

// diagnosis returns a line for each result of one of the server's checks.
func (r running) diagnosis(t *testing.T, name string) string {
	var lines strings.Builder
	for _, check := range must.Get(r.admin.Doctor(t.Context())) {
		if check.Name == name {
			fmt.Fprintf(&lines, "%s: %s; fix: %s\n", check.Verdict, check.Detail, check.Fix)
		}
	}
	return lines.String()
}

func (r running) scrape(t *testing.T) string {
	url := "http://" + r.listeners.metrics.Addr().String() + "/metrics"
	response := must.Get(http.DefaultClient.Do(must.Get(http.NewRequestWithContext(t.Context(), "GET", url, nil))))
	defer response.Body.Close()
	return string(must.Get(io.ReadAll(response.Body)))
}

func TestExpiryOfEveryCAIsInDoctorAndTheMetrics(t *testing.T) {
	newCA := func(name string, days int, parent *pki.Keypair) pki.Keypair {
		return caLasting(name, days, must.Get(pki.NewKey()), parent)
	}
	company := newCA("company", 30, nil)
	signing, front, clients := newCA("cluster", 400, &company), newCA("front", -1, nil), newCA("clients", 10, nil)
	outdated, staged := newCA("renewed", -1, nil), newCA("staged", 20, nil)
	renewed := caLasting("renewed", 500, outdated.Key, nil)

	config := newConfig(t)
	config.MetricsListen = "127.0.0.1:0"
	config.KubeCACert = certFile(t, signing.Cert(), company.Cert())
	config.KubeCAKey = lab.WriteFile(t, filepath.Join(t.TempDir(), "ca.key"), must.Get(pki.EncodeKey(signing.Key)))
	config.KubeServerCA = certFile(t, front.Cert(), outdated.Cert(), renewed.Cert())
	config.KubeClientCA = certFile(t, clients.Cert(), signing.Cert())
	r := start(t, config)
	must.Get(r.admin.CreateKeyset(t.Context(), api.KeysetRequest{Name: "etcd"}))
	must.Get(r.admin.Rotate(t.Context(), api.RotateRequest{Step: api.RotateStage, KeysetRequest: api.KeysetRequest{
		Name: "etcd", Cert: pki.EncodeCerts(staged.Cert()), Key: must.Get(pki.EncodeKey(staged.Key)),
	}}))

	diagnosis := r.diagnosis(t, "expiry")
	must.Contain(t, diagnosis,
		"ok: the CA of keyset root lasts", "ok: the CA of keyset kubernetes lasts", "ok: the CA of keyset etcd lasts",
		"warn: the staged CA of keyset etcd", "muster ca rotate abort etcd",
		`warn: the issuer "CN=company" in the chain of keyset kubernetes`,
		`fail: the trusted CA "CN=front" in the bundle of keyset kubernetes expired`, "--kube-server-ca",
		`warn: the CA "CN=clients" in --kube-client-ca`,
		"ok: the server trusts 1 other CA, valid until "+renewed.Cert().NotAfter.Format(time.DateOnly))
	must.Equal(t, "results", strings.Count(diagnosis, "\n"), 8)

	scraped := r.scrape(t)
	must.Contain(t, scraped, `muster_ca_expiry_timestamp_seconds{keyset="root"}`)
	uses := map[string]pki.Keypair{"signing": signing, "issuer": company, "trusted": renewed, "client": clients}
	for use, ca := range uses {
		must.Contain(t, scraped,
			fmt.Sprintf(`muster_ca_certificate_expiry_timestamp_seconds{keypair=%q,keyset="kubernetes",use=%q} %g`,
				ca.ID(), use, float64(ca.Cert().NotAfter.Unix())))
	}
}

func TestDoctorWarnsBeforeTheRootExpiresAndFailsAfterwards(t *testing.T) {
	config, setAhead := withClock(newConfig(t))
	r := start(t, config)
	remaining := time.Until(must.Get(r.admin.Keyset(t.Context(), api.KeysetRoot)).Keypairs[0].NotAfter)

	setAhead(remaining - 24*time.Hour)
	must.Contain(t, r.diagnosis(t, "expiry"), "warn: the CA of keyset root lasts", "muster ca rotate stage root")
	setAhead(remaining + 24*time.Hour)
	must.Contain(t, r.diagnosis(t, "expiry"), "fail: the CA of keyset root expired", "revocation is not enforced")
}
