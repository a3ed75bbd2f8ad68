package grant_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/test/must"
)

var pcrA, pcrB, pcrC = strings.Repeat("a", 64), strings.Repeat("b", 64), strings.Repeat("c", 64)

func tpmSpec(quote bool, when string) string {
	return fmt.Sprintf("evidence: {tpm: {ekHashes: [%s], quote: %t}}\nwhen: %q", pcrA, quote, when)
}

func TestRulesThatDoNotCheckTheBootGetWarnings(t *testing.T) {
	isA := fmt.Sprintf(`claims.pcrs["7"] == %q`, pcrA)
	for _, want := range []finding{
		{tpmSpec(false, isA), "spec.when", "add `quote: true`"},
		{tpmSpec(false, "claims.boot.secureBoot"), "spec.when", "add `quote: true`"},
		{tpmSpec(true, ""), "spec.evidence.tpm.quote", "every boot is accepted"},
		{tpmSpec(true, `claims.ekType == "rsa-2048"`), "spec.evidence.tpm.quote", "every boot is accepted"},
		{tpmSpec(true, fmt.Sprintf(`%q == claims.pcrs["7"]`, strings.ToUpper(pcrA))), "spec.when", "in lower case"},
		{tpmSpec(true, fmt.Sprintf(`claims.pcrs["7"] in [%q, "abc"]`, pcrA)), "spec.when", `never equals "abc"`},
		{tpmSpec(true, `claims.pcrs["7"] != "abc"`), "spec.when", "64 hex digits"},
		{tpmSpec(true, strings.Replace(isA, "7", "24", 1)), "spec.when", `there is no PCR "24"`},
		{tpmSpec(true, strings.Replace(isA, "7", "10", 1)), "spec.when", "PCR 10 changes"},
		{tpmSpec(true, "claims.boot.secureboot"), "spec.when", `no fact "secureboot"`},
	} {
		_, report := compile(document(strings.Split(want.spec, "\n")...))
		want.mustBeOnly(t, report.Warnings)
	}

	_, report := compile(document(strings.Split(tpmSpec(true, isA+" && claims.boot.secureBoot"), "\n")...))
	must.Equal(t, "findings for a correct rule", len(report.Warnings)+len(report.Problems), 0)
}

func TestTrialNamesThePCRsThatDiffer(t *testing.T) {
	when := fmt.Sprintf(`claims.pcrs["7"] == %[1]q && (claims.pcrs["4"] == %[1]q && claims.pcrs["9"] == %[1]q || `+
		`claims.pcrs["4"] == %[2]q && claims.pcrs["9"] == %[2]q)`, pcrA, pcrB)
	g := mustCompile(t, strings.Split(tpmSpec(true, when), "\n")...)
	mismatches := func(pcr9 string) string {
		claims := must.Get(rule.ParseClaims(fmt.Appendf(nil, `{"pcrs":{"4":%q,"7":%[1]q,"9":%q}}`, pcrA, pcr9)))
		return fmt.Sprint(g.Try(claims).PCRs)
	}
	must.Equal(t, "an accepted boot", mismatches(pcrA), "[]")
	must.Equal(t, "another kernel", mismatches(pcrC), fmt.Sprintf("[{9 [%s %s] %s}]", pcrA, pcrB, pcrC))
}
