package grant_test

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/test/must"
)

const admitAll = "when: 'true'"

func claims(object string) rule.Claims { return must.Get(rule.ParseClaims([]byte(object))) }

// machine returns a machine with subject m, from the issuer in [oidcEvidence].
func machine(object string) *evidence.Machine {
	return &evidence.Machine{Issuer: "https://id.example", Subject: "m", Claims: claims(object)}
}

func TestMachineIsAdmittedOnlyIfTheConditionIsTrue(t *testing.T) {
	g := mustCompile(t, oidcEvidence, `when: claims.pool != "ci"`)

	must.Do(g.Admits(machine(`{"pool": "workers"}`)))
	must.Fail(t, g.Admits(machine(`{"pool": "ci"}`)), api.CodeRuleRefused, "`when` is false")
	must.Fail(t, g.Admits(machine(`{}`)), api.CodeRuleRefused, "`when` failed")
}

func TestRefusalKeepsTheFalseClauseFromTheMachine(t *testing.T) {
	g := mustCompile(t, oidcEvidence, `when: claims.a == 1 && claims.pool == "hidden" && claims.a == 2`)
	refusal, _ := errors.AsType[*api.Error](g.Admits(machine(`{"a": 1, "pool": "ci"}`)))

	must.Equal(t, "for the log", refusal.Private, `claims.pool == "hidden" is false; claims.pool is "ci"`)
	must.Equal(t, "the machine learns the rule", strings.Contains(toJSON(refusal), "hidden"), false)
}

func TestEarlierEvidenceIsCheckedAgainstTheCurrentGrant(t *testing.T) {
	m := machine(`{"sub": "m", "host": "h"}`)
	must.Do(mustCompile(t, oidcEvidence, admitAll).StillAdmits(api.EvidenceOIDC, m))

	withOIDC := func(fields string) string { return admitAll + "\nevidence: {oidc: {audience: a, " + fields + "}}" }
	for says, spec := range map[string]string{
		"now takes kubelet evidence": kubeletEvidence,
		"evidence.oidc.issuer":       withOIDC("issuer: 'https://other.example'"),
		`now gives "h"`:              withOIDC("issuer: 'https://id.example', subject: claims.host"),
		"`subject` failed":           withOIDC("issuer: 'https://id.example', subject: claims.absent"),
		"`when` is false":            oidcEvidence + "\nwhen: 'false'",
	} {
		must.Fail(t, mustCompile(t, spec).StillAdmits(api.EvidenceOIDC, m), api.CodeRuleRefused, says)
	}
}

func TestNameComesFromTheNodeThenTheRuleThenTheAgent(t *testing.T) {
	const fromHost = oidcEvidence + "\n" + admitAll + "\nmemberName: claims.host"
	node := &evidence.Machine{Subject: "node-1", Node: &x509.Certificate{}, Claims: claims(`{"name": "node-1"}`)}

	for _, test := range []struct {
		spec, chosen string
		machine      *evidence.Machine
		name         string
		attested     bool
		code         api.Code
	}{
		{spec: "", chosen: " Chosen ", machine: machine(`{}`), name: "chosen"},
		{spec: "", chosen: "a_b", machine: machine(`{}`), code: api.CodeNameInvalid},

		{spec: fromHost, chosen: "chosen", machine: machine(`{"host": "H.test"}`), name: "h.test", attested: true},
		{spec: fromHost, chosen: "chosen", machine: machine(`{"host": "10.0.0.1"}`), code: api.CodeNameInvalid},
		{spec: fromHost, chosen: "chosen", machine: machine(`{}`), code: api.CodeRuleRefused},

		{spec: kubeletEvidence, chosen: "chosen", machine: node, name: "node-1", attested: true},
		{spec: kubeletEvidence + "\nmemberName: claims.name", machine: node, name: "node-1", attested: true},
		{spec: kubeletEvidence + "\nmemberName: claims.name + 'x'", machine: node, code: api.CodeNameInvalid},
	} {
		g := mustCompile(t, test.spec)
		name, attested, err := g.NameFor(test.machine, test.chosen)
		if name != test.name || attested != test.attested || api.CodeOf(err) != test.code {
			t.Errorf("%+v: got %q, %t, %v", test, name, attested, err)
		}
		if err == nil {
			must.Equal(t, "AttestsName for "+test.spec, g.AttestsName(), attested)
		}
	}
}

func TestChosenNameIsOneLabelOrUnderADomain(t *testing.T) {
	g := mustCompile(t, "domains: [nodes.example]")
	for _, name := range []string{"w1", "w1.nodes.example", "w1.rack.nodes.example"} {
		must.Do(g.CheckChosenName(name))
	}
	for _, name := range []string{"nodes.example", "w1.badnodes.example", "w1.nodes.example.org"} {
		must.Fail(t, g.CheckChosenName(name), api.CodeNameInvalid, "domains")
	}
}

func TestAddressCountsOnlyInsideTheNetworks(t *testing.T) {
	g := mustCompile(t, "networks: [10.0.0.0/24, '2001:db8::/32']")
	for ip, want := range map[string]bool{"10.0.0.255": true, "2001:db8::1": true, "10.0.1.0": false} {
		must.Equal(t, ip, g.InNetworks(netip.MustParseAddr(ip)), want)
	}
	must.Equal(t, "without networks", mustCompile(t).InNetworks(netip.MustParseAddr("10.0.0.1")), false)
}

func TestCallbackGoesToTheRulesHostOrTheFirstAttestedAddress(t *testing.T) {
	m := machine(`{"privateName": "w1.example", "role": "not a host"}`)
	m.Addresses = []netip.Addr{netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("10.0.0.1")}

	byRule := mustCompile(t, awsEvidence, "callback: {address: claims.privateName, port: 99}")
	must.Equal(t, "by rule", must.Get(byRule.CallbackAddress(m)), "w1.example:99")
	byEvidence := mustCompile(t, awsEvidence, "callback: {}")
	must.Equal(t, "by evidence", must.Get(byEvidence.CallbackAddress(m)), "[2001:db8::1]:3987")

	_, err := byEvidence.CallbackAddress(machine(`{}`))
	must.Fail(t, err, api.CodeRuleRefused, "attests no address")
	_, err = mustCompile(t, awsEvidence, "callback: {address: claims.role}").CallbackAddress(m)
	must.Fail(t, err, api.CodeRuleRefused, "callback.address")
}

func TestNodeSettingsComeFromTheClaimsAndAreValidated(t *testing.T) {
	g := mustCompile(t, oidcEvidence, admitAll,
		`node: {labels: {zone: claims.zone, pool: '"gpu"'}, taints: ['a=b:NoSchedule'], providerID: claims.id}`)

	settings := must.Get(g.NodeSettings([]byte(`{"zone": "a", "id": "metal://1"}`)))
	must.Equal(t, "labels", fmt.Sprint(settings.Labels), "map[pool:gpu zone:a]")
	must.Equal(t, "taints", toJSON(settings.Taints), toJSON(g.Spec.Node.Taints))
	must.Equal(t, "provider ID", settings.ProviderID, "metal://1")

	for object, says := range map[string]string{
		`{"id": "x"}`:                 "label zone",
		`{"zone": "a b", "id": "x"}`:  "not a valid value",
		`{"zone": "a", "id": "x\ny"}`: "not a valid provider ID",
	} {
		_, err := g.NodeSettings([]byte(object))
		must.Fail(t, err, api.CodeRuleRefused, says)
	}
}

func TestSubjectClaimsIdentifyOnlyTheMember(t *testing.T) {
	subjectClaims := func(subjectRule, subject string) ([]rule.Binding, error) {
		spec := fmt.Sprintf("evidence: {oidc: {issuer: 'https://id.example', audience: a, subject: %q}}", subjectRule)
		object := []byte(`{"site": {"name": "s"}, "host": "h", "id": 7}`)
		return mustCompile(t, spec, admitAll).SubjectClaims(subject, object)
	}

	bindings := must.Get(subjectClaims(`claims.site.name + "/" + claims.host`, "s/h"))
	must.Equal(t, "bindings", fmt.Sprint(bindings), "[{[site name] s} {[host] h}]")

	_, err := subjectClaims("claims.host", "another subject")
	must.Fail(t, err, "", "no longer gives")
	_, err = subjectClaims(`"constant"`, "constant")
	must.Fail(t, err, "", "reads no claim")
	_, err = subjectClaims("string(claims.id)", "7")
	must.Fail(t, err, "", "claims.id", "not a string")
}

func TestTrialReportsEveryRuleThatRefuses(t *testing.T) {
	g := mustCompile(t, awsEvidence, `when: claims.role == "nodes"`, "memberName: claims.privateName", "callback: {}")

	trial := g.Try(claims(`{"account": "111111111111", "role": "nodes", "privateName": "w1", "privateIP": "10.0.0.1"}`))
	must.Equal(t, "admitted", trial.Admitted, true)
	must.Equal(t, "name and callback", trial.Name+" "+trial.Callback, "w1 10.0.0.1:3987")

	trial = g.Try(claims(`{"account": "222222222222", "role": "ci"}`))
	must.Equal(t, "admitted", trial.Admitted, false)
	must.Contain(t, strings.Join(trial.Refusals, "\n"), "`when`", "`memberName`", "`callback.address`", "aws.accounts")
}
