package roster_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func rotate(
	t *testing.T, f *rostertest.Fixture, step api.RotateStep, options ...func(*api.RotateRequest),
) (*api.RotateResponse, error) {
	request := api.RotateRequest{Step: step, KeysetRequest: api.KeysetRequest{Name: api.KeysetKubernetes}}
	for _, option := range options {
		option(&request)
	}
	return f.Rotate(t.Context(), rostertest.Admin, request)
}

func confirm(m *rostertest.Machine, keypair string) *api.SyncResponse {
	request := m.Next()
	request.Trusted = []string{keypair}
	return must.Get(m.Send(request))
}

func bundleSize(m *rostertest.Machine) int {
	return strings.Count(must.Get(m.Sync()).Trust[0].Bundle, "BEGIN")
}

func TestPromoteWaitsForMembersThatLackTheNewCAAndNamesThem(t *testing.T) {
	f := withTokenGrant(t)
	a, off := f.Joined("g", "a"), f.Joined("g", "off")
	old := certify(a).Certificates[0].Keypair
	certify(off)
	f.Advance(2 * time.Hour)

	must.Fail(t, errOf(rotate(t, f, api.RotatePromote)), api.CodeBlocked, "no rotation")
	must.Get(rotate(t, f, api.RotateStage, func(r *api.RotateRequest) { r.DryRun = true }))
	must.Equal(t, "bundle after a dry run", bundleSize(a), 1)
	staged := must.Get(rotate(t, f, api.RotateStage)).Keypair
	must.Fail(t, errOf(rotate(t, f, api.RotateStage)), api.CodeBlocked, staged)
	must.Fail(t, errOf(rotate(t, f, api.RotateRetire)), api.CodeBlocked)
	must.Equal(t, "bundle", bundleSize(a), 2)
	if response := must.Get(a.Renew()); !response.Confirm || response.Certificates[0].Keypair != old {
		t.Errorf("while staged: got %+v", response)
	}

	ignore := func(r *api.RotateRequest) { r.IgnoreOffline = api.Duration(time.Hour) }
	must.Fail(t, errOf(rotate(t, f, api.RotatePromote)), api.CodeBlocked, "2 members: a, off")
	must.Fail(t, errOf(rotate(t, f, api.RotatePromote, ignore)), api.CodeBlocked, "1 member: a")
	must.Equal(t, "asked to confirm again", confirm(a, staged).Confirm, false)
	f.SetPresence(off.Key, roster.Present)
	must.Fail(t, errOf(rotate(t, f, api.RotatePromote, ignore)), api.CodeBlocked, "1 member: off")
	f.SetPresence(off.Key, roster.Absent)
	must.Get(rotate(t, f, api.RotatePromote, ignore))

	must.Fail(t, errOf(rotate(t, f, api.RotateAbort)), api.CodeBlocked, "promoted")
	must.Fail(t, errOf(rotate(t, f, api.RotateRetire, ignore)), api.CodeBlocked, "in use on 1 member: a")
	must.Equal(t, "keypair", certify(a).Certificates[0].Keypair, staged)
	must.Fail(t, errOf(rotate(t, f, api.RotateRetire)), api.CodeBlocked, "1 member: off")
	f.Advance(168 * time.Hour)
	must.Get(rotate(t, f, api.RotateRetire))

	for _, keypair := range []string{old, "unknown"} {
		request := off.Next(off.Plan.Profiles[0])
		request.CSRs[0].Keypair = keypair
		must.Fail(t, errOf(off.Send(request)), api.CodePlanMismatch, "unknown or retired")
	}
	must.Equal(t, "keypair of the member that was off", certify(off).Certificates[0].Keypair, staged)
	must.Equal(t, "bundle at the end", bundleSize(off), 1)
}

func TestMemberCannotOrderFromAKeypairThatDoesNotSign(t *testing.T) {
	f := withTokenGrant(t)
	m := f.Joined("g", "a")
	order := func(keypair string) error {
		request := m.Next(m.Plan.Profiles...)
		for i := range request.CSRs {
			request.CSRs[i].Keypair = keypair
		}
		return errOf(m.Send(request))
	}
	old := m.Plan.Profiles[0].Keypair
	staged := must.Get(rotate(t, f, api.RotateStage)).Keypair
	must.Fail(t, order(staged), api.CodePlanMismatch, "signs with keypair "+old)
	must.Do(order(old))

	confirm(m, staged)
	must.Get(rotate(t, f, api.RotatePromote))
	must.Do(order(staged))
	must.Fail(t, order(old), api.CodePlanMismatch, "signs with keypair "+staged)
	must.Get(rotate(t, f, api.RotateRetire))
}

func TestAbortIsBlockedByACertificateFromTheStagedKeypair(t *testing.T) {
	f := withTokenGrant(t)
	c, next := withCSRAPI(f), must.Get(pki.NewCA("next", time.Now()))
	old, m := c.ca, f.Joined("g", "a")
	cert := func(r *api.RotateRequest) { r.Cert = pki.EncodeCerts(next.Cert()) }
	staged := must.Get(rotate(t, f, api.RotateStage, cert)).Keypair
	c.ca = next
	must.Equal(t, "keypair", must.Get(m.Renew()).Certificates[0].Keypair, staged)
	c.ca = old
	must.Fail(t, errOf(rotate(t, f, api.RotateAbort)), api.CodeBlocked, "in use")
	force := func(r *api.RotateRequest) { r.Force = true }
	must.Contain(t, must.Get(rotate(t, f, api.RotateAbort, force)).Warnings[0], "despite")
	must.Equal(t, "bundle", bundleSize(m), 1)
}

func TestUnderTheCSRAPIPromoteWaitsForTheCluster(t *testing.T) {
	f := withTokenGrant(t)
	c := withCSRAPI(f)
	old, next := c.ca, must.Get(pki.NewCA("next", time.Now()))
	cert := func(r *api.RotateRequest) { r.Cert = pki.EncodeCerts(next.Cert()) }
	must.Fail(t, errOf(rotate(t, f, api.RotateStage)), api.CodeInvalid, "certificate")
	key := func(r *api.RotateRequest) { r.Key = "key" }
	must.Fail(t, errOf(rotate(t, f, api.RotateStage, cert, key)), api.CodeInvalid, "never its key")
	must.Get(rotate(t, f, api.RotateStage, cert))
	must.Fail(t, errOf(rotate(t, f, api.RotatePromote)), api.CodeBlocked, "does not sign with keypair "+next.ID())
	c.ca, c.down = next, errors.New("the API server rejects it")
	must.Fail(t, errOf(rotate(t, f, api.RotatePromote)), api.CodeBlocked, "rejects")
	c.down = nil
	must.Get(rotate(t, f, api.RotatePromote))
	must.Get(rotate(t, f, api.RotateRetire))

	// A restart with a kubeconfig that still has the old CA does not bring it back.
	f.SetKubernetes(keyset.Source{
		Signer: api.SignerCluster, CAs: []pki.Keypair{{Chain: old.Chain}}, AlsoTrust: old.Chain,
	})
	must.Equal(t, "bundle", must.Get(f.Keyset(t.Context(), api.KeysetKubernetes)).Bundle, pki.EncodeCerts(next.Cert()))
}

func TestCustomKeysetSignsAGrantsProfile(t *testing.T) {
	f := withTokenGrant(t)
	bystander, ca := f.Joined("g", "b"), must.Get(pki.NewCA("mesh", time.Now()))
	certify(bystander)
	create := func(name string) error {
		request := api.KeysetRequest{Name: name, Cert: pki.EncodeCerts(ca.Cert()), Key: must.Get(pki.EncodeKey(ca.Key))}
		return errOf(f.CreateKeyset(t.Context(), rostertest.Admin, request))
	}
	must.Fail(t, create("../mesh"), api.CodeInvalid)
	must.Fail(t, create(api.KeysetKubernetes), api.CodeInUse)
	must.Do(create("mesh"))
	must.Fail(t, create("twin"), api.CodeInUse, "keyset mesh")

	f.SetGrant("mesh", lab.Token, "certificates: [{name: peer, keyset: mesh, commonName: peer}]")
	response := certify(f.Joined("mesh", "a"))
	must.Do(leaf(response.Certificates[0]).CheckSignatureFrom(ca.Cert()))
	must.Equal(t, "second bundle", response.Trust[1], api.Trust{Keyset: "mesh", Bundle: pki.EncodeCerts(ca.Cert())})

	mesh := func(r *api.RotateRequest) { r.Name = "mesh" }
	must.Get(rotate(t, f, api.RotateStage, mesh))
	must.Fail(t, errOf(rotate(t, f, api.RotatePromote, mesh)), api.CodeBlocked, "1 member: a")
}
