package rule

import (
	"slices"
	"testing"
)

func FuzzRule(f *testing.F) {
	f.Add(`claims.pool == "workers" && claims.tags["a b"] > 1`, ClaimsOf(map[string]string{"pool": "workers"}).JSON())
	f.Add(`claims.groups.exists(g, g.startsWith("a")) && has(claims.x) && claims.?y.orValue(true)`,
		[]byte(`{"groups": ["ab"], "x": 12345678901234567890}`))
	f.Fuzz(func(t *testing.T, expression string, object []byte) {
		claims, claimsErr := ParseClaims(object)
		r, err := Compile[bool](expression)
		if err != nil || claimsErr != nil {
			return
		}
		holds, err := r.Eval(claims)
		if holds && err != nil {
			t.Fatalf("it holds, and fails: %v", err)
		}
		// The clauses explain the result, so they must agree with it.
		clauses := r.Clauses(claims)
		if all := !slices.ContainsFunc(clauses, func(c Clause) bool { return !c.Holds }); all != holds {
			t.Fatalf("it gives %v, %v, and its clauses %v", holds, err, clauses)
		}
	})
}
