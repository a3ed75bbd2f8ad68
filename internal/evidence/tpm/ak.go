package tpm

import (
	"crypto/ecdsa"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"github.com/muster-k8s/muster/api"
)

// akTemplate describes the attestation key (AK). It is like a member key, but restricted: the TPM refuses to sign
// outside data that looks like a quote with it.
func akTemplate() tpm2.TPMTPublic {
	template := keyTemplate([]byte("muster attestation key"))
	template.ObjectAttributes.Restricted = true
	return template
}

// loadAK derives the AK. The template is fixed, so the agent saves nothing, and the AK outlives a member key.
//
// The AK is in the owner's hierarchy. TPM2_Clear sets the TPM's counters to zero, and replaces the seed of that
// hierarchy, so one AK never shows the same counters for two boots. A key in the endorsement hierarchy would survive
// TPM2_Clear. For a key of the owner, the TPM adds a secret constant to each counter, so only changes have a meaning.
func loadAK(t transport.TPM) (loadedKey, error) {
	ak, err := createPrimary(t, tpm2.TPMRHOwner, akTemplate())
	if err != nil {
		return loadedKey{}, fmt.Errorf("cannot create the attestation key: %w", err)
	}
	return ak, nil
}

// attestationKey is the public part of an AK.
type attestationKey struct {
	id  api.KeyID
	key *ecdsa.PublicKey
	// name is the key's TPM name, which covers its attributes.
	name []byte
}

// checkAK checks that a TPMT_PUBLIC structure describes a key whose quotes only a TPM can make. The attributes are
// unproven until the TPM activates a credential for the key's name.
func checkAK(raw []byte) (attestationKey, error) {
	var none attestationKey
	if len(raw) > maxPartBytes {
		return none, errors.New("the attestation key is too large")
	}
	public, id, err := parsePublic(raw)
	if err != nil {
		return none, fmt.Errorf("the attestation key is malformed: %w", err)
	}

	attributes := public.ObjectAttributes
	if !attributes.Restricted || !attributes.SignEncrypt || attributes.Decrypt {
		return none, errors.New("the attestation key is not a restricted signing key, so it could sign a false quote")
	}
	if !staysInTPM(public) {
		return none, errors.New("the attestation key was not made in the TPM, or can be exported from it")
	}
	key, _ := tpm2.Pub(*public) // parsePublic has checked this conversion
	ecdsaKey, isECDSA := key.(*ecdsa.PublicKey)
	if !isECDSA {
		return none, errors.New("the attestation key is not an ECDSA key")
	}

	name, err := tpm2.ObjectName(public)
	if err != nil {
		return none, err
	}
	return attestationKey{id: id, key: ecdsaKey, name: name.Buffer}, nil
}
