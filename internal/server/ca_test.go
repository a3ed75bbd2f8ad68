package server

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"path/filepath"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/fleet"
	"github.com/muster-k8s/muster/test/must"
)

// caFor returns a CA for the key, signed by the parent or else by itself.
func caFor(name string, key crypto.Signer, parent *pki.Keypair) pki.Keypair {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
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

// mustVerify checks an agent's certificate against one trusted CA, and against the agent's own ca.crt.
func mustVerify(t *testing.T, dir, profile string, usage x509.ExtKeyUsage, trusted *x509.Certificate) {
	path := filepath.Join(dir, "pki", profile+".pem")
	leaf := must.Get(tls.LoadX509KeyPair(path, path)).Leaf
	intermediates := pki.Pool(must.Get(pki.ReadCerts(path))[1:])
	bundle := must.Get(pki.ReadCerts(filepath.Join(dir, "pki/ca.crt")))

	for _, roots := range [][]*x509.Certificate{{trusted}, bundle} {
		_, err := leaf.Verify(x509.VerifyOptions{
			Roots:         pki.Pool(roots),
			Intermediates: intermediates,
			KeyUsages:     []x509.ExtKeyUsage{usage},
		})
		if err != nil {
			t.Errorf("%s: %v", profile, err)
		}
	}
}

func TestMembersCertificateVerifiesUnderEveryFormOfCA(t *testing.T) {
	rsaKey := must.Get(rsa.GenerateKey(rand.Reader, 2048))
	ecKey := must.Get(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))
	block := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	root := caFor("root", must.Get(pki.NewKey()), nil)
	for form, k := range map[string]struct {
		key crypto.Signer
		pem string
	}{
		"RSA in PKCS 1":   {rsaKey, block("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey))},
		"RSA in PKCS 8":   {rsaKey, must.Get(pki.EncodeKey(rsaKey))},
		"ECDSA in SEC 1":  {ecKey, block("EC PRIVATE KEY", must.Get(x509.MarshalECPrivateKey(ecKey)))},
		"ECDSA in PKCS 8": {ecKey, must.Get(pki.EncodeKey(ecKey))},
	} {
		own, intermediate := caFor("own", k.key, nil).Cert(), caFor("intermediate", k.key, &root).Cert()
		for place, c := range map[string]struct {
			file []*x509.Certificate
			// trusted is all that a verifier has.
			trusted *x509.Certificate
		}{
			"a root":                          {[]*x509.Certificate{own}, own},
			"an intermediate alone":           {[]*x509.Certificate{intermediate}, root.Cert()},
			"an intermediate before its root": {[]*x509.Certificate{intermediate, root.Cert()}, root.Cert()},
			"an intermediate after its root":  {[]*x509.Certificate{root.Cert(), intermediate}, root.Cert()},
		} {
			t.Run(form+", "+place, func(t *testing.T) {
				// The core tier tries every form in one place, and one form in every place.
				if place != "a root" && form != "ECDSA in PKCS 8" {
					lab.FullOnly(t)
				}
				config, dir := newConfig(t), t.TempDir()
				config.KubeCACert = lab.WriteFile(t, filepath.Join(t.TempDir(), "ca.crt"), pki.EncodeCerts(c.file...))
				config.KubeCAKey = lab.WriteFile(t, filepath.Join(t.TempDir(), "ca.key"), k.pem)
				r := start(t, config)
				ticket := api.Ticket{Addresses: []string{r.address}, Pin: r.pin, Grant: "g", Token: r.token(t)}
				must.Get(agent.Run(t.Context(), fleet.Once(dir, &ticket, "a")))
				mustVerify(t, dir, api.ProfileKubelet, x509.ExtKeyUsageClientAuth, c.trusted)
				mustVerify(t, dir, api.ProfileKubeletServer, x509.ExtKeyUsageServerAuth, c.trusted)
			})
		}
	}
}
