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

// world is one machine with evidence of one kind.
type world struct {
	// trust applies grant g to a server, and returns where the machine finds its evidence for that.
	trust  func(*rostertest.Fixture) evidence.Sources
	newKey func() (crypto.Signer, error)
}

func granting(sources evidence.Sources, spec ...string) world {
	return world{newKey: pki.NewKey, trust: func(f *rostertest.Fixture) evidence.Sources {
		f.SetGrant("g", spec...)
		return sources
	}}
}

var worlds = map[api.EvidenceKind]func(testing.TB) world{
	api.EvidenceToken: func(testing.TB) world {
		return world{newKey: pki.NewKey, trust: func(f *rostertest.Fixture) evidence.Sources {
			f.SetGrant("g", lab.Token)
			return evidence.Sources{Token: f.Token("g", 1)}
		}}
	},
	// The keys are in the grant, or each forged JWT would wait a second for new ones.
	api.EvidenceOIDC: func(t testing.TB) world {
		i := issuer.Start()
		t.Cleanup(i.Close)
		return granting(evidence.Sources{JWTPlatform: func(_ context.Context, _, bound string) (string, error) {
			return i.JWT(issuer.Claims{"sub": "m", "aud": bound}), nil
		}}, fmt.Sprintf("evidence: {oidc: {issuer: %q, audience: %s, jwks: %q}}", i.URL, issuer.Audience, i.JWKS()), "when: 'true'")
	},
	api.EvidenceKubelet: func(t testing.TB) world {
		ca, key := must.Get(pki.NewCA("cluster", time.Now())), must.Get(pki.NewKey())
		cert := must.Get(ca.Sign(api.Profile{
			CommonName: api.NodeUserPrefix + "a", Groups: []string{api.NodeGroup}, Usages: []api.Usage{api.UsageClient}, TTL: api.Duration(time.Hour),
		}, key.Public(), time.Now()))
		config := must.Get(kubeconfig.Config{Server: "https://api.example", Cert: pki.EncodeCerts(cert), Key: must.Get(pki.EncodeKey(key))}.Encode())
		return world{newKey: pki.NewKey, trust: func(f *rostertest.Fixture) evidence.Sources {
			f.SetKubernetes(keyset.Source{Signer: api.SignerImported, CAs: []pki.Keypair{ca}})
			f.SetGrant("g", "evidence: {kubelet: {}}")
			return evidence.Sources{KubeletKubeconfig: lab.WriteFile(t, filepath.Join(t.TempDir(), "kubelet.conf"), string(config))}
		}}
	},
	api.EvidenceX509: func(t testing.TB) world {
		factory := lab.NewFactory(t)
		device := factory.Device(t, "a")
		return granting(evidence.Sources{X509Cert: device, X509Key: device}, fmt.Sprintf("evidence: {x509: {roots: %q}}", factory.Root))
	},
	api.EvidenceAWS: func(t testing.TB) world {
		aws := cloud.StartAWS(t)
		aws.Launch(cloud.Instance{ID: "i-0123456789abcdef0", Account: cloud.Account, Role: "nodes", IP: "10.0.0.5", State: "running"}).Use(t)
		return granting(evidence.Sources{}, aws.Evidence(cloud.Account))
	},
	api.EvidenceTPM: func(t testing.TB) world {
		lab.Need(t, lab.TPMs...)
		maker := lab.NewTPMMaker(t)
		device := tpm.Device(maker.Start(t).Socket)
		w := granting(evidence.Sources{}, fmt.Sprintf("evidence: {tpm: {ekCAs: %q}}", maker.CA(t)))
		w.newKey = func() (crypto.Signer, error) { return device.Open(must.Get(device.Generate())) }
		return w
	},
}

// trial is a server that trusts a world.
type trial struct {
	*rostertest.Fixture
	world
	kind   api.EvidenceKind
	prover evidence.Prover
}

func (w world) newTrial(t *testing.T, kind api.EvidenceKind) trial {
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
	if _, forged := errors.AsType[*evidence.ForgedError](err); !forged && (api.CodeOf(err) == "" || api.CodeOf(err).Temporary()) {
		t.Fatalf("got %+v and %v, want a refusal", response, err)
	}
}

// proverFunc is a prover that a test stands in front of.
type proverFunc func(context.Context, evidence.Question) (json.RawMessage, error)

func (f proverFunc) Prove(ctx context.Context, q evidence.Question) (json.RawMessage, error) {
	return f(ctx, q)
}

// conformance is what every kind must do.
var conformance = map[string]func(*testing.T, trial){
	"GivesASubjectAndTheClaimsThatItDeclares": func(t *testing.T, c trial) {
		must.Get(c.machine().Prove("g", c.prover))
		m := c.Get("a")
		claims := must.Get(rule.ParseClaims(m.Claims)).Names()
		must.Equal(t, "member", m.State == api.StateActive && m.Evidence == c.kind && m.Subject != "" && len(claims) > 0, true)
		if typed, ok := must.Get(kinds.NewVerifier(must.Get(c.Grant(t.Context(), "g")).Spec.Evidence, evidence.Env{})).(evidence.Typed); ok {
			must.Equal(t, "claims", fmt.Sprint(claims), fmt.Sprint(typed.BlankClaims().Names()))
		}
	},
	"ServesOneKey": func(t *testing.T, c trial) {
		honest := c.machine()
		must.Get(honest.Prove("g", c.prover))
		must.Get(c.Forget(t.Context(), rostertest.Admin, api.RemovalRequest{Name: "a"})) // so that nothing but the evidence stands in the way
		response, err := c.Machine("b").Join("g", honest.Shown)
		notAdmitted(t, response, err)
	},
	"KeepsNothingInOneServersMemory": func(t *testing.T, c trial) {
		must.Get(c.machine().Prove("g", proverFunc(func(ctx context.Context, q evidence.Question) (json.RawMessage, error) {
			c.Restart()
			return c.prover.Prove(ctx, q)
		})))
	},
	"NamesTheSameMachineAgain": func(t *testing.T, c trial) {
		first := c.machine()
		must.Get(first.Prove("g", c.prover))
		// A token is spent by now. Whoever else can read a machine's identity, such as a pod on it, waits for approval.
		if response, err := c.machine().Prove("g", c.prover); c.kind == api.EvidenceToken {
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
		for _, proof := range []string{`{}`, `[]`, `"x"`, `null`, `7`, `{"chain": "x", "jwt": "x", "token": "x", "memo": "eA==", "challenge": "eA==", "authorization": "x"}`, `{"eks": [{"public": "AAE="}], "key": "ACM="}`} {
			response, err := c.machine().Join("g", &api.Evidence{Kind: c.kind, Proof: json.RawMessage(proof)})
			notAdmitted(t, response, err)
		}
	},
	"IsOfNoUseAtAnotherServer": func(t *testing.T, c trial) {
		if c.kind == api.EvidenceOIDC || c.kind == api.EvidenceKubelet {
			t.Skip("the audience, or the cluster's CA, says for whom it is")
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
			w := worlds[kind](t)
			for name, test := range conformance {
				t.Run(name, func(t *testing.T) { test(t, w.newTrial(t, kind)) })
			}
		})
	}
}

func TestPublicTicketInATemplateNeverExpires(t *testing.T) {
	c := worlds[api.EvidenceOIDC](t).newTrial(t, api.EvidenceOIDC)
	minted := must.Get(c.MintTicket(t.Context(), rostertest.Admin, api.TicketRequest{Grant: "g"}))
	must.Equal(t, "its secret and record", minted.Token == "" && minted.Record == nil, true)

	i := issuer.Start()
	defer i.Close()
	c.SetGrant("g", lab.OIDC(i), "when: 'true'")
	c.Advance(5 * 365 * 24 * time.Hour)
	must.Do(c.Sweep(t.Context()))
	must.Get(c.machine().Join("g", rostertest.JWT(i.JWT(issuer.Claims{"sub": "m", "exp": c.Now().Add(time.Hour).Unix()}))))
}
