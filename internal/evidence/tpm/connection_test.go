package tpm_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// quoting is a machine whose TPM grant "g" accepts, with a quote.
type quoting struct {
	*rostertest.Machine
	f    *rostertest.Fixture
	chip lab.TPM
	ek   api.KeyID
}

func startQuoting(t *testing.T) quoting {
	lab.Need(t, lab.TPMs...)
	q := quoting{f: rostertest.New(t), chip: lab.StartBlankTPM(t)}
	q.ek = must.Get(tpm.Device(q.chip.Socket).Identify(t.Context()))[1].Hash
	q.f.SetGrant("g", fmt.Sprintf("evidence: {tpm: {ekHashes: [%s], quote: true}}", q.ek))
	q.Machine = machineIn(q.f, q.chip, "a")
	return q
}

// verified returns what a full proof says about the machine.
func (q quoting) verified(p evidence.Prover) *evidence.Machine {
	spec := api.EvidenceSpec{TPM: &api.TPMSpec{EKHashes: []string{string(q.ek)}, Quote: true}}
	verifier := must.Get(tpm.NewVerifier(spec, evidence.Env{Now: time.Now, DataKey: seal.NewKey()}))
	attempt := evidence.Attempt{Key: q.Key}
	for {
		verdict := must.Get(verifier.Verify(context.Background(), attempt))
		if verdict.Machine != nil {
			return verdict.Machine
		}
		attempt.Proof = must.Get(p.Prove(context.Background(), q.Question(verdict.Params)))
	}
}

func (q quoting) connectionBoot() evidence.Boot {
	binding := []byte("keying material")
	proof := must.Get(tpm.QuoteConnection(context.Background(), q.Signer, binding))
	return must.Get(tpm.VerifyConnection(proof, binding))
}

func TestBothKindsOfQuoteIdentifyTheSameBoot(t *testing.T) {
	q := startQuoting(t)
	q.chip.Extend(t, 9, "kernel")
	machine := q.verified(prover)
	first := *machine.Boot
	must.Equal(t, "the connection's boot", q.connectionBoot(), first)

	var claims tpm.BootClaims
	must.Do(json.Unmarshal(machine.Claims.JSON(), &claims))
	must.Equal(t, "PCRs", len(claims.PCRs), 24)
	must.Equal(t, "PCR 9", claims.PCRs["9"], q.chip.PCR(t, 9))

	q.chip.Extend(t, 10, "a file that IMA measured")
	q.Machine = machineIn(q.f, q.chip, "a")
	must.Equal(t, "the boot with another member key and PCR 10", q.connectionBoot(), first)
	must.Equal(t, "the full proof's boot", *q.verified(prover).Boot, first)

	q.chip.Resume(t)
	want := first
	want.Restarts++
	must.Equal(t, "the boot after a resume", q.connectionBoot(), want)

	q.chip.Reboot(t)
	must.Equal(t, "the PCRs stay after a reboot", q.connectionBoot().PCRs == first.PCRs, false)
	q.chip.Extend(t, 9, "kernel")
	want = first
	want.Resets++
	must.Equal(t, "the same system, booted again", q.connectionBoot(), want)

	q.chip.Use(t, func(conn transport.TPM) error {
		platform := tpm2.AuthHandle{Handle: tpm2.TPMRHPlatform, Auth: tpm2.PasswordAuth(nil)}
		_, err := tpm2.Clear{AuthHandle: platform}.Execute(conn)
		return err
	})
	must.Equal(t, "the AK survives a reset of the counters", q.connectionBoot().AK == first.AK, false)
}

func TestConnectionQuoteServesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	q, binding := startQuoting(t), []byte("keying material")
	proof := must.Get(tpm.QuoteConnection(t.Context(), q.Signer, binding))
	_, err := tpm.VerifyConnection(proof, []byte("other keying material"))
	must.Fail(t, err, "", "replayed")
	_, err = tpm.VerifyConnection(must.Get(tpm.QuoteConnection(t.Context(), q.Signer, nil)), nil)
	must.Fail(t, err, "", "no keying material")

	var fields struct{ AK, Attest, Signature []byte }
	must.Do(json.Unmarshal(proof, &fields))
	fields.Attest[len(fields.Attest)-1]++ // This is the digest of the PCRs.
	_, err = tpm.VerifyConnection(must.Get(json.Marshal(fields)), binding)
	must.Fail(t, err, "", "is not signed by this TPM's attestation key")

	_, err = tpm.QuoteConnection(t.Context(), q.f.Machine("software").Signer, binding)
	must.Fail(t, err, api.CodeInvalid, "not in a TPM")
}
