package server

import (
	"strings"
	"sync"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/server/throttle"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// renewal returns a request for the certificate of the machine's first profile.
func (m *machine) renewal() api.SyncRequest {
	profile := m.plan.Profiles[0]
	return m.next(api.CSR{Profile: profile.Name, DER: must.Get(pki.NewCSR(profile, must.Get(pki.NewKey())))})
}

func TestSyncsThatWaitForASignerHoldNoTurnAndNoCPU(t *testing.T) {
	config := limitedConfig(t, func(l *httpapi.Limits) {
		l.Lanes[httpapi.LaneRenewal] = throttle.Lane{MaxRunning: 2, MaxPerParty: 2}
		l.Lanes[httpapi.LaneNew] = throttle.Lane{MaxRunning: 2, MaxPerParty: 2}
	})
	config.WebhookListen = "127.0.0.1:0" // Only a server with a webhook limits its CPU.
	r, ca := start(t, config), rostertest.NewOutsideCA()
	r.dir.Keysets.UseOutsideKeys(ca)
	must.Get(r.admin.CreateKeyset(t.Context(), ca.Request("mesh")))
	meshToken := r.grant(t, "mesh", "certificates: [{name: p, commonName: p, keyset: mesh}]")
	token := r.grant(t, "nodes")

	ca.Fails.Store(true)
	m := r.joined(t, "mesh", meshToken)
	_, err := m.sync(m.renewal())
	must.Fail(t, err, api.CodeUnavailable, "the signer of keyset mesh is unavailable")
	must.Equal(t, "the member learns where the key is", strings.Contains(err.Error(), ca.URI()), false)

	ca.Fails.Store(false)
	ca.Hangs.Store(true)
	var sending sync.WaitGroup
	t.Cleanup(sending.Wait)
	const waiting = 8
	for i := range waiting {
		other := r.joined(t, "mesh", meshToken)
		request := other.renewal()
		sending.Go(func() { _, _ = other.sync(request) }) // The sync ends with the test.
		lab.AwaitWithin(t, httpapi.RequestTimeout/2, "the sync to wait", func() error {
			return errorUnless(r.frontend.Verifying() == i+1)
		})
	}

	node := r.joined(t, "nodes", token)
	must.Equal(t, "certificates", len(must.Get(node.sync(node.renewal())).Certificates), 1)
	quiet := r.joined(t, "mesh", meshToken)
	must.Get(quiet.sync(quiet.next()))
	must.Equal(t, "waiting syncs", r.frontend.Verifying(), waiting)
}
