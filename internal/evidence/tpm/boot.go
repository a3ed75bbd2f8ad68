package tpm

import (
	"crypto/subtle"
	"errors"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
)

// bootProof is the part of the second proof that shows what the machine booted.
type bootProof struct {
	// Secret comes from the credential for the AK.
	Secret []byte `json:"secret"`
	quote
	PCRs pcrValues `json:"pcrs"`
}

// BootClaims are the claims that a quote adds to the claims of the endorsement key.
type BootClaims struct {
	// PCRs maps "0" to "23" to the values in the SHA-256 bank, in lower-case hex.
	PCRs map[string]string `json:"pcrs,omitzero"`
}

// checkBoot verifies the quote in a second proof, which answers the challenge in memo.
func checkBoot(key api.KeyID, p proof, memo activation) (*evidence.Boot, BootClaims, error) {
	if p.Boot == nil {
		return nil, BootClaims{}, errors.New("the proof has no quote, although its challenge asked for one")
	}
	if subtle.ConstantTimeCompare(p.Boot.Secret, memo.AKSecret) != 1 {
		return nil, BootClaims{}, errors.New("the activation failed: the attestation key is in another TPM")
	}
	ak, err := checkAK(memo.AK)
	if err != nil {
		return nil, BootClaims{}, err
	}
	said, err := p.Boot.checkValues(ak, p.Boot.PCRs, challengeNonce(key, p.Memo))
	if err != nil {
		return nil, BootClaims{}, err
	}

	boot := said.boot(ak.id, p.Boot.PCRs.digest(stablePCRs))
	return &boot, BootClaims{PCRs: p.Boot.PCRs.claim()}, nil
}
