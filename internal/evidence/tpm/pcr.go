package tpm

import (
	"crypto"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/google/go-attestation/attest"
	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"github.com/muster-k8s/muster/api"
)

const (
	// PCRCount is the number of PCRs in a bank.
	PCRCount = 24
	// imaPCR is the PCR that Linux's IMA extends for as long as the system runs.
	imaPCR = 10
)

// pcrSet lists the indexes of PCRs in the SHA-256 bank, in ascending order.
type pcrSet []uint

var (
	allPCRs = pcrSet{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23}
	// stablePCRs are the PCRs that identify a boot.
	stablePCRs = slices.Concat(allPCRs[:imaPCR], allPCRs[imaPCR+1:])
)

func (s pcrSet) selection() tpm2.TPMLPCRSelection {
	return tpm2.TPMLPCRSelection{PCRSelections: []tpm2.TPMSPCRSelection{
		{Hash: tpm2.TPMAlgSHA256, PCRSelect: tpm2.PCClientCompatible.PCRs(s...)},
	}}
}

// equals reports whether a TPM's selection has exactly these PCRs.
func (s pcrSet) equals(selection tpm2.TPMLPCRSelection) bool {
	return slices.Equal(tpm2.Marshal(s.selection()), tpm2.Marshal(selection))
}

// pcrValues holds the value of each PCR in the SHA-256 bank.
type pcrValues [][]byte

func errNoBank() error {
	return api.Errorf(api.CodeInvalid, "the TPM has no active SHA-256 bank of %d PCRs, which a quote needs", PCRCount).
		WithHint("enable the SHA-256 PCR bank in the firmware's settings, and restart the machine")
}

func readPCRs(t transport.TPM) (pcrValues, error) {
	// TPM2_PCR_Read returns at most this many values.
	const perCommand = 8

	var values pcrValues
	for part := range slices.Chunk(allPCRs, perCommand) {
		read, err := tpm2.PCRRead{PCRSelectionIn: part.selection()}.Execute(t)
		if errors.Is(err, tpm2.TPMRCHash) {
			return nil, errNoBank()
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read the PCRs: %w", err)
		}
		for _, digest := range read.PCRValues.Digests {
			values = append(values, digest.Buffer)
		}
	}
	if !values.isComplete() {
		return nil, errNoBank()
	}
	return values, nil
}

// isComplete reports whether there is one value of the right size for each PCR. A quote covers only the concatenation
// of the values, so without this check bytes could move from one PCR to the next.
func (v pcrValues) isComplete() bool {
	hasWrongSize := func(value []byte) bool { return len(value) != sha256.Size }
	return len(v) == PCRCount && !slices.ContainsFunc(v, hasWrongSize)
}

// digest returns the digest that a quote of these PCRs has.
func (v pcrValues) digest(set pcrSet) []byte {
	hash := sha256.New()
	for _, index := range set {
		hash.Write(v[index])
	}
	return hash.Sum(nil)
}

// claim returns the value of claims.pcrs.
func (v pcrValues) claim() map[string]string {
	byIndex := map[string]string{}
	for index, value := range v {
		byIndex[strconv.Itoa(index)] = hex.EncodeToString(value)
	}
	return byIndex
}

// forAttest returns the values in the form that go-attestation takes.
func (v pcrValues) forAttest() []attest.PCR {
	var pcrs []attest.PCR
	for index, value := range v {
		pcrs = append(pcrs, attest.PCR{Index: index, Digest: value, DigestAlg: crypto.SHA256})
	}
	return pcrs
}
