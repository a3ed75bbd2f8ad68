package tpm_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

var prover = tpm.NewProver(evidence.Sources{})

// offer is the first proof, as the protocol's documentation has it.
type offer struct {
	EKs []struct{ Public, Certificate []byte }
	Key []byte
}

func machineIn(f *rostertest.Fixture, chip lab.TPM, name string) *rostertest.Machine {
	device := tpm.Device(chip.Socket)
	return f.Machine(name).WithKey(must.Get(device.Open(must.Get(device.Generate()))))
}

func offerOf(m *rostertest.Machine) (o offer) {
	must.Do(json.Unmarshal(must.Get(prover.Prove(context.Background(), m.Question([]byte("{}")))), &o))
	return o
}

func shown[T any](proof T) *api.Evidence {
	return &api.Evidence{Kind: api.EvidenceTPM, Proof: must.Get(json.Marshal(proof))}
}

func trusting(t *testing.T) (*rostertest.Fixture, lab.TPMMaker, lab.TPM) {
	lab.Need(t, lab.TPMs...)
	f, maker := rostertest.New(t), lab.NewTPMMaker(t)
	chip := maker.Start(t)
	f.SetGrant("g", fmt.Sprintf("evidence: {tpm: {ekCAs: %q}}", maker.CA(t)))
	return f, maker, chip
}

func TestEachTypeOfKeyIsAcceptedByItsHash(t *testing.T) {
	lab.Need(t, lab.TPMs...)
	f, chip := rostertest.New(t), lab.StartBlankTPM(t)
	eks := must.Get(tpm.Device(chip.Socket).Identify(t.Context()))
	must.Equal(t, "keys", len(eks), 3)
	for _, ek := range eks {
		f.SetGrant("g", fmt.Sprintf("evidence: {tpm: {ekHashes: [%s]}}", ek.Hash), "memberName: claims.ekType")
		must.Get(machineIn(f, chip, "").Prove("g", prover))
		must.Equal(t, "subject", f.Get(ek.Type).Subject, string(ek.Hash))
	}
	f.MustRefuse(machineIn(f, lab.StartBlankTPM(t), "").Prove("g", prover))("is not in ekHashes")
}

func TestCertificateThatIsPaddedAndHasACriticalSANIsAccepted(t *testing.T) {
	f, _, chip := trusting(t)
	m := machineIn(f, chip, "a")
	certificate := offerOf(m).EKs[0].Certificate
	must.Equal(t, "the SAN is critical", bytes.Contains(certificate, []byte{6, 3, 85, 29, 17, 1, 1, 0xff}), true)
	padding := bytes.Repeat([]byte{0xff}, 1600-len(certificate))
	chip.SetCertificate(t, lab.RSACertificate, append(certificate, padding...))
	must.Get(m.Prove("g", prover))
	must.Contain(t, string(f.Get("a").Claims),
		`"ekType":"rsa-2048"`, `"manufacturer":"id:00001014"`, `"model":"swtpm"`, `"issuer":"CN=swtpm-localca"`)
}

func TestECCKeyThatIsNotInPlaceIsDerivedAndAcceptedByItsCertificate(t *testing.T) {
	f, _, chip := trusting(t)
	chip.SetCertificate(t, lab.RSACertificate, nil)
	chip.Use(t, func(conn transport.TPM) error {
		const handle tpm2.TPMHandle = 0x81010016
		name := must.Get(tpm2.ReadPublic{ObjectHandle: handle}.Execute(conn)).Name
		_, err := tpm2.EvictControl{
			Auth:             tpm2.TPMRHOwner,
			ObjectHandle:     tpm2.NamedHandle{Handle: handle, Name: name},
			PersistentHandle: handle,
		}.Execute(conn)
		return err
	})
	must.Get(machineIn(f, chip, "a").Prove("g", prover))
	must.Contain(t, string(f.Get("a").Claims), `"ekType":"ecc-384"`)
}

func TestImpostorsAreRefused(t *testing.T) {
	f, _, genuine := trusting(t)
	honest, foreign := machineIn(f, genuine, "a"), lab.NewTPMMaker(t).Start(t)
	thief, stolen := machineIn(f, foreign, "b"), offerOf(honest)
	f.MustRefuse(thief.Prove("g", prover))("is not certified by ekCAs")

	foreign.SetCertificate(t, lab.RSACertificate, stolen.EKs[0].Certificate)
	f.MustRefuse(thief.Prove("g", prover))("another TPM's certificate")
	f.MustRefuse(thief.Join("g", shown(stolen)))("is not the member key")

	// With the other TPM's key as well, it gets a challenge that neither TPM can answer for it.
	stolen.Key = offerOf(thief).Key
	params := must.Get(thief.Join("g", shown(stolen))).Challenge.Params
	for _, m := range []*rostertest.Machine{thief, honest} {
		_, err := prover.Prove(t.Context(), m.Question(params))
		must.Fail(t, err, "", "cannot answer")
	}
	f.MustRefuse(thief.Join("g", shown(params)))("the activation failed")

	// A key that the genuine TPM has merely loaded from outside has other attributes.
	outside := f.Machine("c")
	point := must.Get(outside.Signer.Public().(*ecdsa.PublicKey).Bytes())
	for _, weaken := range []func(*tpm2.TPMTPublic){
		func(p *tpm2.TPMTPublic) { p.ObjectAttributes.FixedTPM = false },
		func(p *tpm2.TPMTPublic) { p.ObjectAttributes.FixedParent = false },
		func(p *tpm2.TPMTPublic) { p.ObjectAttributes.SensitiveDataOrigin = false },
		func(p *tpm2.TPMTPublic) { p.NameAlg = tpm2.TPMAlgSHA1 },
	} {
		public := must.Get(tpm2.Unmarshal[tpm2.TPMTPublic](stolen.Key))
		public.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{
			X: tpm2.TPM2BECCParameter{Buffer: point[1:33]},
			Y: tpm2.TPM2BECCParameter{Buffer: point[33:]},
		})
		weaken(public)
		f.MustRefuse(outside.Join("g", shown(offer{stolen.EKs, tpm2.Marshal(public)})))("was not made in the TPM")
	}

	must.Get(honest.Prove("g", prover))
	f.MustRefuse(thief.Join("g", honest.Shown))("replayed")
}

func TestActivationServesOnlyAGrantThatAcceptsItsKeyAndOnlyForAWhile(t *testing.T) {
	f, _, chip := trusting(t)
	f.SetGrant("other", fmt.Sprintf("evidence: {tpm: {ekHashes: ['%064d']}}", 0))
	m := machineIn(f, chip, "a")
	params := must.Get(m.Join("g", shown(offerOf(m)))).Challenge.Params
	answer := shown(must.Get(prover.Prove(t.Context(), m.Question(params))))
	f.MustRefuse(m.Join("other", answer))("is not in ekHashes")
	f.Advance(6 * time.Minute)
	_, err := m.Join("g", answer)
	must.Fail(t, err, api.CodeUnavailable, "not answered within 5m")
}

func TestKeyOpensInNoOtherTPM(t *testing.T) {
	lab.Need(t, lab.TPMs...)
	handle := must.Get(tpm.Device(lab.StartBlankTPM(t).Socket).Generate())
	_, err := tpm.Device(lab.StartBlankTPM(t).Socket).Open(handle)
	must.Fail(t, err, "", "does not hold the member key")
}

func TestWhatAKilledAgentLeftLoadedIsCleared(t *testing.T) {
	lab.Need(t, lab.TPMs...)
	chip := lab.StartBlankTPM(t)
	chip.Use(t, func(conn transport.TPM) error {
		for range 3 {
			create := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHOwner, InPublic: tpm2.New2B(tpm2.ECCSRKTemplate)}
			must.Get(create.Execute(conn))
		}
		return nil
	})
	must.Get(tpm.Device(chip.Socket).Generate())
}

func TestOnlyALiveCertificateForAnEndorsementKeyCounts(t *testing.T) {
	f, _, chip := trusting(t)
	m, ca := machineIn(f, chip, "a"), must.Get(pki.NewCA("company", time.Now()))
	f.SetGrant("g", fmt.Sprintf("evidence: {tpm: {ekCAs: %q}}", pki.EncodeCerts(ca.Cert())))
	o := offerOf(m)
	ek := must.Get(x509.ParseCertificate(o.EKs[0].Certificate)).PublicKey
	for reason, template := range map[string]x509.Certificate{
		"not issued for an endorsement key": {
			NotAfter:    time.Now().Add(time.Hour),
			KeyUsage:    x509.KeyUsageKeyEncipherment,
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		},
		"has expired": {NotAfter: time.Now().Add(-time.Hour), KeyUsage: x509.KeyUsageKeyEncipherment},
	} {
		o.EKs[0].Certificate = must.Get(x509.CreateCertificate(rand.Reader, &template, ca.Cert(), ek, ca.Key))
		f.MustRefuse(m.Join("g", shown(o)))(reason)
	}
}

func TestKeyOpensWhileItsTPMIsAway(t *testing.T) {
	lab.Need(t, lab.TPMs...)
	chip := lab.StartBlankTPM(t)
	handle := must.Get(tpm.Device(chip.Socket).Generate())
	chip.Stop(t, syscall.SIGKILL)
	_, err := pki.SignMessage(must.Get(tpm.Device(chip.Socket).Open(handle)), nil)
	must.Fail(t, err, "", "cannot open the TPM")
}
