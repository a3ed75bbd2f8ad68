package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

var serving = api.Profile{
	CommonName: "system:node:a", Groups: []string{"system:nodes"}, Usages: []api.Usage{api.UsageServer},
	DNSNames: []string{"a"}, IPs: []netip.Addr{netip.MustParseAddr("10.0.0.1")}, TTL: api.Duration(time.Hour),
}

func TestCSRThatDiffersFromTheProfileIsRefused(t *testing.T) {
	key := must.Get(NewKey())
	must.Do(CheckCSR(serving, must.Get(ParseCSR(must.Get(NewCSR(serving, key))))))

	isCA := pkix.Extension{Id: asn1.ObjectIdentifier{2, 5, 29, 19}, Value: []byte{0x30, 3, 1, 1, 0xff}}
	commonName := asn1.ObjectIdentifier{2, 5, 4, 3}
	for name, change := range map[string]func(*x509.CertificateRequest){
		"another name":  func(r *x509.CertificateRequest) { r.Subject.CommonName = "system:node:b" },
		"another group": func(r *x509.CertificateRequest) { r.Subject.Organization = []string{"system:masters"} },
		"one more group": func(r *x509.CertificateRequest) {
			r.Subject.Organization = []string{"system:nodes", "system:masters"}
		},
		"a unit": func(r *x509.CertificateRequest) { r.Subject.OrganizationalUnit = []string{"x"} },
		"two common names": func(r *x509.CertificateRequest) {
			r.Subject.ExtraNames = []pkix.AttributeTypeAndValue{
				{Type: commonName, Value: "admin"},
				{Type: commonName, Value: "system:node:a"},
			}
		},
		"one more DNS name": func(r *x509.CertificateRequest) { r.DNSNames = []string{"a", "kubernetes"} },
		"no DNS name":       func(r *x509.CertificateRequest) { r.DNSNames = nil },
		"another address":   func(r *x509.CertificateRequest) { r.IPAddresses = []net.IP{{10, 96, 0, 1}} },
		"an email address":  func(r *x509.CertificateRequest) { r.EmailAddresses = []string{"a@example.com"} },
		"a URI":             func(r *x509.CertificateRequest) { r.URIs = []*url.URL{{Scheme: "spiffe", Host: "a"}} },
		"the CA bit":        func(r *x509.CertificateRequest) { r.ExtraExtensions = []pkix.Extension{isCA} },
	} {
		request := &x509.CertificateRequest{
			Subject:     subject(serving),
			DNSNames:    serving.DNSNames,
			IPAddresses: netIPs(serving.IPs),
		}
		change(request)
		der := must.Get(x509.CreateCertificateRequest(rand.Reader, request, key))
		if CheckCSR(serving, must.Get(ParseCSR(der))) == nil {
			t.Errorf("a CSR with %s was accepted", name)
		}
	}
}

func TestCSRNeedsASoundKeyAndItsSignature(t *testing.T) {
	der := must.Get(NewCSR(serving, must.Get(NewKey())))
	der[len(der)-1] ^= 1
	_, err := ParseCSR(der)
	must.Fail(t, err, "", "not signed")
	for _, weak := range []crypto.Signer{
		must.Get(rsa.GenerateKey(rand.Reader, 1024)), //nolint:gosec // the test needs a weak key
		must.Get(ecdsa.GenerateKey(elliptic.P224(), rand.Reader)),
	} {
		if _, err := ParseCSR(must.Get(NewCSR(serving, weak))); err == nil {
			t.Errorf("a weak %T was accepted", weak)
		}
	}
}

func TestSignFollowsTheProfileWithinItsLimits(t *testing.T) {
	now := time.Now().Truncate(time.Second)
	ca, key := must.Get(NewCA("ca", now)), must.Get(NewKey())
	cert := must.Get(ca.Sign(serving, key.Public(), now))
	must.Do(CheckIssued(serving, key.Public(), cert))
	must.Equal(t, "life", cert.NotAfter.Sub(now), time.Hour)
	must.Equal(t, "backdating", now.Sub(cert.NotBefore), 5*time.Minute)
	must.Fail(t, CheckIssued(serving, ca.Key.Public(), cert), "", "another key")
	must.Fail(t, CheckIssued(serving, ca.Key.Public(), ca.Cert()), "", "a CA certificate")

	end := ca.Cert().NotAfter
	must.Equal(t, "end near the CA's", must.Get(ca.Sign(serving, key.Public(), end.Add(-time.Minute))).NotAfter, end)
	_, err := ca.Sign(serving, key.Public(), end)
	must.Fail(t, err, "", "expired")
	for _, group := range []string{"system:masters", "kubeadm:cluster-admins"} {
		_, err := ca.Sign(api.Profile{CommonName: "a", Groups: []string{group}, TTL: serving.TTL}, key.Public(), now)
		must.Fail(t, err, "", group)
	}
}

func TestIntermediateCAIsFoundAndSentAlong(t *testing.T) {
	now := time.Now()
	template := func(name string) *x509.Certificate {
		return &x509.Certificate{
			Subject:               pkix.Name{CommonName: name},
			NotAfter:              now.Add(time.Hour),
			IsCA:                  true,
			BasicConstraintsValid: true,
		}
	}
	rootKey, midKey := must.Get(NewKey()), must.Get(NewKey())
	root := must.Get(create(template("root"), template("root"), rootKey.Public(), rootKey))
	mid := must.Get(create(template("mid"), root, midKey.Public(), rootKey))

	ca := must.Get(KeypairFrom([]*x509.Certificate{root, mid}, midKey, now))
	must.Equal(t, "chain", EncodeCerts(ca.Chain...), EncodeCerts(mid, root))
	must.Equal(t, "intermediates", EncodeCerts(ca.Intermediates()...), EncodeCerts(mid))

	_, err := KeypairFrom([]*x509.Certificate{root}, midKey, now)
	must.Fail(t, err, "", "does not belong")
	_, err = KeypairFrom([]*x509.Certificate{must.Get(ca.Sign(serving, rootKey.Public(), now))}, rootKey, now)
	must.Fail(t, err, "", "not a CA's")
}

func TestPEMIsReadInEveryUsualForm(t *testing.T) {
	ec := must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	rsaKey := must.Get(rsa.GenerateKey(rand.Reader, 2048))
	block := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	sec1 := block("EC PRIVATE KEY", must.Get(x509.MarshalECPrivateKey(ec)))
	pkcs1 := block("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey))
	for text, want := range map[string]crypto.Signer{
		must.Get(EncodeKey(ec)):                                 ec,
		block("EC PARAMETERS", []byte{1}) + sec1:                ec,
		"a note\n" + strings.ReplaceAll(pkcs1, "\n", " \n\n  "): rsaKey,
	} {
		must.Equal(t, "same key", SameKey(must.Get(ParseKey(text)).Public(), want.Public()), true)
	}
	_, err := ParseKey(block("ENCRYPTED PRIVATE KEY", []byte{1}))
	must.Fail(t, err, "", "encrypted")

	cert := EncodeCerts(must.Get(NewCA("ca", time.Now())).Cert())
	_, err = ParseCerts(cert + cert[:100])
	must.Fail(t, err, "", "cut short")
}

// A control plane's files are shared as they are, and Kubernetes could not read these.
func TestPEMThatIsNotPlainUTF8IsNotCalledDamaged(t *testing.T) {
	cert := EncodeCerts(must.Get(NewCA("ca", time.Now())).Cert())
	for _, saved := range []string{"\ufeff" + cert, strings.Join(strings.Split(cert, ""), "\x00")} {
		_, err := ParseCerts(saved)
		must.Fail(t, err, "", "save it as UTF-8")
	}
}
