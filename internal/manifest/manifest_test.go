package manifest

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func decode(content string) (spec api.GrantSpec, err error) {
	documents, err := Parse("f.yaml", content)
	if err == nil {
		err = Decode(documents[0], &spec)
	}
	return spec, err
}

func TestSpellingsOfOneDocumentAgree(t *testing.T) {
	const want = `{"evidence":{"token":{}},"when":"true","certificates":["a",{"name":"b","ttl":"24h"},{"name":"c","ttl":"24h"}],"maxMembers":0}`
	for _, content := range []string{
		want,
		"---\n# nothing\n---\nevidence:\n  token:\nwhen: true  \nttl:\nmaxMembers: '0'\ncertificates:\n- a\n- &b {name: b, ttl: 1d}\n- {name: c, <<: *b}\n...\n",
	} {
		must.Equal(t, "spec", string(must.Get(json.Marshal(must.Get(decode(content))))), want)
	}
}

func TestFaultsAreNamedByLine(t *testing.T) {
	for content, want := range map[string]string{
		"\nmembrName: x":                     `line 2: membrName: unknown field; the nearest known one is "memberName"`,
		"evidence:\n  oidc:\n    Isuer: x":   `line 3: evidence.oidc.Isuer: unknown field; the nearest known one is "issuer"`,
		"certificates:\n- a\n- {group: [x]}": `line 3: certificates[1].group: unknown field; the nearest known one is "groups"`,
		"evidence: {token: {uses: 1}}":       "line 1: evidence.token.uses: unknown field",
		"ttl: 1h\nttl: 2h":                   `line 2: the document: field "ttl" is already set on line 1`,
		"ttl: 3600":                          `line 1: ttl: "3600" is not a duration`,
		"networks: [10.0.0.1]":               "line 1: networks[0]: \"10.0.0.1\" is not a network",
		"networks: [{}]":                     "line 1: networks[0]: it must be one value",
		"domains: example.com":               "line 1: domains: it must be a list",
		"maxMembers: 1,000":                  "is not a whole number",
		"evidence: token":                    "line 1: evidence: it must be a mapping",
		"evidence: {oidc: {bindKey: maybe}}": "neither true nor false",
		"when: !claims.banned":               "line 1: when: YAML reads",
		"when: ! has(claims.banned)":         "line 1: when: YAML reads",
		"evidence:\n\ttoken: {}":             "has tabs",
		"```yaml\nttl: 1h\n```":              "Markdown",
		"a: b\nttl:\u00a01h\nc: d":           "no-break",
		"- a":                                "it must be a mapping",
		"&a {<<: *a}":                        "expands to more than",
	} {
		_, err := decode(content)
		must.Fail(t, err, "", "f.yaml", want)
	}
}

func TestAliasesCannotExpandWithoutBound(t *testing.T) {
	groups := "[" + strings.Repeat("a,", 999) + "a]"
	_, err := decode(fmt.Sprintf("certificates: [&p {groups: %s}%s]", groups, strings.Repeat(", *p", 1000)))
	must.Fail(t, err, "", "expands to more than")
}

func TestPositionFallsBackToTheNearestField(t *testing.T) {
	document := must.Get(Parse("f.yaml", "\nwhen: x\ncertificates:\n- a\n- name: b\n"))[0]
	must.Do(Decode(document, new(api.GrantSpec)))
	for path, line := range map[string]int{"certificates[1].groups[0]": 5, "certificates[0]": 4, "ttl": 2} {
		must.Equal(t, path, document.Position(path), fmt.Sprintf("f.yaml, line %d", line))
	}
}
