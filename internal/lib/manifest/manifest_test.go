package manifest

import (
	"encoding/json"
	"fmt"
	"runtime"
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
		"&a {<<: *a}":                        "contains itself",
		"# a\u2028\nwhen: ! claims.banned":   "when: YAML reads",
	} {
		_, err := decode(content)
		must.Fail(t, err, "", "f.yaml", want)
	}
}

// allocated returns how many bytes f allocates, which bounds both its memory and its work.
func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestNestingAndAliasesCannotExpandWithoutBound(t *testing.T) {
	many, laughs := strings.Repeat, "a0: &a0 x\n"
	for i := range 30 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, many(fmt.Sprintf("*a%d,", i), 9))
	}
	wide := "certificates: &c [&p {groups: [" + many("a,", 400) + "]}" + many(",*p", 400) + "]"
	for name, c := range map[string]struct{ content, says string }{
		"lists in lists":         {many("[", 9000) + many("]", 9000), "more than 64 deep"},
		"lists without end":      {many("[", MaxBytes), "max depth"},
		"JSON without end":       {many(`{"a":`, MaxBytes/5), "max depth"},
		"dashes without end":     {many("- ", MaxBytes/2), "max depth"},
		"aliases of aliases":     {laughs, "200000 keys and values"},
		"aliases of a list":      {"certificates: [&p {groups: [" + many("a,", 1000) + "]}" + many(",*p", 1000) + "]", "200000 keys and values"},
		"aliases of a long text": {"when: &a " + many("a", 100_000) + "\ndomains: [" + many("*a,", 10_000) + "]", "4 MiB of text"},
		"aliases of wrong keys":  {"certificates: [&p {" + many("k,", 1000) + "}" + many(",*p", 1000) + "]", "200000 keys and values"},
		"aliases in documents":   {wide + many("\n---\ncertificates: *c", 1000), "200000 keys and values"},
		"a merge of itself":      {"&a {<<: *a, " + many("k,", 1000) + "}", "contains itself"},
	} {
		var err error
		used := allocated(func() { _, err = Parse("f.yaml", c.content) })
		if err == nil || !strings.Contains(err.Error(), c.says) || used > 64<<20 {
			t.Errorf("%s: got %.200v, after %d MiB", name, err, used>>20)
		}
	}
	must.Get(decode(wide))
	must.Get(Parse("f.yaml", many("[", maxDepth+1)+many("]", maxDepth+1)))
}

func TestLongKeyOfASettingIsNotCopiedForEachValue(t *testing.T) {
	document := must.Get(Parse("f.yaml", "? "+strings.Repeat("k", 100_000)+"\n: ["+strings.Repeat("a,", 5000)+"]"))[0]
	if used := allocated(func() { must.Get(document.Settings()) }); used > 16<<20 {
		t.Errorf("it took %d MiB", used>>20)
	}
}

func TestPositionFallsBackToTheNearestField(t *testing.T) {
	document := must.Get(Parse("f.yaml", "\nwhen: x\ncertificates:\n- a\n- name: b\n"))[0]
	must.Do(Decode(document, new(api.GrantSpec)))
	for path, line := range map[string]int{"certificates[1].groups[0]": 5, "certificates[0]": 4, "ttl": 2} {
		must.Equal(t, path, document.Position(path), fmt.Sprintf("f.yaml, line %d", line))
	}
}
