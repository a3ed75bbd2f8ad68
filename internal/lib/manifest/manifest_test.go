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
	const want = `{"evidence":{"token":{}},"when":"true",` +
		`"certificates":["a",{"name":"b","ttl":"24h"},{"name":"c","ttl":"24h"}],"maxMembers":0}`
	for _, content := range []string{
		want,
		"---\n# nothing\n---\nevidence:\n  token:\nwhen: true  \nttl:\nmaxMembers: '0'\n" +
			"certificates:\n- a\n- &b {name: b, ttl: 1d}\n- {name: c, <<: *b}\n...\n",
	} {
		must.Equal(t, "spec", string(must.Get(json.Marshal(must.Get(decode(content))))), want)
	}
}

func TestStringsKeepTheTextThatWasWritten(t *testing.T) {
	spec := must.Get(decode("domains: [012345670123, 0x10, 1.10, 1e3, no, True, 2001-01-01]"))
	must.Equal(t, "domains", strings.Join(spec.Domains, " "), "012345670123 0x10 1.10 1e3 no True 2001-01-01")
}

type numbers struct {
	Ratio  float64 `json:"ratio"`
	Bytes  int64   `json:"bytes"`
	Port   uint16  `json:"port"`
	Weight float32 `json:"weight"`
}

func decodeNumbers(content string) (numbers, error) {
	var n numbers
	err := Decode(must.Get(ParseOne("f.yaml", content)), &n)
	return n, err
}

func TestNumbersOfEveryTypeAreDecoded(t *testing.T) {
	// A float64 cannot hold this value of bytes exactly.
	got := must.Get(decodeNumbers("ratio: 0.25\nbytes: 9007199254740993\nport: '010'\nweight: 2"))
	must.Equal(t, "numbers", got, numbers{Ratio: 0.25, Bytes: 9007199254740993, Port: 10, Weight: 2})
}

func TestNumberThatDoesNotFitItsFieldIsNamedByLine(t *testing.T) {
	for line, want := range map[string]string{
		"ratio: half":                `ratio: "half" is not a number`,
		"ratio: NaN":                 `ratio: "NaN" is not a number`,
		"ratio: Inf":                 `ratio: "Inf" is not a number`,
		"weight: 1e39":               `weight: "1e39" is not a number`,
		"bytes: 1.5":                 `bytes: "1.5" is not a whole number`,
		"bytes: 0x10":                `bytes: "0x10" is not a whole number`,
		"bytes: 9223372036854775808": `bytes: "9223372036854775808" is not a whole number`,
		"port: -1":                   `port: "-1" is not a whole number`,
		"port: 65536":                `port: "65536" is not a whole number`,
	} {
		_, err := decodeNumbers("\n" + line)
		must.Fail(t, err, "", "f.yaml, line 2: "+want)
	}
}

func TestCorrectFieldsAreFilledDespiteErrors(t *testing.T) {
	spec, err := decode("ttl: soon\nwhen: x\nRole: node")
	must.Fail(t, err, "", "line 1: ttl", "line 3: Role: unknown field")
	must.Equal(t, "when", spec.When, "x")
	must.Equal(t, "role", spec.Role, "")
}

func TestEmptyValueKeepsTheMergedValue(t *testing.T) {
	spec := must.Get(decode("{<<: {reattest: yes, when: x}, reattest: '', when: null}"))
	must.Equal(t, "reattest", spec.Reattest, true)
	must.Equal(t, "when", spec.When, "x")
}

func TestFaultsAreNamedByLine(t *testing.T) {
	const unknown = "unknown field; the nearest known one is "
	for content, want := range map[string]string{
		"\nmembrName: x":                     "line 2: membrName: " + unknown + `"memberName"`,
		"evidence:\n  oidc:\n    Isuer: x":   "line 3: evidence.oidc.Isuer: " + unknown + `"issuer"`,
		"certificates:\n- a\n- {group: [x]}": "line 3: certificates[1].group: " + unknown + `"groups"`,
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
		"when: &a ! claims.banned":           "line 1: when: YAML reads",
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
	many := strings.Repeat
	laughs := "a0: &a0 x\n"
	for i := range 30 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, many(fmt.Sprintf("*a%d,", i), 9))
	}
	wide := "certificates: &c [&p {groups: [" + many("a,", 400) + "]}" + many(",*p", 400) + "]"
	longList := "certificates: [&p {groups: [" + many("a,", 1000) + "]}" + many(",*p", 1000) + "]"
	longText := "when: &a " + many("a", 100_000) + "\ndomains: [" + many("*a,", 10_000) + "]"
	wrongKeys := "certificates: [&p {" + many("k,", 1000) + "}" + many(",*p", 1000) + "]"

	const tooManyValues = "200000 keys and values"
	for name, c := range map[string]struct{ content, says string }{
		"lists in lists":         {many("[", 9000) + many("]", 9000), "more than 64 deep"},
		"lists without end":      {many("[", MaxBytes), "max depth"},
		"JSON without end":       {many(`{"a":`, MaxBytes/5), "max depth"},
		"dashes without end":     {many("- ", MaxBytes/2), "max depth"},
		"aliases of aliases":     {laughs, tooManyValues},
		"aliases of a list":      {longList, tooManyValues},
		"aliases of a long text": {longText, "4 MiB of text"},
		"aliases of wrong keys":  {wrongKeys, tooManyValues},
		"aliases in documents":   {wide + many("\n---\ncertificates: *c", 1000), tooManyValues},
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
