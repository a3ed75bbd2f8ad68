package roster_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission"
	"github.com/muster-k8s/muster/internal/admission/authz"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// These tests replace the TPM with a verifier that believes what it is told. Package e2e uses a real TPM emulator.

type statedBoot struct {
	Boot   evidence.Boot
	PCRs   map[string]string
	Forged bool
}

type believingVerifier struct{}

func (believingVerifier) Verify(_ context.Context, attempt evidence.Attempt) (evidence.Verdict, error) {
	if attempt.Proof == nil {
		return evidence.Ask(struct{}{})
	}
	var stated statedBoot
	must.Do(json.Unmarshal(attempt.Proof, &stated))
	if stated.Forged {
		return evidence.Verdict{}, evidence.ForgedAudited("the event log is cut short")
	}

	claims := rule.ClaimsOf(map[string]map[string]string{"pcrs": stated.PCRs})
	machine := &evidence.Machine{Subject: "ek of " + string(stated.Boot.AK), Claims: claims, Boot: &stated.Boot}
	return evidence.Verdict{Machine: machine}, nil
}

// box is a machine with a TPM. It is member a of grant g, which accepts the kernel "good" in PCR 9.
type box struct {
	*rostertest.Machine
	t      *testing.T
	f      *rostertest.Fixture
	spec   []string
	stated statedBoot
	// quote is the quote of the machine's connections.
	quote *authz.Quote
}

func newBox(t *testing.T, spec ...string) *box {
	f := rostertest.New(t)
	f.Configure(func(config *admission.Config) {
		config.NewVerifier = func(api.EvidenceSpec, evidence.Env) (evidence.Verifier, error) {
			return believingVerifier{}, nil
		}
	})
	b := &box{Machine: f.Machine("a").Start(), t: t, f: f, spec: spec}
	if !strings.Contains(fmt.Sprint(spec), "approval") {
		b.spec = append(b.spec, "approval: auto")
	}
	b.stated.Boot.AK = api.KeyIDOf([]byte("ak"))
	b.accept("good")
	b.boot("good")
	must.Get(b.join(false))
	return b
}

func (b *box) setGrant(quote bool, when string) {
	tpm := fmt.Sprintf("evidence: {tpm: {ekHashes: [%q], quote: %t}}", api.KeyIDOf(nil), quote)
	b.f.SetGrant("g", append([]string{tpm, fmt.Sprintf("when: %q", when)}, b.spec...)...)
}

func (b *box) accept(kernels ...string) {
	b.setGrant(true, `claims.pcrs["7"] == "same" && claims.pcrs["9"] in ["`+strings.Join(kernels, `", "`)+`"]`)
}

func (b *box) boot(kernel string) {
	b.stated.Boot.Resets++
	b.stated.Boot.PCRs = kernel
	b.stated.PCRs = map[string]string{"7": "same", "9": kernel}
	b.quote = &authz.Quote{Boot: b.stated.Boot}
}

// extend changes a PCR that the grant does not read, as a system does while it comes up.
func (b *box) extend() {
	b.stated.Boot.PCRs += "+"
	b.stated.PCRs = maps.Clone(b.stated.PCRs)
	b.stated.PCRs["11"] += "+"
	b.quote = &authz.Quote{Boot: b.stated.Boot}
}

func (b *box) ctx() context.Context { return authz.WithQuote(b.t.Context(), b.quote) }

func (b *box) evidence() *api.Evidence {
	return &api.Evidence{Kind: api.EvidenceTPM, Proof: must.Get(json.Marshal(b.stated))}
}

func (b *box) join(reattest bool) (*api.JoinResponse, error) {
	request := api.JoinRequest{Grant: "g", Name: "a", Evidence: b.evidence(), Run: b.Run, Reattest: reattest}
	return b.f.Join(b.ctx(), b.Key, request)
}

func (b *box) prove() error { return errOf(b.join(true)) }

func (b *box) send(request api.SyncRequest) error {
	request.Run, request.SendsProof = b.Run, true
	response, err := b.f.Sync(b.ctx(), b.Key, request)
	if err == nil {
		b.Plan = response.Plan
	}
	return err
}

func (b *box) sync() error { return b.send(b.Next()) }

func (b *box) caller() authz.Caller {
	caller := b.Caller()
	caller.Quote = b.quote
	return caller
}

// openLink returns a function that reports whether the link may carry traffic.
func (b *box) openLink() (carries func() error) {
	caller := b.caller()
	must.Get(b.f.Link(b.t.Context(), caller))
	caller.HasLink = true
	return func() error { return b.f.NewAccess().MayCarry(b.t.Context(), "a", caller) }
}

// withAnotherKey returns the same machine with a new member key.
func (b *box) withAnotherKey() *box {
	other := new(*b)
	other.Machine = new(*b.Machine).WithKey(b.f.Machine("").Signer)
	return other
}

func (b *box) problem() string {
	for _, problem := range b.f.Get("a").Problems {
		if problem.Check == api.HealthBoot {
			return problem.Reason
		}
	}
	return ""
}

func (b *box) audited(action audit.Action) (details []string) {
	for _, entry := range must.Get(b.f.Ledger.AuditLog(b.t.Context())) {
		if entry.Action == action {
			details = append(details, entry.Detail)
		}
	}
	return details
}

func (b *box) approve(key api.KeyID) error {
	request := api.DecisionRequest{Name: "a", Fingerprint: key.Short()}
	return errOf(b.f.Approve(b.t.Context(), rostertest.Admin, request))
}

// requests returns everything that a member key can ask for.
func (b *box) requests() map[string]func() error {
	f, repeated, next := b.f, b.Last, b.f.Machine("").Key
	fork := repeated
	fork.Nonce = strings.Repeat("f", 16)
	anyTraffic := func(*authz.Standing, authz.Terms) error { return nil }

	return map[string]func() error{
		"a renewal":       func() error { return b.send(b.Next(b.Plan.Profiles...)) },
		"a repeated sync": func() error { return b.send(repeated) },
		"a forked sync":   func() error { return b.send(fork) },
		"the bundle":      func() error { return errOf(f.Bundle(b.t.Context(), b.caller())) },
		"a link":          func() error { return errOf(f.Link(b.t.Context(), b.caller())) },
		"traffic":         func() error { return f.AuthorizeTraffic(b.t.Context(), b.caller(), anyTraffic) },
		"an offer":        func() error { return f.Offer(b.ctx(), b.Key, api.OfferRequest{Key: next}) },
		"a turn":          func() error { return f.Turn(b.ctx(), b.Key, api.TurnRequest{}) },
		"a report":        func() error { return f.ReportHealth(b.ctx(), b.Key, api.Health{}) },
		"a new key": func() error {
			response, err := f.KeyRotations.NewKey(b.ctx(), next, newKeyRequest(b.Machine, next))
			if err == nil && response.Challenge != nil {
				return api.Errorf(api.CodeReattest, "the server asks for a full proof")
			}
			return err
		},
	}
}

func TestMemberKeyGetsNothingWithoutAnAcceptedBoot(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*box)
		want   api.Code
	}{
		"no quote":         {func(b *box) { b.quote = nil }, api.CodeReattest},
		"an invalid quote": {func(b *box) { b.quote.Err = errors.New("replayed") }, api.CodeEvidenceRefused},
		"another TPM":      {func(b *box) { b.quote.Boot.AK = api.KeyIDOf(nil) }, api.CodeReattest},
		"a restart":        {func(b *box) { b.boot("good") }, api.CodeReattest},
		"a resume":         {func(b *box) { b.quote.Boot.Restarts++ }, api.CodeReattest},
		"an extended PCR":  {(*box).extend, api.CodeReattest},
		"a changed rule":   {func(b *box) { b.accept("new") }, api.CodeBootRefused},
		"a refused boot": {func(b *box) {
			b.boot("other")
			must.Fail(b.t, b.prove(), api.CodeBootRefused)
		}, api.CodeBootRefused},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t, "role: controlplane", "approval: manual")
			must.Do(b.approve(b.Key))
			must.Do(b.sync())
			must.Do(b.send(b.Next(b.Plan.Profiles...)))
			must.Get(requestRotation(t, b.f, "a"))
			must.Equal(t, "a repeated join has the plan", must.Get(b.join(false)).Plan.Role, api.RoleControlPlane)
			before, requests := b.f.Get("a"), b.requests()

			test.change(b)
			for what, request := range requests {
				must.Equal(t, what, api.CodeOf(request()), test.want)
			}
			must.Equal(t, "the plan of a repeated join", must.Get(b.join(false)).Plan.Role, "")
			must.Equal(t, "state", b.f.Get("a").State, api.StateActive)
			must.Equal(t, "the last sync", b.f.Get("a").SyncedAt, before.SyncedAt)

			b.accept("good")
			b.boot("good")
			must.Do(b.prove())
			must.Do(b.sync())
			must.Equal(t, "problem", b.problem(), "")
		})
	}
}

func TestRefusedBootIsShownAndAuditedOnceAndDoesNotRevealTheRule(t *testing.T) {
	b := newBox(t)
	access := b.f.NewAccess()
	go access.Follow(t.Context(), func(*authz.Standing, bool) {}, func(string) {})
	b.boot("other")
	for _, err := range []error{b.prove(), b.sync(), b.prove(), b.sync()} {
		must.Fail(t, err, api.CodeBootRefused)
		sent := string(must.Get(json.Marshal(err)))
		must.Equal(t, "the refusal reveals the rule", strings.Contains(sent, "good"), false)
	}

	const reason = "the grant's `when` does not accept its boot: " + `PCR 9 is "other", and was "good"`
	must.Equal(t, "problem", b.problem(), reason)
	must.Contain(t, string(b.f.Get("a").Claims), "other")
	must.Equal(t, "entries", fmt.Sprint(b.audited(audit.RefuseBoot), b.audited(audit.Refuse)), "["+reason+"] []")
	unhealthy := records.Page{Limit: 10, Members: api.MemberFilter{Unhealthy: true}}
	must.Equal(t, "unhealthy members", len(must.Get(b.f.Members(t.Context(), unhealthy)).Items), 1)
	lab.Await(t, "the census", func() error {
		census, _ := access.Census()
		byGrant, _ := access.CensusByGrant(nil)
		if len(census.Unhealthy) != 1 || census.Unhealthy[0].Reason != reason || byGrant["g"].Unhealthy != 1 {
			return fmt.Errorf("it has %v", census.Unhealthy)
		}
		return nil
	})

	b.accept("good", "other")
	must.Equal(t, "problem", b.problem(), "")
	must.Do(errors.Join(b.sync(), b.sync()))
	must.Equal(t, "recoveries", len(b.audited(audit.AcceptBoot)), 1)
}

func TestOpenLinkFollowsTheBootAndTheRule(t *testing.T) {
	b := newBox(t)
	carries := b.openLink()

	b.extend()
	must.Do(b.prove())
	b.accept("good", "new")
	must.Do(carries())

	b.accept("new")
	must.Fail(t, carries(), api.CodeBootRefused)
	must.Contain(t, b.problem(), `PCR 9 is "good"`)

	b.boot("new")
	must.Do(b.prove())
	must.Fail(t, carries(), api.CodeReattest)
	must.Do(b.openLink()())
}

func TestApprovalUsesTheLatestBootAndGivesNoTrafficToALinkWithoutAQuote(t *testing.T) {
	b := newBox(t, "approval: manual")
	b.quote = nil
	carries := b.openLink()

	b.boot("new")
	must.Fail(t, b.sync(), api.CodeReattest)
	must.Fail(t, b.prove(), api.CodeBootRefused)
	must.Fail(t, b.approve(b.Key), api.CodeRuleRefused)

	b.accept("new")
	must.Fail(t, b.sync(), api.CodePending)
	must.Do(b.approve(b.Key))
	must.Do(b.sync())
	must.Fail(t, carries(), api.CodeReattest)
}

func TestReplacementMustProveItsPresentBootBeforeATakeover(t *testing.T) {
	old := newBox(t, "replace: auto")
	old.f.SetPresence(old.Key, roster.Present)
	b := old.withAnotherKey()
	must.Equal(t, "state", must.Get(b.join(false)).Member.State, api.StatePending)
	old.f.SetPresence(old.Key, roster.Absent)

	b.boot("other")
	must.Fail(t, b.sync(), api.CodeReattest)
	must.Do(b.prove())
	must.Fail(t, b.sync(), api.CodePending)
	must.Equal(t, "key", b.f.Get("a").Key, old.Key)

	b.boot("good")
	must.Do(errors.Join(b.prove(), b.sync()))
	must.Equal(t, "key", b.f.Get("a").Key, b.Key)
}

func TestLockedMemberProvesItsBootToKeepItsServicesAndIsUnlocked(t *testing.T) {
	old := newBox(t)
	b := old.withAnotherKey()
	must.Do(old.f.Offer(old.ctx(), old.Key, api.OfferRequest{Key: b.Key}))

	b.accept("new")
	b.boot("new")
	must.Fail(t, errOf(b.f.Link(t.Context(), b.caller())), api.CodeReattest)
	must.Do(b.prove())
	must.Do(b.openLink()())
	must.Fail(t, b.sync(), api.CodePending)

	must.Do(b.approve(b.Key))
	must.Do(b.sync())
}

func TestRotationRecordsTheBootAndTheOldKeyCanStillDispute(t *testing.T) {
	old := newBox(t)
	must.Do(old.sync())
	must.Get(requestRotation(t, old.f, "a"))
	b := old.withAnotherKey()
	rotate := func() error {
		request := newKeyRequest(old.Machine, b.Key)
		request.Evidence = b.evidence()
		return errOf(b.f.KeyRotations.NewKey(b.ctx(), b.Key, request))
	}

	b.boot("other")
	must.Fail(t, rotate(), api.CodeBootRefused)
	must.Equal(t, "key", b.f.Get("a").Key, old.Key)
	b.boot("good")
	must.Do(errors.Join(rotate(), b.sync()))

	old.boot("good")
	offer := func() error { return old.f.Offer(old.ctx(), old.Key, api.OfferRequest{Key: old.f.Machine("").Key}) }
	must.Fail(t, offer(), api.CodeReattest)
	must.Do(errors.Join(old.prove(), offer()))
	must.Equal(t, "state", b.f.Get("a").State, api.StateLocked)
}

func TestProofOfABootCountsAsFreshEvidenceUnderReattest(t *testing.T) {
	b := newBox(t, "reattest: true")
	renew := func() error { return b.send(b.Next(b.Plan.Profiles...)) }
	must.Do(errors.Join(b.sync(), renew()))
	must.Fail(t, renew(), api.CodeReattest, "has reattest")

	b.boot("other")
	must.Fail(t, b.prove(), api.CodeBootRefused)
	b.accept("other")
	must.Fail(t, renew(), api.CodeReattest, "has reattest")

	connection := b.quote
	b.extend()
	b.quote, connection = connection, b.quote
	must.Do(b.prove())
	b.quote = connection
	must.Do(renew())
}

func TestRefusedBootDoesNotKeepAMemberWithinMaxOffline(t *testing.T) {
	b := newBox(t, "maxOffline: 1h")
	must.Do(b.sync())
	b.boot("other")
	for range 2 {
		b.f.Advance(40 * time.Minute)
		must.Fail(t, b.prove(), api.CodeBootRefused)
	}

	b.boot("good")
	must.Do(b.prove())
	must.Fail(t, b.sync(), api.CodePending, "maxOffline")
	must.Do(errors.Join(b.approve(b.Key), b.sync()))
}

func TestFailedProofOfANewBootMakesTheMemberUnhealthy(t *testing.T) {
	b := newBox(t)
	earlier := b.stated
	b.boot("other")

	present := b.stated
	b.stated = earlier
	must.Fail(t, b.prove(), api.CodeEvidenceReplayed)
	must.Contain(t, b.problem(), "during another boot")

	b.stated = present
	b.stated.Forged = true
	must.Equal(t, "a forged proof is accepted", b.prove() == nil, false)
	must.Contain(t, b.problem(), "cut short")
	must.Contain(t, fmt.Sprint(b.audited(audit.Refuse)), "during another boot", "cut short")

	b.stated.Forged = false
	b.stated.Boot.AK = api.KeyIDOf(nil)
	b.boot("good")
	must.Fail(t, b.prove(), api.CodeEvidenceRefused, "identifies subject")
}

func TestQuoteCanBeTurnedOffAndOnForExistingMembers(t *testing.T) {
	b := newBox(t)
	b.boot("other")
	must.Fail(t, b.prove(), api.CodeBootRefused)

	b.setGrant(false, "true")
	b.quote = nil
	must.Equal(t, "problem", b.problem(), "")
	must.Do(b.sync())

	b.accept("good")
	must.Contain(t, b.problem(), "has not proved its boot")
	must.Fail(t, b.sync(), api.CodeReattest)
	for range 2 {
		must.Fail(t, b.prove(), api.CodeEvidenceRefused, "too old")
	}
	must.Contain(t, b.problem(), "too old")
	must.Equal(t, "entries", len(b.audited(audit.RefuseBoot))+len(b.audited(audit.Refuse)), 2)

	b.boot("good")
	must.Do(errors.Join(b.prove(), b.sync()))
	must.Equal(t, "problem", b.problem(), "")
}
