package tpm

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/asn1"
	"encoding/json"
	"errors"
	"io"
	"math/big"
	"strings"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"github.com/muster-k8s/muster/internal/lib/pki"
)

const handlePrefix = "tpm:"

var errOtherTPM = errors.New("it does not hold the member key: " +
	"the state directory belongs to another machine, or the TPM was cleared; remove the directory and join again")

// keyHandle is what the agent saves on disk for a member key in a TPM. It holds no private key. The TPM derives the key
// again for each use, from Unique and from a seed that never leaves the TPM.
type keyHandle struct {
	Device Device `json:"device"`
	Unique []byte `json:"unique"`
	// Public is the public key, as PKIX DER.
	Public []byte `json:"public"`
}

func parseHandle(text string) (keyHandle, bool) {
	var handle keyHandle
	encoded, hasPrefix := strings.CutPrefix(text, handlePrefix)
	if !hasPrefix {
		return handle, false
	}
	err := json.Unmarshal([]byte(encoded), &handle)
	return handle, err == nil
}

// DeviceOf returns the TPM that generated a saved key, or "" if the key is not in a TPM.
func DeviceOf(key string) Device {
	handle, _ := parseHandle(key)
	return handle.Device
}

// keyTemplate describes a member key: an ECDSA P-256 signing key that cannot leave the TPM.
func keyTemplate(unique []byte) tpm2.TPMTPublic {
	ecdsaWithSHA256 := tpm2.TPMTECCScheme{
		Scheme:  tpm2.TPMAlgECDSA,
		Details: tpm2.NewTPMUAsymScheme(tpm2.TPMAlgECDSA, &tpm2.TPMSSigSchemeECDSA{HashAlg: tpm2.TPMAlgSHA256}),
	}
	return tpm2.TPMTPublic{
		Type:    tpm2.TPMAlgECC,
		NameAlg: tpm2.TPMAlgSHA256,
		ObjectAttributes: tpm2.TPMAObject{
			FixedTPM:            true,
			FixedParent:         true,
			SensitiveDataOrigin: true,
			UserWithAuth:        true,
			SignEncrypt:         true,
			// Without NoDA, each power failure would count toward the TPM's dictionary attack lockout.
			NoDA: true,
		},
		Parameters: tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{
			CurveID: tpm2.TPMECCNistP256,
			Scheme:  ecdsaWithSHA256,
		}),
		Unique: tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{X: tpm2.TPM2BECCParameter{Buffer: unique}}),
	}
}

// Generate creates a member key in the TPM, and returns a handle that the agent can save.
func (d Device) Generate() (string, error) {
	handle := keyHandle{Device: d, Unique: make([]byte, 32)}
	rand.Read(handle.Unique)

	ctx, cancel := context.WithTimeout(context.Background(), keyTimeout)
	defer cancel()
	err := d.use(ctx, func(t transport.TPM) error {
		loaded, err := createPrimary(t, tpm2.TPMRHOwner, keyTemplate(handle.Unique))
		if err != nil {
			return err
		}
		defer loaded.unload(t)

		public, err := tpm2.Pub(*loaded.public)
		if err != nil {
			return err
		}
		handle.Public, err = x509.MarshalPKIXPublicKey(public)
		return err
	})
	if err != nil {
		return "", err
	}

	encoded, err := json.Marshal(handle)
	return handlePrefix + string(encoded), err
}

// Suits reports whether a saved key is the handle of a key in a TPM.
func (Device) Suits(handle string) bool { return DeviceOf(handle) != "" }

// Open returns the signer for a saved key. The saved key is a handle from [Device.Generate], or a private key as PEM.
//
// Open fails if the TPM answers and does not hold the key. It succeeds if the TPM is unreachable. Each TLS handshake
// then fails until the TPM is back, so the agent keeps trying and its node can still boot.
func (d Device) Open(saved string) (crypto.Signer, error) {
	handle, isHandle := parseHandle(saved)
	if !isHandle {
		return pki.ParseKey(saved)
	}
	public, err := x509.ParsePKIXPublicKey(handle.Public)
	if err != nil {
		return nil, err
	}

	key := &memberKey{device: d, unique: handle.Unique, public: public}
	testDigest := make([]byte, crypto.SHA256.Size())
	if _, err := key.Sign(nil, testDigest, nil); errors.Is(err, errOtherTPM) {
		return nil, err
	}
	return key, nil
}

// memberKey is a [crypto.Signer] whose private key is in a TPM.
type memberKey struct {
	device Device
	unique []byte
	public crypto.PublicKey
}

// use loads the key into the TPM, and runs job with it.
func (k *memberKey) use(ctx context.Context, job func(transport.TPM, loadedKey) error) error {
	return k.device.use(ctx, func(t transport.TPM) error {
		loaded, err := createPrimary(t, tpm2.TPMRHOwner, keyTemplate(k.unique))
		if err != nil {
			return err
		}
		defer loaded.unload(t)

		// A TPM with another seed derives another key from the same template.
		public, err := tpm2.Pub(*loaded.public)
		if err != nil || !pki.SameKey(public, k.public) {
			return errOtherTPM
		}
		return job(t, loaded)
	})
}

// Public implements [crypto.Signer].
func (k *memberKey) Public() crypto.PublicKey { return k.public }

// Sign implements [crypto.Signer]. The digest must be a SHA-256 hash.
func (k *memberKey) Sign(_ io.Reader, digest []byte, _ crypto.SignerOpts) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), keyTimeout)
	defer cancel()

	var der []byte
	err := k.use(ctx, func(t transport.TPM, loaded loadedKey) error {
		signed, err := tpm2.Sign{
			KeyHandle:  loaded.NamedHandle,
			Digest:     tpm2.TPM2BDigest{Buffer: digest},
			Validation: tpm2.TPMTTKHashCheck{Tag: tpm2.TPMSTHashCheck, Hierarchy: tpm2.TPMRHNull},
		}.Execute(t)
		if err != nil {
			return err
		}
		signature, err := signed.Signature.Signature.ECDSA()
		if err != nil {
			return err
		}

		r := new(big.Int).SetBytes(signature.SignatureR.Buffer)
		s := new(big.Int).SetBytes(signature.SignatureS.Buffer)
		der, err = asn1.Marshal([]*big.Int{r, s})
		return err
	})
	return der, err
}
