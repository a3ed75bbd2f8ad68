package tpm

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"testing"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// busyTPM extends PCR 10 just before a number of quotes, as IMA could.
type busyTPM struct {
	transport.TPM
	extensions int
}

func (b *busyTPM) Send(command []byte) ([]byte, error) {
	const codeOffset = 6
	if tpm2.TPMCC(binary.BigEndian.Uint32(command[codeOffset:])) == tpm2.TPMCCQuote && b.extensions > 0 {
		b.extensions--
		pcr := tpm2.AuthHandle{Handle: imaPCR, Auth: tpm2.PasswordAuth(nil)}
		must.Get(tpm2.PCREvent{PCRHandle: pcr, EventData: tpm2.TPM2BEvent{Buffer: []byte("a file")}}.Execute(b.TPM))
	}
	return b.TPM.Send(command)
}

func TestAgentQuotesAgainIfAPCRChangesMeanwhile(t *testing.T) {
	lab.Need(t, lab.TPMs...)
	lab.StartBlankTPM(t).Use(t, func(conn transport.TPM) error {
		ak, nonce := must.Get(loadAK(conn)), []byte("nonce")
		_, _, err := quoteAll(&busyTPM{conn, maxQuoteTries}, ak, nonce)
		must.Fail(t, err, "", "a PCR changed during each of 10 quotes")

		q, values, err := quoteAll(&busyTPM{conn, maxQuoteTries - 1}, ak, nonce)
		must.Do(err)
		_, err = q.checkValues(must.Get(checkAK(tpm2.Marshal(ak.public))), values, nonce)
		return err
	})
}

// Each fuzzing process has its own TPM, so an input is a mask that is applied to the parts of a genuine quote.
func FuzzQuote(f *testing.F) {
	lab.Need(f, lab.TPMs...)
	device, binding := Device(lab.StartBlankTPM(f).Socket), []byte("keying material")
	encoded := must.Get(QuoteConnection(f.Context(), must.Get(device.Open(must.Get(device.Generate()))), binding))
	honest := must.Get(VerifyConnection(encoded, binding))
	var genuine connectionProof
	must.Do(json.Unmarshal(encoded, &genuine))

	masked := func(part, mask []byte) []byte {
		part = append(bytes.Clone(part), make([]byte, max(0, len(mask)-len(part)))...)
		for i, bits := range mask {
			part[i] ^= bits
		}
		return part
	}
	f.Add([]byte{}, []byte{}, []byte{})
	f.Add(make([]byte, len(genuine.AK)), make([]byte, len(genuine.Attest)), make([]byte, len(genuine.Signature)))
	f.Fuzz(func(t *testing.T, ak, attest, signature []byte) {
		edited := connectionProof{
			AK:    masked(genuine.AK, ak),
			quote: quote{Attest: masked(genuine.Attest, attest), Signature: masked(genuine.Signature, signature)},
		}
		if boot, err := VerifyConnection(must.Get(json.Marshal(edited)), binding); err == nil {
			must.Equal(t, "the boot", boot, honest)
		}
	})
}
