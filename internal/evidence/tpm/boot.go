package tpm

import (
	"crypto/subtle"
	"errors"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/tpm/eventlog"
)

// bootProof is the part of the second proof that shows what the machine booted.
type bootProof struct {
	// Secret comes from the credential for the AK.
	Secret []byte `json:"secret"`
	quote
	PCRs pcrValues `json:"pcrs"`
	bootLog
}

// BootClaims are the claims that a quote adds to the claims of the endorsement key.
type BootClaims struct {
	// PCRs maps "0" to "23" to the values in the SHA-256 bank, in lower-case hex.
	PCRs map[string]string `json:"pcrs,omitzero"`
	// Boot has the facts that the event log proves.
	Boot *eventlog.Facts `json:"boot,omitempty"`
}

// checkQuote verifies the quote in a second proof, which answers the challenge in memo.
func checkQuote(key api.KeyID, p proof, memo activation) (evidence.Boot, error) {
	if p.Boot == nil {
		return evidence.Boot{}, errors.New("the proof has no quote, although its challenge asked for one")
	}
	if subtle.ConstantTimeCompare(p.Boot.Secret, memo.AKSecret) != 1 {
		return evidence.Boot{}, errors.New("the activation failed: the attestation key is in another TPM")
	}
	ak, err := checkAK(memo.AK)
	if err != nil {
		return evidence.Boot{}, err
	}
	said, err := p.Boot.checkValues(ak, p.Boot.PCRs, challengeNonce(key, p.Memo))
	if err != nil {
		return evidence.Boot{}, err
	}
	return said.boot(ak.id, p.Boot.PCRs.digest(stablePCRs)), nil
}
