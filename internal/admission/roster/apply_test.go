package roster_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func apply(t *testing.T, f *rostertest.Fixture, grants ...api.Grant) (*api.ApplyResponse, error) {
	return f.Apply(t.Context(), rostertest.Admin, api.ApplyRequest{Grants: grants})
}

func TestMalformedGrantIsNamedAndNothingIsApplied(t *testing.T) {
	f := rostertest.New(t)
	withCSRAPI(f)
	oidc := func(fields string) string { return "when: true\nevidence: {oidc: {" + fields + "}}" }
	token := func(line string) string { return lab.Token + "\n" + line }
	profile := func(fields string) string { return token("certificates: [{name: p, " + fields + "}]") }
	const issuer = `audience: a, issuer: "https://id.example"`
	commits := f.Store.Commits()

	for _, test := range []struct{ spec, field, message string }{
		{"evidence: {}", "spec.evidence", "exactly one"},
		{"evidence: {token: {}, oidc: {}}", "spec.evidence", "exactly one"},
		{"evidence: {oidc: {" + issuer + "}}", "spec.when", "required for oidc"},
		{oidc(`issuer: "https://id.example"`), "spec.evidence.oidc.audience", "required"},
		{oidc(`audience: a, issuer: "http://id.example"`), "spec.evidence.oidc.issuer", "https"},
		{oidc(issuer + ", caBundle: x"), "spec.evidence.oidc.caBundle", "no certificate"},
		{oidc(issuer + ", subject: 1"), "spec.evidence.oidc.subject", "string is needed"},
		{oidc(issuer + `, jwks: '{"keys":[{"kty":"oct","k":"YQ"}]}'`), "spec.evidence.oidc.jwks", "symmetric"},
		{token("role: admin"), "spec.role", "not one of"},
		{token("when: claims.a ="), "spec.when", "does not compile"},
		{token("memberName: 1 + 1"), "spec.memberName", "string is needed"},
		{token("node: {labels: {'bad key': claims.a}}"), "spec.node.labels.bad key", "not a valid key"},
		{token(`node: {labels: {a: '"bad value"'}}`), "spec.node.labels.a", "not a valid value"},
		{token("node: {labels: {a: gpu}}"), "spec.node.labels.a", "quotes of its own"},
		{token("node: {taints: [a=b:Never]}"), "spec.node.taints[0].effect", "not one of"},
		{token("ttl: 4s"), "spec.ttl", "at least 5s"},
		{token("maxMembers: -1"), "spec.maxMembers", "negative"},
		{token("domains: ['*.example']"), "spec.domains[0]", "not a valid name"},
		{token("certificates: [kublet]"), "spec.certificates[0]", "not a built-in"},
		{token("certificates: [kubelet, kubelet]"), "spec.certificates[1]", "twice"},
		{token("certificates: [{name: kubelet, groups: [x]}]"), "spec.certificates[0]", "built in"},
		{token("certificates: [{name: ../p, commonName: p}]"), "spec.certificates[0]", "not a valid name"},
		{profile("commonName: p, groups: ['system:masters']"), "spec.certificates[0].groups", "never gives"},
		{profile("commonName: p, groups: ['kubeadm:cluster-admins']"), "spec.certificates[0].groups", "never gives"},
		{profile("commonName: p, groups: ['system:{name}']"), "spec.certificates[0].groups[0]", "could pick"},
		{profile("commonName: p, groups: ['{name}:masters']"), "spec.certificates[0].groups[0]", "could pick"},
		{profile("commonName: 'system:node:other'"), "spec.certificates[0].commonName", "a node's identity"},
		{profile("commonName: '{host}'"), "spec.certificates[0].commonName", "placeholder"},
		{profile("commonName: p, usages: [ca]"), "spec.certificates[0].usages[0]", "not one of"},
		{profile("commonName: p, keyset: root"), "spec.certificates[0].keyset", "muster's servers"},
		{profile("commonName: p, keyset: none"), "spec.certificates[0].keyset", "no keyset"},
		{profile("commonName: p, usages: [server]"), "spec.certificates[0]", "CSR API"},
		{
			profile("commonName: p, usages: [server], dnsNames: ['{name}.default.svc']"),
			"spec.certificates[0].dnsNames[0]", "reserved",
		},
	} {
		_, err := apply(t, f, rostertest.Document("good", lab.Token), rostertest.Document("bad", test.spec))
		refusal, ok := errors.AsType[*api.Error](err)
		if !ok || refusal.Code != api.CodeInvalid {
			t.Fatalf("%s: got %v", test.spec, err)
		}
		problem := refusal.Problems[0]
		must.Equal(t, test.spec, problem.Document+" "+problem.Field, "grant/bad "+test.field)
		must.Contain(t, problem.Message, test.message)
	}
	must.Equal(t, "commits", f.Store.Commits(), commits)
}

func TestShortTTLIsAppliedWithWarnings(t *testing.T) {
	f := rostertest.New(t)
	warnings := func(ttl string) []api.Problem {
		return must.Get(apply(t, f, rostertest.Document("g", lab.Token, "ttl: "+ttl))).Warnings
	}
	must.Equal(t, "warnings at 30m", len(warnings("30m")), 0)
	withCSRAPI(f)
	must.Contain(t, fmt.Sprint(warnings("5s")), "below 30m", "10m or more")
}

func TestGrantWithMembersIsNeitherDeletedNorPruned(t *testing.T) {
	f := withTokenGrant(t)
	f.Joined("g", "a")
	must.Fail(t, f.DeleteGrant(t.Context(), rostertest.Admin, "g"), api.CodeInUse, "1 member")
	request := api.ApplyRequest{Prune: true, Grants: []api.Grant{rostertest.Document("new", lab.Token)}}
	_, err := f.Apply(t.Context(), rostertest.Admin, request)
	must.Fail(t, err, api.CodeInUse)
	must.Equal(t, "grants", len(must.Get(f.Grants(t.Context(), records.Page{Limit: 10})).Items), 1)
}

func TestListingIsPaged(t *testing.T) {
	f := withTokenGrant(t)
	for _, name := range []string{"c", "a", "b"} {
		f.Joined("g", name)
	}
	first := must.Get(f.Members(t.Context(), records.Page{Limit: 2}))
	second := must.Get(f.Members(t.Context(), records.Page{After: first.Next, Limit: 2}))
	pages := fmt.Sprint(len(first.Items), first.Next, len(second.Items), second.Items[0].Name, second.Next)
	must.Equal(t, "pages", pages, "2b1c")
}

func TestGrantIsNotDeletedDuringAConcurrentJoin(t *testing.T) {
	f := withTokenGrant(t)
	request := api.JoinRequest{Grant: "g", Name: "a", Evidence: rostertest.Token(f.Token("g", 1))}
	second := f.Second()
	f.Store.BeforeNext(func() { must.Get(second.Join(t.Context(), f.Machine("a").Key, request)) })
	must.Fail(t, f.DeleteGrant(t.Context(), rostertest.Admin, "g"), api.CodeInUse)
}
