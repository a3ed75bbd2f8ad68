package roster_test

import (
	"crypto/x509"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/store/storetest"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func leaf(issued api.Issued) *x509.Certificate { return must.Get(pki.ParseCerts(issued.Chain))[0] }

func TestGrantDecidesEachCertificate(t *testing.T) {
	f := withTokenGrant(t, "ttl: 2h", "networks: [10.0.0.0/24]", `certificates:
- kubelet
- kubelet-server
- kube-proxy
- name: peer
  commonName: "peer:{name}"
  groups: [peers]
  usages: [client, server]
  dnsNames: ["{name}.mesh.example"]
  ttl: 1h`)
	response := must.Get(f.Joined("g", "a", "10.0.0.5").Renew())

	var got []string
	for _, issued := range response.Certificates {
		c := leaf(issued)
		must.Do(c.CheckSignatureFrom(must.Get(pki.ParseCerts(response.Trust[0].Bundle))[0]))
		must.Equal(t, "fingerprint", issued.Fingerprint, pki.Fingerprint(c))
		lifetime := c.NotAfter.Sub(response.Time).Round(time.Minute)
		got = append(got, fmt.Sprint(c.Subject, c.ExtKeyUsage, c.DNSNames, c.IPAddresses, c.IsCA, lifetime))
	}
	must.Equal(t, "certificates", strings.Join(got, "\n"),
		`CN=system:node:a,O=system:nodes [clientAuth] [] [] false 2h0m0s
CN=system:node:a,O=system:nodes [serverAuth] [a] [10.0.0.5] false 2h0m0s
CN=system:kube-proxy [clientAuth] [] [] false 2h0m0s
CN=peer:a,O=peers+O=muster:members [clientAuth serverAuth] [a a.mesh.example] [10.0.0.5] false 1h0m0s`)
}

func TestServingCertificateIsIssuedAtJoinForCheckedAddressesOnly(t *testing.T) {
	f := withTokenGrant(t, "networks: [10.0.0.0/24, 127.0.0.0/8, 169.254.0.0/16]")
	c := withCluster(f)
	c.nodes["other"] = []string{"10.0.0.3"}
	m := f.Joined("g", "a", "10.0.0.1", "10.0.0.2", "::ffff:10.0.0.3", "10.0.1.2", "127.0.0.1", "169.254.0.9")
	c.nodes["a"] = []string{"10.0.0.2"}
	response := must.Get(m.Renew())
	must.Equal(t, "addresses", fmt.Sprint(leaf(response.Certificates[1]).IPAddresses), "[10.0.0.2]")
	must.Contain(t, strings.Join(response.Plan.Warnings, "\n"),
		"10.0.0.1: it is the API server's", "10.0.0.3: it is an address of Node other")

	f.SetGrant("g", lab.Token)
	must.Equal(t, "addresses without networks", len(must.Get(m.Sync()).Plan.Profiles[1].IPs), 0)
}

func TestProfileThatWouldNeedAReservedNameRefusesTheJoin(t *testing.T) {
	f := withTokenGrant(t, `certificates: [{name: web, commonName: web, usages: [server], dnsNames: ["{name}-1"]}]`)
	withCluster(f)
	_, err := f.Machine("control").Join("g", rostertest.Token(f.Token("g", 1)))
	must.Fail(t, err, api.CodeNameReserved, "control-1")
	must.Equal(t, "members", len(f.AllMembers()), 0)
}

func TestMemberGetsNothingOutsideItsPlan(t *testing.T) {
	f := withTokenGrant(t)
	m := f.Joined("g", "a")
	kubelet := m.Plan.Profiles[0]
	other, proxy := kubelet, kubelet
	other.CommonName, proxy.Name = "system:node:b", api.ProfileKubeProxy
	must.Fail(t, errOf(m.Send(m.Next(m.Plan.Profiles[1], other))), api.CodePlanMismatch, "subject")
	must.Fail(t, errOf(m.Send(m.Next(proxy))), api.CodePlanMismatch, "no profile")
	must.Fail(t, errOf(m.Send(m.Next(kubelet, kubelet))), api.CodeInvalid, "one CSR")

	request := m.Next(kubelet)
	request.CSRs[0].DER = must.Get(pki.NewCSR(kubelet, m.Signer))
	must.Fail(t, errOf(m.Send(request)), api.CodeInvalid, "a key of its own")
	must.Fail(t, errOf(m.Send(api.SyncRequest{})), api.CodeInvalid, "counter")
	must.Fail(t, errOf(f.Machine("a").Send(m.Next(kubelet))), api.CodeUnknownMember)
	must.Equal(t, "certificates", len(f.Get("a").Certificates), 0)
	must.Get(m.Renew())
}

func TestRetriedSyncGetsTheSameCertificates(t *testing.T) {
	f := withTokenGrant(t)
	m := f.Joined("g", "a")
	request := m.Next(m.Plan.Profiles...)
	answers := make([]string, 8)
	var running sync.WaitGroup
	for i := range answers {
		running.Go(func() { answers[i] = fmt.Sprint(must.Get(f.Sync(t.Context(), m.Key, request)).Certificates) })
	}
	running.Wait()
	f.Restart()
	for _, answer := range answers {
		must.Equal(t, "answer", answer, fmt.Sprint(must.Get(m.Send(request)).Certificates))
	}
	must.Equal(t, "recorded certificates", len(f.Get("a").Certificates), 2)
}

func TestRecordKeepsEveryLiveCertificateAndTheLatest(t *testing.T) {
	f := withTokenGrant(t, "ttl: 1h", "certificates: [kubelet]")
	m := f.Joined("g", "a")
	must.Get(m.Renew())
	f.Advance(40 * time.Minute)
	latest := must.Get(m.Renew()).Certificates[0].Fingerprint
	must.Equal(t, "while both are valid", len(f.Get("a").Certificates), 2)
	f.Advance(2 * time.Hour)
	if certs := f.Get("a").Certificates; len(certs) != 1 || certs[0].Fingerprint != latest {
		t.Errorf("after both expired: got %v", certs)
	}
}

func TestKeyIsRecordedBeforeTheClusterIsAsked(t *testing.T) {
	f := withTokenGrant(t, "certificates: [kubelet]", "ttl: 1m")
	c := withCSRAPI(f)
	m := f.Joined("g", "a")
	must.Equal(t, "ttl", m.Plan.Profiles[0].TTL.String(), "10m")
	request := m.Next(m.Plan.Profiles...)
	key, asked := api.KeyIDOf(must.Get(pki.ParseCSR(request.CSRs[0].DER)).RawSubjectPublicKeyInfo), 0
	c.signing = func(*api.Profile) {
		asked++
		if got := fmt.Sprint(audited(t, f, audit.Request)); got != "[profile kubelet, key "+string(key)+"]" {
			t.Errorf("when the cluster is asked, the audit log has %s", got)
		}
	}

	f.Store.FailAfter(0, storetest.Lost)
	must.Fail(t, errOf(m.Send(request)), "", "injected")
	must.Equal(t, "requests to the cluster after a failed commit", asked, 0)
	f.Store.FailAfter(1, storetest.Lost)
	must.Fail(t, errOf(m.Send(request)), "", "injected")
	issued := must.Get(m.Send(request)).Certificates[0]
	must.Equal(t, "record", fmt.Sprint(f.Get("a").Certificates), fmt.Sprint([]api.Certificate{issued.Certificate}))
	must.Equal(t, "keypair", issued.Keypair, c.ca.ID())
}

func TestWhatTheClusterSignsIsChecked(t *testing.T) {
	f := withTokenGrant(t, "certificates: [kubelet]")
	c := withCSRAPI(f)
	m := f.Joined("g", "a")
	c.signing = func(p *api.Profile) { p.Groups = []string{"admins"} }
	must.Fail(t, errOf(m.Renew()), api.CodeUnavailable, "other than it was asked")
	c.signing, c.ca = func(*api.Profile) {}, must.Get(pki.NewCA("unknown", time.Now()))
	must.Fail(t, errOf(m.Renew()), api.CodeUnavailable, "not in the keyset")
	must.Equal(t, "certificates", len(f.Get("a").Certificates), 0)
}
