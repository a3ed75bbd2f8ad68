package rule

import (
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

func TestRulesReadClaims(t *testing.T) {
	const object = `{"id": 9007199254740993, "host": "A.example", "tags": ["x", "y"], "k8s.io": {"ns": "n", "n": 2}}`
	claims := must.Get(ParseClaims([]byte(object)))
	for expression, want := range map[string]string{
		`string(claims.id)`:                                   "9007199254740993",
		`claims.host.split(".")[0].lowerAscii()`:              "a",
		`claims["k8s.io"].ns`:                                 "n",
		`claims.?pool.orValue("none")`:                        "none",
		`claims.?pool.orValue(claims.host).lowerAscii()`:      "a.example",
		`claims.?pool.or(claims.?host).value().split(".")[1]`: "example",
	} {
		must.Equal(t, expression, must.Get(must.Get(Compile[string](expression)).Eval(claims)), want)
	}
	for _, expression := range []string{
		`"x" in claims.tags && claims["k8s.io"].n > 1.5 && !has(claims.pool)`,
		`claims.tags.exists(a, claims.tags.exists(b, a != b))`,
		`claims.host.matches("^[A-Z][.]") && claims.tags.all(t, t.startsWith("x") || t.replace("y", "z") == "z")`,
	} {
		must.Equal(t, expression, must.Get(must.Get(Compile[bool](expression)).Eval(claims)), true)
	}

	_, err := must.Get(Compile[bool](`claims.pool != "banned"`)).Eval(claims)
	must.Fail(t, err, "", "pool")
	_, err = must.Get(Compile[bool](`claims.host`)).Eval(claims)
	must.Fail(t, err, "", "bool is needed")
}

func TestBadRulesFailToCompile(t *testing.T) {
	for expression, want := range map[string]string{
		`claims.pool = "a"`:         "column 13",
		`claim.pool == "a"`:         "undeclared",
		`"text"`:                    "bool is needed",
		`claims.a.matches("(")`:     "matches",
		strings.Repeat("!", 20_000): "limit",
		`claims.a.all(x, claims.a.all(y, claims.a.all(z, x + y + z > 0)))`: "may cost",
	} {
		_, err := Compile[bool](expression)
		must.Fail(t, err, "", want)
	}
}

func TestCostIsBoundedWhateverTheClaims(t *testing.T) {
	claims := must.Get(ParseClaims([]byte(`{"a": [` + strings.Repeat("1,", 1000) + `1]}`)))
	_, err := must.Get(Compile[bool](`claims.a.all(x, claims.a.all(y, x == y))`)).Eval(claims)
	must.Fail(t, err, "", "cost limit")
}
