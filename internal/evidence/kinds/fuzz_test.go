package kinds_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/test/must"
)

// fuzzProofs edits the genuine proofs of a kind. Each fuzzing process has its own keys, and makes its own proofs.
// An input therefore describes an edit to a proof, and is not a proof itself.
func fuzzProofs(f *testing.F, kind api.EvidenceKind) {
	w, fixture, now := setups[kind](f), rostertest.New(f), time.Now()
	var verifier evidence.Verifier
	fixture.NewVerifier = func(spec api.EvidenceSpec, env evidence.Env) (_ evidence.Verifier, err error) {
		env.Now = func() time.Time { return now } // nothing expires in a long run
		verifier, err = kinds.NewVerifier(spec, env)
		return verifier, err
	}
	fixture.Restart()
	prover, m := kinds.Provers(w.trust(fixture))[kind], fixture.Machine("a").WithKey(must.Get(w.newKey()))
	must.Get(m.Join("g", nil))

	var proofs [][]byte
	verdict := must.Get(verifier.Verify(f.Context(), evidence.Attempt{Key: m.Key}))
	for verdict.Machine == nil {
		question := m.Question(verdict.Params)
		question.Now = now
		proof := must.Get(prover.Prove(f.Context(), question))
		verdict = must.Get(verifier.Verify(f.Context(), evidence.Attempt{Key: m.Key, Proof: proof}))
		f.Add(uint(len(proofs)), uint(0), uint(0), []byte{})
		f.Add(uint(len(proofs)), uint(len(proof)/2), uint(4), []byte("AAAA"))
		f.Add(uint(len(proofs)), uint(0), uint(1<<20), []byte(proof))
		proofs = append(proofs, proof)
	}
	honest := verdict.Machine

	f.Fuzz(func(t *testing.T, round, at, cut uint, insert []byte) {
		proof := proofs[round%uint(len(proofs))]
		at %= uint(len(proof))
		proof = slices.Concat(proof[:at], insert, proof[at+min(cut, uint(len(proof))-at):], []byte(" "))
		for _, key := range []api.KeyID{m.Key, api.KeyIDOf(nil)} {
			verdict, err := verifier.Verify(t.Context(), evidence.Attempt{Key: key, Proof: proof})
			if _, forged := errors.AsType[*evidence.ForgedError](err); err != nil && !forged && api.CodeOf(err) == "" {
				t.Fatalf("got %v, want a refusal", err)
			}
			switch got := verdict.Machine; {
			case err != nil || got == nil:
			case key != m.Key && kind != api.EvidenceToken: // the roster counts a token's uses
				t.Fatalf("another key passes with %s", proof)
			case !bytes.Equal(got.Claims.JSON(), honest.Claims.JSON()) || key == m.Key && got.Subject != honest.Subject:
				t.Fatalf("it passes for %s, with claims %s", got.Subject, got.Claims.JSON())
			}
		}
	})
}

func FuzzToken(f *testing.F)   { fuzzProofs(f, api.EvidenceToken) }
func FuzzOIDC(f *testing.F)    { fuzzProofs(f, api.EvidenceOIDC) }
func FuzzKubelet(f *testing.F) { fuzzProofs(f, api.EvidenceKubelet) }
func FuzzX509(f *testing.F)    { fuzzProofs(f, api.EvidenceX509) }
func FuzzAWS(f *testing.F)     { fuzzProofs(f, api.EvidenceAWS) }
func FuzzTPM(f *testing.F)     { fuzzProofs(f, api.EvidenceTPM) }
