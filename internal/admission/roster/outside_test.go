package roster_test

import (
	"context"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/test/must"
)

func TestOutsideKeyIsNotStagedBesideAnOldServerAndNotPromotedIfItCannotSign(t *testing.T) {
	f, ca := rostertest.New(t), rostertest.NewOutsideCA()
	f.Keysets.UseOutsideKeys(ca)
	older := []api.ServerStatus{{Server: api.Server{ID: "old-one"}}}
	f.Configure(func(config *admission.Config) {
		config.OlderServers = func(context.Context) ([]api.ServerStatus, error) { return older, nil }
	})
	stage := api.RotateRequest{KeysetRequest: ca.Request(api.KeysetKubernetes), Step: api.RotateStage, Force: true}
	promote := api.RotateRequest{KeysetRequest: api.KeysetRequest{Name: api.KeysetKubernetes}, Step: api.RotatePromote}

	_, err := f.Rotate(t.Context(), rostertest.Admin, stage)
	must.Fail(t, err, api.CodeBlocked, "earlier release", "old-one")
	_, err = f.CreateKeyset(t.Context(), rostertest.Admin, ca.Request("mesh"))
	must.Fail(t, err, api.CodeBlocked, "earlier release", "old-one")
	older = nil
	must.Get(f.Rotate(t.Context(), rostertest.Admin, stage))

	ca.Fails.Store(true)
	_, err = f.Rotate(t.Context(), rostertest.Admin, promote)
	must.Fail(t, err, api.CodeBlocked, "the staged keypair cannot sign", ca.URI())
	ca.Fails.Store(false)
	must.Get(f.Rotate(t.Context(), rostertest.Admin, promote))
}
