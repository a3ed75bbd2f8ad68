package agent_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func (r *rig) put(key, value string) {
	must.Get(r.PutSecret(r.t.Context(), rostertest.Admin, api.SecretRequest{Grant: "g", Key: key, Value: []byte(value)}))
}

func TestSecretFromTheServerIsCheckedAsStrictly(t *testing.T) {
	for key, size := range map[string]int{"../escaped": 1, "/escaped": 1, ".state.json.tmp": 1, "large": api.MaxSecretBytes + 1} {
		inRig(t, func(t *testing.T, r *rig) {
			r.tamper = func(response *api.SyncResponse) { response.Secrets.Values = api.Secrets{key: make([]byte, size)} }
			_, err := r.once()
			must.Fail(t, err, "", "the server's answer is refused")
			must.Equal(t, "written", r.exists("escaped") || r.exists("secrets"), false)
		})
	}
}

func TestTooManySecretsFromTheServerAreRefused(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.tamper = func(response *api.SyncResponse) {
			response.Secrets.Values = api.Secrets{}
			for i := range 2*api.MaxSecrets + 1 {
				response.Secrets.Values[fmt.Sprint("k", i)] = nil
			}
		}
		_, err := r.once()
		must.Fail(t, err, "", "it has 129 secrets")
	})
}

func TestSecretsStayWhileTheyAreDelayedAndAreMendedAfterwards(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.put("a", "1")
		r.put("b", "2")
		must.Get(r.once())
		r.tamper = func(response *api.SyncResponse) { response.Secrets = api.Delivery{Delayed: "Vault is sealed"} }
		result := must.Get(r.once())
		must.Equal(t, "result", !result.Changed && result.SecretsDelayed == "Vault is sealed" && r.exists("secrets/a"), true)

		r.tamper = nil
		lab.WriteFile(t, r.path("secrets/a"), "changed")
		lab.WriteFile(t, r.path("secrets/stray"), "written just ahead of a crash")
		must.Equal(t, "changed", strings.Join(must.Get(r.once()).Files, " "), "secrets/a secrets/stray")
		must.Equal(t, "mended", lab.ReadFile(t, r.path("secrets/a")) == "1" && !r.exists("secrets/stray"), true)

		must.Get(r.Revoke(t.Context(), rostertest.Admin, api.RemovalRequest{Name: "node-1"}))
		_, err := r.once()
		must.Fail(t, err, api.CodeRevoked)
		must.Equal(t, "kept after revocation", r.exists("secrets/a"), false)
	})
}
