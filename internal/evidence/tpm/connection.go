package tpm

import (
	"context"
	"crypto"
	"errors"

	"github.com/muster-k8s/muster/internal/evidence"
)

// QuoteConnection returns a quote that is valid for only one connection. binding is a secret that both ends of the
// connection derive, and key is the member key, which must be in a TPM.
func QuoteConnection(_ context.Context, _ crypto.Signer, _ []byte) ([]byte, error) {
	return nil, errors.ErrUnsupported
}

// VerifyConnection checks a quote from [QuoteConnection]. The caller must check that the result's AK is the member's.
func VerifyConnection(_, _ []byte) (evidence.Boot, error) {
	return evidence.Boot{}, errors.ErrUnsupported
}
