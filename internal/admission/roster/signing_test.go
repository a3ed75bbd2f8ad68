package roster_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/issuer"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// slowIssuer stands in for a hardware security module. It lets a test act while a signature is in progress.
type slowIssuer struct {
	issuer.Issuer
	during     func(context.Context) error
	signatures atomic.Int32
}

func (s *slowIssuer) Issue(ctx context.Context, request issuer.Request) ([]*x509.Certificate, error) {
	s.signatures.Add(1)
	chain, err := s.Issuer.Issue(ctx, request)
	return chain, errors.Join(err, s.during(ctx))
}

func withSlowIssuer(f *rostertest.Fixture, during func(context.Context) error) *slowIssuer {
	slow := &slowIssuer{Issuer: f.Issuer, during: during}
	f.Configure(func(config *admission.Config) { config.Issuer = slow })
	return slow
}

// once returns a hook for [withSlowIssuer] that acts during the first signature. The other signatures wait for it.
func once(act func()) func(context.Context) error {
	actOnce := sync.OnceFunc(act)
	return func(context.Context) error {
		actOnce()
		return nil
	}
}

func TestConflictDoesNotRepeatASignature(t *testing.T) {
	f := withTokenGrant(t)
	m, second := f.Joined("g", "a"), f.Second()
	slow := withSlowIssuer(f, func(context.Context) error { return nil })

	// This changes the grant, which the sync has read, just before the sync commits. The profiles stay the same.
	f.Store.BeforeNext(func() {
		changed := rostertest.Document("g", lab.Token, "services: [db]")
		must.Get(second.Apply(t.Context(), rostertest.Admin, api.ApplyRequest{Grants: []api.Grant{changed}}))
	})
	response := must.Get(m.Renew())

	must.Equal(t, "services in the plan", len(response.Plan.Services), 1)
	must.Equal(t, "certificates", len(response.Certificates), len(m.Plan.Profiles))
	must.Equal(t, "signatures", int(slow.signatures.Load()), len(m.Plan.Profiles))
}

func TestMemberRevokedDuringTheSignatureGetsNoCertificate(t *testing.T) {
	f := withTokenGrant(t)
	m := f.Joined("g", "a")
	withSlowIssuer(f, once(func() { must.Get(f.Revoke(t.Context(), rostertest.Admin, api.RemovalRequest{Name: "a"})) }))

	must.Fail(t, errOf(m.Renew()), api.CodeRevoked)
	must.Equal(t, "recorded certificates", len(f.Get("a").Certificates), 0)
	must.Equal(t, "audited certificates", len(audited(t, f, audit.Issue)), 0)
}

func TestPlanThatChangesDuringTheSignatureIsSignedAgain(t *testing.T) {
	f := withTokenGrant(t)
	m := f.Joined("g", "a")
	withSlowIssuer(f, once(func() { f.SetGrant("g", lab.Token, "ttl: 1h") }))

	response := must.Get(m.Renew())
	must.Equal(t, "certificates", len(response.Certificates), len(m.Plan.Profiles))
	for _, issued := range response.Certificates {
		cert := must.Get(pki.ParseCerts(issued.Chain))[0]
		must.Equal(t, "the lifetime in hours", int(cert.NotAfter.Sub(cert.NotBefore).Hours()), 1)
	}
}

func TestCertificateThatExpiresDuringTheSignatureIsSignedAgain(t *testing.T) {
	f := withTokenGrant(t, "certificates: [kubelet]", "ttl: 1h")
	m := f.Joined("g", "a")
	withSlowIssuer(f, once(func() { f.Advance(2 * time.Hour) }))

	issued := must.Get(m.Renew()).Certificates[0]
	must.Equal(t, "the certificate is valid", issued.NotAfter.After(f.Now()), true)
}

func TestSyncGivesUpIfThePlanKeepsChanging(t *testing.T) {
	f := withTokenGrant(t, "certificates: [kubelet]")
	m := f.Joined("g", "a")
	hours := 0
	withSlowIssuer(f, func(context.Context) error {
		hours++
		f.SetGrant("g", lab.Token, "certificates: [kubelet]", fmt.Sprintf("ttl: %dh", hours))
		return nil
	})

	must.Fail(t, errOf(m.Renew()), api.CodeUnavailable, "kept changing")
}

func TestTakeoverSeesANodeThatIsReplacedDuringTheSignature(t *testing.T) {
	f := newFleet(t, "replace: auto", "certificates: [kubelet]")
	c := withCluster(f.Fixture)
	old := f.join("machine", "a")
	certify(old)
	c.register("a")
	must.Get(old.Sync())

	f.SetPresence(old.Key, roster.Present)
	successor := f.join("machine", "a")
	f.SetPresence(old.Key, roster.Absent)
	withSlowIssuer(f.Fixture, once(func() { c.register("a") }))

	_, err := successor.Send(successor.Next(old.Plan.Profiles...))
	must.Fail(t, err, api.CodePending, "a Node that is already in the cluster")
}

func TestSignaturesOfAllSyncsOverlap(t *testing.T) {
	f := withTokenGrant(t)
	machines := []*rostertest.Machine{f.Joined("g", "a"), f.Joined("g", "b"), f.Joined("g", "c")}

	// No signature finishes until all of them have started. If the roster signed one at a time, none would finish.
	var waiting atomic.Int32
	waiting.Store(int32(len(machines) * len(machines[0].Plan.Profiles))) //nolint:gosec // The numbers are small.
	allStarted := make(chan struct{})
	withSlowIssuer(f, func(context.Context) error {
		if waiting.Add(-1) == 0 {
			close(allStarted)
		}
		select {
		case <-allStarted:
			return nil
		case <-time.After(time.Minute):
			return errors.New("the other signatures did not start")
		}
	})

	var syncs sync.WaitGroup
	for _, m := range machines {
		syncs.Go(func() {
			if _, err := m.Renew(); err != nil {
				t.Error(err)
			}
		})
	}
	syncs.Wait()
}

func TestFailedSignatureChangesNothingAndCanBeRetried(t *testing.T) {
	f := withTokenGrant(t)
	m := f.Joined("g", "a")
	failure := errors.New("the module is offline")
	withSlowIssuer(f, func(context.Context) error { return failure })

	must.Fail(t, errOf(m.Renew()), api.CodeUnavailable, "the module is offline")
	must.Equal(t, "the sync was recorded", !f.Get("a").SyncedAt.IsZero(), false)

	failure = nil
	must.Equal(t, "certificates", len(must.Get(m.Send(m.Last)).Certificates), len(m.Plan.Profiles))
}
