package grant_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/grant"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/manifest"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// The fuzzer may put any URL into a grant. That is safe, because compiling does not use the network.
func FuzzCompile(f *testing.F) {
	for _, path := range must.Get(filepath.Glob("../../../examples/*.yaml")) {
		f.Add(lab.ReadFile(f, path))
	}
	f.Add(lab.Grant("g", lab.Token, "domains: [Example.com.]",
		"certificates: [{name: a, commonName: '{name}', groups: ['system:masters']}]"))
	x509Evidence := fmt.Sprintf("evidence: {x509: {roots: %q}}", lab.NewFactory(f).Root)
	f.Add(lab.Grant("g", x509Evidence, "callback: {address: claims.subject}", "maxOffline: 30d"))

	f.Fuzz(func(t *testing.T, content string) {
		var document, stored api.Grant
		parsed, err := manifest.ParseOne("f.yaml", content)
		if err != nil || manifest.Decode(parsed, &document) != nil {
			return
		}
		g, report := grant.Compile(document, kinds.NewVerifier, evidence.Env{})
		must.Equal(t, "it has problems", len(report.Problems) > 0, g == nil)
		for _, problem := range report.Problems {
			must.Equal(t, "a problem names its field and cause", problem.Field != "" && problem.Message != "", true)
		}
		if g == nil {
			return
		}
		must.Do(names.CheckLabel(g.Name))
		for _, profile := range g.Spec.Certificates {
			must.Do(errors.Join(names.CheckLabel(profile.Name), pki.CheckGroups(profile.Groups)))
		}
		trial := g.Try(must.Get(rule.ParseClaims([]byte(`{"sub": "m", "pool": "workers", "hostname": "A"}`))))
		must.Equal(t, "a trial says why it refuses", trial.Admitted, len(trial.Refusals) == 0)

		// Every server compiles the stored form, and applying that changes nothing.
		document.Spec = g.Spec
		must.Do(json.Unmarshal(must.Get(json.Marshal(document)), &stored))
		again, report := grant.Compile(stored, kinds.NewVerifier, evidence.Env{})
		if again == nil {
			t.Fatalf("the stored grant has problems: %v", report.Problems)
		}
		must.Equal(t, "stored spec", string(must.Get(json.Marshal(again.Spec))), string(must.Get(json.Marshal(g.Spec))))
	})
}
