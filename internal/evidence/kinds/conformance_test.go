package kinds_test

import (
	"context"
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/keyset"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
	"github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/cloud"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// setup is one machine with evidence of one kind.
type setup struct {
	// trust applies grant g to a server, and returns where the machine finds its evidence.
	trust  func(*rostertest.Fixture) evidence.Sources
	newKey func() (crypto.Signer, error)
}

func granting(sources evidence.Sources, spec ...string) setup {
	return setup{newKey: pki.NewKey, trust: func(f *rostertest.Fixture) evidence.Sources {
		f.SetGrant("g", spec...)
		return sources
	}}
}

// setups must have an entry for every kind.
var setups = map[api.EvidenceKind]func(testing.TB) setup{
	api.EvidenceToken: func(testing.TB) setup {
		return setup{newKey: pki.NewKey, trust: func(f *rostertest.Fixture) evidence.Sources {
			f.SetGrant("g", lab.Token)
			return evidence.Sources{Token: f.Token("g", 1)}
		}}
	},
	// The keys are in the grant, because otherwise each forged JWT would wait a second for a fetch.
	api.EvidenceOIDC: func(t testing.TB) setup {
		i := issuer.Start()
		t.Cleanup(i.Close)
		platform := func(_ context.Context, _, bound string) (string, error) {
			return i.JWT(issuer.Claims{"sub": "m", "aud": bound}), nil
		}
		spec := fmt.Sprintf("evidence: {oidc: {issuer: %q, audience: %s, jwks: %q}}", i.URL, issuer.Audience, i.JWKS())
		return granting(evidence.Sources{JWTPlatform: platform}, spec, "when: 'true'")
	},
	api.EvidenceKubelet: func(t testing.TB) setup {
		ca, key := must.Get(pki.NewCA("cluster", time.Now())), must.Get(pki.NewKey())
		cert := must.Get(ca.Sign(api.Profile{
			CommonName: api.NodeUserPrefix + "a",
			Groups:     []string{api.NodeGroup},
			Usages:     []api.Usage{api.UsageClient},
			TTL:        api.Duration(time.Hour),
		}, key.Public(), time.Now()))
		config := must.Get(kubeconfig.Config{
			Server: "https://api.example", Cert: pki.EncodeCerts(cert), Key: must.Get(pki.EncodeKey(key)),
		}.Encode())
		return setup{newKey: pki.NewKey, trust: func(f *rostertest.Fixture) evidence.Sources {
			f.SetKubernetes(keyset.Source{Signer: api.SignerImported, CAs: []pki.Keypair{ca}})
			f.SetGrant("g", "evidence: {kubelet: {}}")
			path := lab.WriteFile(t, filepath.Join(t.TempDir(), "kubelet.conf"), string(config))
			return evidence.Sources{KubeletKubeconfig: path}
		}}
	},
	api.EvidenceX509: func(t testing.TB) setup {
		factory := lab.NewFactory(t)
		device := factory.Device(t, "a")
		sources := evidence.Sources{X509Cert: device, X509Key: device}
		return granting(sources, fmt.Sprintf("evidence: {x509: {roots: %q}}", factory.Root))
	},
	api.EvidenceAWS: func(t testing.TB) setup {
		aws := cloud.StartAWS(t)
		aws.Launch(cloud.Instance{
			ID: "i-0123456789abcdef0", Account: cloud.Account, Role: "nodes", IP: "10.0.0.5", State: "running",
		}).Use(t)
		return granting(evidence.Sources{}, aws.Evidence(cloud.Account))
	},
	api.EvidenceTPM: func(t testing.TB) setup {
		lab.Need(t, lab.TPMs...)
		maker := lab.NewTPMMaker(t)
		device := tpm.Device(maker.Start(t).Socket)
		w := granting(evidence.Sources{}, fmt.Sprintf("evidence: {tpm: {ekCAs: %q}}", maker.CA(t)))
		w.newKey = func() (crypto.Signer, error) { return device.Open(must.Get(device.Generate())) }
		return w
	},
}

// trial is a server that trusts a setup.
type trial struct {
	*rostertest.Fixture
	setup
	kind   api.EvidenceKind
	prover evidence.Prover
}

func (w setup) newTrial(t *testing.T, kind api.EvidenceKind) trial {
	f := rostertest.New(t)
	return trial{f, w, kind, kinds.Provers(w.trust(f))[kind]}
}

func (c trial) machine() *rostertest.Machine { return c.Machine("a").WithKey(must.Get(c.newKey())) }

// excluding returns the evidence of a grant that does not accept the machine, of the same kind if possible.
func (c trial) excluding() string {
	otherCA := pki.EncodeCerts(must.Get(pki.NewCA("other", time.Now())).Cert())
	switch c.kind {
	case api.EvidenceOIDC:
		return "evidence: {oidc: {issuer: https://other.example, audience: muster}}\nwhen: true"
	case api.EvidenceAWS:
		return `evidence: {aws: {accounts: ["999999999999"], region: eu-west-1}}`
	case api.EvidenceTPM:
		return fmt.Sprintf("evidence: {tpm: {ekCAs: %q, ekHashes: [%s]}}", otherCA, strings.Repeat("ab", 32))
	}
	return fmt.Sprintf("evidence: {x509: {roots: %q}}", otherCA)
}

func notAdmitted(t *testing.T, response *api.JoinResponse, err error) {
	t.Helper()
	_, forged := errors.AsType[*evidence.ForgedError](err)
	refused := api.CodeOf(err) != "" && !api.CodeOf(err).Temporary()
	if !forged && !refused {
		t.Fatalf("got %+v and %v, want a refusal", response, err)
	}
}

// proverFunc lets a test wrap a prover.
type proverFunc func(context.Context, evidence.Question) (json.RawMessage, error)

func (f proverFunc) Prove(ctx context.Context, q evidence.Question) (json.RawMessage, error) {
	return f(ctx, q)
}

// conformance holds the tests that every kind must pass.
var conformance = map[string]func(*testing.T, trial){
	"GivesASubjectAndTheClaimsThatItDeclares": func(t *testing.T, c trial) {
		must.Get(c.machine().Prove("g", c.prover))
		m := c.Get("a")
		claims := must.Get(rule.ParseClaims(m.Claims)).Names()
		must.Equal(t, "state", m.State, api.StateActive)
		must.Equal(t, "kind", m.Evidence, c.kind)
		must.Equal(t, "it has a subject and claims", m.Subject != "" && len(claims) > 0, true)

		spec := must.Get(c.Grant(t.Context(), "g")).Spec.Evidence
		if typed, ok := must.Get(kinds.NewVerifier(spec, evidence.Env{})).(evidence.FixedClaims); ok {
			must.Equal(t, "claims", fmt.Sprint(claims), fmt.Sprint(typed.BlankClaims().Names()))
		}
	},
	"ServesOneKey": func(t *testing.T, c trial) {
		honest := c.machine()
		must.Get(honest.Prove("g", c.prover))
		// Forget the member, so that only the evidence can be the reason for the refusal.
		must.Get(c.Forget(t.Context(), rostertest.Admin, api.RemovalRequest{Name: "a"}))
		response, err := c.Machine("b").Join("g", honest.Shown)
		notAdmitted(t, response, err)
	},
	"KeepsNothingInOneServersMemory": func(_ *testing.T, c trial) {
		restarting := proverFunc(func(ctx context.Context, q evidence.Question) (json.RawMessage, error) {
			c.Restart()
			return c.prover.Prove(ctx, q)
		})
		must.Get(c.machine().Prove("g", restarting))
	},
	"NamesTheSameMachineAgain": func(t *testing.T, c trial) {
		first := c.machine()
		must.Get(first.Prove("g", c.prover))
		// A token is spent by now. With the other kinds, a second holder of the machine's evidence, such as a pod on
		// the machine, must wait for approval.
		response, err := c.machine().Prove("g", c.prover)
		if c.kind == api.EvidenceToken {
			notAdmitted(t, response, err)
		} else {
			must.Equal(t, "the second key's state", must.Get(response, err).Member.State, api.StatePending)
		}
		must.Get(first.Renew())
	},
	"IsJudgedAgainAtApproval": func(t *testing.T, c trial) {
		accepting := must.Get(c.Grant(t.Context(), "g"))
		accepting.Spec.Approval = api.ApprovalManual
		accept := func() {
			must.Get(c.Apply(t.Context(), rostertest.Admin, api.ApplyRequest{Grants: []api.Grant{*accepting}}))
		}
		approve := func() error {
			_, err := c.Approve(t.Context(), rostertest.Admin, api.DecisionRequest{Name: "a"})
			return err
		}
		accept()
		must.Get(c.machine().Prove("g", c.prover))
		c.SetGrant("g", c.excluding())
		must.Fail(t, approve(), api.CodeRuleRefused)
		accept()
		must.Do(approve())
	},
	"RefusesWhatIsMalformed": func(t *testing.T, c trial) {
		for _, proof := range []string{
			`{}`, `[]`, `"x"`, `null`, `7`,
			`{"chain": "x", "jwt": "x", "token": "x", "memo": "eA==", "challenge": "eA==", "authorization": "x"}`,
			`{"eks": [{"public": "AAE="}], "key": "ACM="}`,
		} {
			response, err := c.machine().Join("g", &api.Evidence{Kind: c.kind, Proof: json.RawMessage(proof)})
			notAdmitted(t, response, err)
		}
	},
	"IsOfNoUseAtAnotherServer": func(t *testing.T, c trial) {
		if c.kind == api.EvidenceOIDC || c.kind == api.EvidenceKubelet {
			t.Skip("this kind is tied to an audience or to the cluster's CA, and not to one server")
		}
		honest := c.machine()
		must.Get(honest.Prove("g", c.prover))
		response, err := c.newTrial(t, c.kind).Machine("a").WithKey(honest.Signer).Join("g", honest.Shown)
		notAdmitted(t, response, err)
	},
}

func TestEveryKindConforms(t *testing.T) {
	for field := range reflect.TypeFor[api.EvidenceSpec]().Fields() {
		kind := api.EvidenceKind(strings.ToLower(field.Name))
		t.Run(string(kind), func(t *testing.T) {
			w := setups[kind](t)
			for name, test := range conformance {
				t.Run(name, func(t *testing.T) { test(t, w.newTrial(t, kind)) })
			}
		})
	}
}

func TestPublicTicketInATemplateNeverExpires(t *testing.T) {
	c := setups[api.EvidenceOIDC](t).newTrial(t, api.EvidenceOIDC)
	minted := must.Get(c.MintTicket(t.Context(), rostertest.Admin, api.TicketRequest{Grant: "g"}))
	must.Equal(t, "its secret and record", minted.Token == "" && minted.Record == nil, true)

	i := issuer.Start()
	defer i.Close()
	c.SetGrant("g", lab.OIDC(i), "when: 'true'")
	c.Advance(5 * 365 * 24 * time.Hour)
	must.Do(c.Sweep(t.Context()))
	jwt := i.JWT(issuer.Claims{"sub": "m", "exp": c.Now().Add(time.Hour).Unix()})
	must.Get(c.machine().Join("g", rostertest.JWT(jwt)))
}
