package tpm

import (
	"context"
	"crypto"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"slices"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"github.com/muster-k8s/muster/internal/evidence"
)

// maxConnectionProofBytes is the size limit of a connection proof. A genuine proof has about 450 bytes.
const maxConnectionProofBytes = 1 << 10

// connectionProof is a quote of [stablePCRs]. It has no values, because the server only compares their digest.
type connectionProof struct {
	// AK is the TPMT_PUBLIC structure of the attestation key.
	AK []byte `json:"ak"`
	quote
}

func connectionNonce(binding []byte) []byte {
	nonce := sha256.Sum256(slices.Concat([]byte("muster connection quote\x00"), binding))
	return nonce[:]
}

// QuoteConnection returns a quote that is valid for only one connection. binding is a secret that both ends of the
// connection derive, and key is the member key, which must be in a TPM. The result is JSON of at most 1 KiB.
func QuoteConnection(ctx context.Context, key crypto.Signer, binding []byte) ([]byte, error) {
	member, isInTPM := key.(*memberKey)
	if !isInTPM {
		return nil, errKeyNotInTPM()
	}
	ctx, cancel := context.WithTimeout(ctx, keyTimeout)
	defer cancel()

	var proof connectionProof
	err := member.device.use(ctx, func(t transport.TPM) error {
		ak, err := loadAK(t)
		if err != nil {
			return err
		}
		defer ak.unload(t)

		proof.AK = tpm2.Marshal(ak.public)
		proof.quote, _, err = takeQuote(t, ak, stablePCRs, connectionNonce(binding))
		return err
	})
	if err != nil {
		return nil, err
	}
	return json.Marshal(proof)
}

// VerifyConnection checks a quote from [QuoteConnection]. The caller must check that the result's AK is the member's.
func VerifyConnection(proof, binding []byte) (evidence.Boot, error) {
	if len(binding) == 0 {
		return evidence.Boot{}, errors.New("the connection has no keying material that a quote could be bound to")
	}
	var p connectionProof
	if len(proof) > maxConnectionProofBytes || json.Unmarshal(proof, &p) != nil {
		return evidence.Boot{}, errors.New("the connection's quote is malformed")
	}

	ak, err := checkAK(p.AK)
	if err != nil {
		return evidence.Boot{}, err
	}
	said, err := p.check(ak, stablePCRs, connectionNonce(binding))
	if err != nil {
		return evidence.Boot{}, err
	}
	return said.boot(ak.id, said.pcrs.PCRDigest.Buffer), nil
}
