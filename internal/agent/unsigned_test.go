package agent_test

import (
	"context"
	"crypto/x509"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/issuer"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/must"
)

// denyingIssuer refuses serving certificates while denies is set.
type denyingIssuer struct {
	issuer.Issuer
	denies  atomic.Bool
	denials atomic.Int32
}

func (d *denyingIssuer) Issue(ctx context.Context, request issuer.Request) ([]*x509.Certificate, error) {
	if d.denies.Load() && request.Profile.Name == api.ProfileKubeletServer {
		d.denials.Add(1)
		return nil, api.Errorf(api.CodeUnavailable, "a controller denied the CSR")
	}
	return d.Issuer.Issue(ctx, request)
}

func TestClientCertificateRenewsWhileTheServingCertificateIsDenied(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		signer := &denyingIssuer{Issuer: r.Issuer}
		r.Configure(func(config *admission.Config) { config.Issuer = signer })
		r.startService()

		signer.denies.Store(true)
		elapse(15 * time.Minute)
		must.Equal(t, "the client certificate is valid", r.cert("kubelet").NotAfter.After(time.Now()), true)
		must.Equal(t, "the agent backs off", signer.denials.Load() < 100, true)
		must.Contain(t, r.logged(), "a controller denied the CSR")

		signer.denies.Store(false)
		elapse(time.Minute)
		must.Equal(t, "the serving certificate is valid", r.cert("kubelet-server").NotAfter.After(time.Now()), true)
	}, "ttl: 10m")
}

func TestAgentBacksOffWhileACertificateIsDeniedAndASlowHookFails(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		signer := &denyingIssuer{Issuer: r.Issuer}
		r.Configure(func(config *admission.Config) { config.Issuer = signer })
		var hookRuns atomic.Int32
		r.config.Hooks.OnChange = func(context.Context, []string) error {
			hookRuns.Add(1)
			time.Sleep(3 * time.Second)
			return errors.New("exit status 1")
		}
		r.startService()

		signer.denies.Store(true)
		elapse(15 * time.Minute)
		if runs, denials := hookRuns.Load(), signer.denials.Load(); runs > 100 || denials > 150 {
			t.Errorf("in 15 minutes, the hook ran %d times, and the agent sent %d denied CSRs", runs, denials)
		}
	}, "ttl: 10m")
}

func TestSecretsArriveWhileTheSignerOfADueCertificateIsDown(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		ca := rostertest.NewOutsideCA()
		r.Keysets.UseOutsideKeys(ca)
		request := ca.Request(api.KeysetKubernetes)
		key := must.Get(ca.Signer(request.Key, nil))
		keypair := must.Get(pki.KeypairFrom(must.Get(pki.ParseCerts(request.Cert)), key, time.Now()))
		r.SetKubernetes(keyset.Source{Signer: api.SignerImported, CAs: []pki.Keypair{keypair}})
		r.startService()
		first := r.cert("kubelet")

		ca.Fails.Store(true)
		elapse(42 * time.Minute)
		must.Contain(t, r.logged(), "the signer of keyset kubernetes is unavailable")
		r.putSecret("key", "value")
		elapse(time.Minute)
		must.Equal(t, "the secret has arrived", r.exists("secrets/key"), true)

		ca.Fails.Store(false)
		elapse(time.Minute)
		must.Equal(t, "the certificate is the first one", r.cert("kubelet").Equal(first), false)
	}, "ttl: 1h")
}
