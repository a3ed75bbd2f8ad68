package vault_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/integration/vault"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// failEach has each call of an act fail in turn, with each status, and then none.
func failEach(t *testing.T, front *lab.Front, prepare func(), act func() error, check func()) {
	t.Helper()
	for _, status := range []int{http.StatusTooManyRequests, http.StatusInternalServerError} {
		for n, failed := 1, true; failed; n++ {
			prepare()
			calls := 0
			front.Fail(status, func(*http.Request) bool { calls++; return calls == n })
			err := act()
			if failed = front.Refused() > 0; failed {
				must.Fail(t, err, api.CodeUnavailable, fmt.Sprint("status ", status))
			} else if err != nil || n == 1 {
				t.Fatalf("after %d calls that all worked: %v", calls, err)
			}
			front.Fail(0, nil)
			check()
		}
	}
}

func anyCallMayFail(t *testing.T, r *rig) {
	front, ctx := r.real.StartFront(t), t.Context()
	r.vault = must.Get(vault.Load(vault.Config{URL: front.URL, TokenFile: r.real.TokenFile(t, "-policy=secrets", "-policy=logins")}))
	r.vault.Own(r.Pin)
	r.Secrets.Remote, r.reconciler.Vault = r.vault, r.vault
	r.grant()
	claims, gone, n := issuer.Claims{"sub": "a"}, api.VaultLogin{}, 0
	a := r.join("a", claims)

	// A pass takes nothing from a member that stays, and the next finishes with one that went.
	failEach(t, front, func() {
		n++
		gone = r.join(fmt.Sprint("gone", n), issuer.Claims{"sub": fmt.Sprint(n)})
		must.Get(r.Revoke(ctx, rostertest.Admin, api.RemovalRequest{Name: fmt.Sprint("gone", n)}))
	}, func() error { return r.reconciler.Reconcile(ctx) }, func() {
		must.Equal(t, "secrets", r.fetch(a, claims), "map[k:a]")
		r.reconcile()
		must.Contain(t, r.fetch(gone, issuer.Claims{"sub": fmt.Sprint(n)}), "could not be found")
	})
	left := r.policies() + r.real.Root("kv", "list", "secret/"+r.vault.Prefix()+"/members").Run(t)
	must.Equal(t, "policies", strings.Count(left, r.vault.Prefix()), 1)
	must.Equal(t, "paths", len(strings.Fields(left[strings.Index(left, "----"):])), 2)

	// A read that fails is not taken for an empty path, in which a value would be generated anew.
	r.SetGrant("t", lab.Token, "secrets: {generate: [disk]}")
	m := r.Joined("t", "b")
	disk := string(must.Get(m.Sync()).Secrets.Values["disk"])
	unchanged := func() {
		must.Equal(t, "the generated value", string(must.Get(m.Sync()).Secrets.Values["disk"]), disk)
	}
	failEach(t, front, func() {}, func() error {
		response := must.Get(m.Renew())
		if must.Equal(t, "certificates", len(response.Certificates), 2); response.Secrets.Delayed == "" {
			return nil
		}
		must.Equal(t, "values beside a delay", len(response.Secrets.Values), 0)
		return api.Errorf(api.CodeUnavailable, "%s", response.Secrets.Delayed)
	}, unchanged)
	failEach(t, front, func() { n++ }, func() error {
		_, err := r.PutSecret(ctx, rostertest.Admin, api.SecretRequest{Member: "b", Key: "k", Value: []byte(fmt.Sprint(n))})
		return err
	}, unchanged)
}
