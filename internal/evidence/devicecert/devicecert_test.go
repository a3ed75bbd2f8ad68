package devicecert_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/devicecert"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func proverOf(file string) evidence.Prover {
	return devicecert.NewProver(evidence.Sources{X509Cert: file, X509Key: file})
}

func trusting(t *testing.T, spec ...string) (*rostertest.Fixture, lab.Factory) {
	f, factory := rostertest.New(t), lab.NewFactory(t)
	f.SetGrant("g", append(spec, fmt.Sprintf("evidence: {x509: {roots: %q}}", factory.Root))...)
	return f, factory
}

func TestDeviceIsNamedByItsCertificateAndGetsItsAddress(t *testing.T) {
	f, factory := trusting(t, "memberName: claims.commonName",
		`when: '"Acme" in claims.organizations && !("x" in claims.uris)'`)
	device := factory.Device(t, "Box-1", func(c *x509.Certificate) {
		c.IPAddresses = []net.IP{net.ParseIP("10.1.2.3")}
	})
	plan := must.Get(f.Machine("").Prove("g", proverOf(device))).Plan
	must.Equal(t, "addresses", fmt.Sprint(plan.Profiles[1].IPs), "[10.1.2.3]")
	must.Equal(t, "subject", f.Get("box-1").Subject, "CN=Box-1,O=Acme")

	// This SAN has one otherName, as an IEEE 802.1AR certificate's does.
	must.Get(f.Machine("").Prove("g", proverOf(factory.Device(t, "box-2", func(c *x509.Certificate) {
		san := []byte{0x30, 9, 0xa0, 7, 6, 1, 42, 0xa0, 2, 5, 0}
		c.ExtraExtensions = []pkix.Extension{{Id: pki.OIDSubjectAltName, Critical: true, Value: san}}
	}))))
}

func TestCertificateThatIsWronglyIssuedIsRefused(t *testing.T) {
	f, factory := trusting(t)
	serverOnly := func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} }
	unknownExtension := pkix.Extension{Id: []int{1, 2, 3}, Critical: true}
	for reason, edit := range map[string]func(*x509.Certificate){
		"has expired":        func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) },
		"not valid yet":      func(c *x509.Certificate) { c.NotBefore = time.Now().Add(10 * time.Minute) },
		"is a CA":            func(c *x509.Certificate) { c.IsCA, c.BasicConstraintsValid = true, true },
		"as a client":        serverOnly,
		"exclude signing":    func(c *x509.Certificate) { c.KeyUsage = x509.KeyUsageKeyAgreement },
		"gives no subject":   func(c *x509.Certificate) { c.Subject, c.DNSNames = pkix.Name{}, []string{"a"} },
		"critical extension": func(c *x509.Certificate) { c.ExtraExtensions = []pkix.Extension{unknownExtension} },
	} {
		f.MustRefuse(f.Machine("a").Prove("g", proverOf(factory.Device(t, "a", edit))))(reason)
	}
	forServers := factory.Line(t, "web", serverOnly)
	f.MustRefuse(f.Machine("a").Prove("g", proverOf(forServers.Device(t, "a"))))("incompatible key usage")
	f.MustRefuse(f.Machine("a").Prove("g", proverOf(lab.NewFactory(t).Device(t, "a"))))("is not from a trusted CA")
}

func TestSignatureCoversTheChallengeTheKeyAndTheServer(t *testing.T) {
	f, factory := trusting(t)
	prover, m := proverOf(factory.Device(t, "a")), f.Machine("a")
	for _, edit := range []func(*evidence.Question){
		func(q *evidence.Question) { q.KeyID = f.Machine("b").Key },
		func(q *evidence.Question) { q.Pin = api.Pin{} },
		func(q *evidence.Question) { q.Params = must.Get(m.Join("g", nil)).Challenge.Params },
	} {
		params := must.Get(m.Join("g", nil)).Challenge.Params
		q, proof := m.Question(params), map[string]string{}
		edit(&q)
		must.Do(json.Unmarshal(must.Get(prover.Prove(t.Context(), q)), &proof))
		must.Do(json.Unmarshal(params, &proof))
		shown := &api.Evidence{Kind: api.EvidenceX509, Proof: must.Get(json.Marshal(proof))}
		f.MustRefuse(m.Join("g", shown))("did not sign")
	}
}

func TestSubjectIsTheWholeNameUnderTheRoot(t *testing.T) {
	f, factory := trusting(t)
	named := func(first string) func(*x509.Certificate) {
		return func(c *x509.Certificate) {
			commonName := []int{2, 5, 4, 3}
			c.Subject.ExtraNames = []pkix.AttributeTypeAndValue{
				{Type: commonName, Value: first},
				{Type: commonName, Value: "Devices"},
			}
		}
	}
	for _, name := range []string{"a", "b"} {
		joined := must.Get(f.Machine(name).Prove("g", proverOf(factory.Device(t, "", named(name)))))
		must.Equal(t, "state", joined.Member.State, api.StateActive)
	}
	must.Get(f.Revoke(t.Context(), rostertest.Admin, api.RemovalRequest{Name: "a"}))
	reissued := factory.Line(t, "line 2").Device(t, "", named("a"))
	f.MustRefuse(f.Machine("c").Prove("g", proverOf(reissued)))("member a is revoked")
}
