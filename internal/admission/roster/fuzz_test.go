package roster_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

const fuzzedNetwork = "10.0.0.0/24"

func fuzzedRoster(t testing.TB) *rostertest.Fixture {
	f := rostertest.New(t)
	f.SetGrant("g", lab.Token, "domains: [example]", "networks: ["+fuzzedNetwork+"]")
	return f
}

// mustBeRefusal fails the test if the server would report err as its own fault.
func mustBeRefusal(t *testing.T, err error) {
	_, forged := errors.AsType[*evidence.ForgedError](err)
	if code := api.CodeOf(err); !forged && (code == "" || code.Temporary()) {
		t.Fatalf("got %.300v, want a refusal", err)
	}
}

func mustBeWithinGrant(t *testing.T, name string, plan api.Plan) {
	must.Do(names.CheckDNS(name))
	_, reserved := names.AlwaysReserved().Name(name)
	inDomain := !strings.Contains(name, ".") || names.Under(name, "example")
	must.Equal(t, name+" may be chosen", !reserved && inDomain, true)

	isOtherName := func(dnsName string) bool { return dnsName != name }
	isOtherAddress := func(ip netip.Addr) bool { return !netip.MustParsePrefix(fuzzedNetwork).Contains(ip) }
	for _, p := range plan.Profiles {
		must.Equal(t, "subject", fmt.Sprint(p.CommonName, p.Groups), api.NodeUserPrefix+name+"[system:nodes]")
		must.Equal(t, "the profile has another machine's name", slices.ContainsFunc(p.DNSNames, isOtherName), false)
		must.Equal(t, "the profile has another machine's address", slices.ContainsFunc(p.IPs, isOtherAddress), false)
	}
}

// FuzzJoin replaces the word TOKEN in a request with a genuine token.
func FuzzJoin(f *testing.F) {
	addresses := []netip.Addr{
		netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("::ffff:127.0.0.1"), netip.MustParseAddr("fe80::1%eth0"),
	}
	for _, request := range []api.JoinRequest{
		{Grant: "g", Name: "a"},
		{Grant: "g", Name: "A.example", Addresses: addresses, Evidence: rostertest.Token("TOKEN")},
		{Grant: "g", Name: "kubernetes", Evidence: rostertest.Token("TOKEN"), Reattest: true},
		{Grant: "g", Name: "a", Agent: "agent", Evidence: rostertest.JWT("a.b.c")},
		{Grant: strings.Repeat("g", 100_000)},
	} {
		f.Add(must.Get(json.Marshal(request)))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var request api.JoinRequest
		if json.Unmarshal(body, &request) != nil {
			return
		}
		r, genuine := fuzzedRoster(t), false
		if e := request.Evidence; e != nil && bytes.Contains(e.Proof, []byte("TOKEN")) {
			e.Proof, genuine = bytes.ReplaceAll(e.Proof, []byte("TOKEN"), []byte(r.Token("g", 1))), true
		}
		response, err := r.Join(t.Context(), r.Machine("").Key, request)
		if err != nil {
			mustBeRefusal(t, err)
		}
		if err != nil || response.Challenge != nil {
			must.Equal(t, "members", len(r.AllMembers()), 0)
			return
		}
		must.Equal(t, "it had the token", genuine, true)
		mustBeWithinGrant(t, r.Get(response.Member.Name).Name, response.Plan)
	})
}

func FuzzSync(f *testing.F) {
	seed := fuzzedRoster(f).Joined("g", "a", "10.0.0.1")
	f.Add(must.Get(json.Marshal(seed.Next(seed.Plan.Profiles...))))
	f.Add(must.Get(json.Marshal(api.SyncRequest{
		Counter: 1, Nonce: rand.Text(), Version: "v1", KubernetesVersion: "v1", Run: "r", Stays: true,
		Links: []string{"s"}, Trusted: []string{"k"}, InUse: []string{"k"}, Secrets: "00",
	})))
	f.Fuzz(func(t *testing.T, body []byte) {
		var request api.SyncRequest
		if json.Unmarshal(body, &request) != nil {
			return
		}
		r := fuzzedRoster(t)
		m := r.Joined("g", "a", "10.0.0.1")
		response, err := m.Send(request)
		if err != nil {
			mustBeRefusal(t, err)
			member := r.Get("a")
			must.Equal(t, "state and certificates", fmt.Sprint(member.State, len(member.Certificates)), "active0")
			return
		}
		mustBeWithinGrant(t, "a", response.Plan)
		must.Equal(t, "certificates in the record", len(r.Get("a").Certificates), len(request.CSRs))
		for i, issued := range response.Certificates {
			profile, _ := response.Plan.Profile(issued.Profile)
			csr := must.Get(pki.ParseCSR(request.CSRs[i].DER))
			must.Do(pki.CheckIssued(profile, csr.PublicKey, leaf(issued)))
		}
		repeated := must.Get(m.Send(request))
		must.Equal(t, "a retry gets the same answer", slices.Equal(repeated.Recorded, response.Recorded), true)
	})
}
