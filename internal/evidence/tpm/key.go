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

var errOtherTPM = errors.New("it does not hold the member key: the state directory is another machine's, or the TPM was cleared; remove the directory, and join anew")

// handle is all that the disk has of a member key. The TPM derives the key
// anew for each use, from Unique and a seed that never leaves it.
type handle struct {
	Device Device `json:"device"`
	Unique []byte `json:"unique"`
	// Public is PKIX.
	Public []byte `json:"public"`
}

func parseHandle(s string) (h handle, ok bool) {
	raw, ok := strings.CutPrefix(s, handlePrefix)
	return h, ok && json.Unmarshal([]byte(raw), &h) == nil
}

// DeviceOf returns the TPM that made a key, or "" for a key that is in none.
func DeviceOf(key string) Device {
	h, _ := parseHandle(key)
	return h.Device
}

func keyTemplate(unique []byte) tpm2.TPMTPublic {
	return tpm2.TPMTPublic{
		Type: tpm2.TPMAlgECC, NameAlg: tpm2.TPMAlgSHA256,
		// Without NoDA, each loss of power would count toward a lockout.
		ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true, UserWithAuth: true, NoDA: true, SignEncrypt: true},
		Parameters: tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{
			CurveID: tpm2.TPMECCNistP256,
			Scheme: tpm2.TPMTECCScheme{
				Scheme: tpm2.TPMAlgECDSA, Details: tpm2.NewTPMUAsymScheme(tpm2.TPMAlgECDSA, &tpm2.TPMSSigSchemeECDSA{HashAlg: tpm2.TPMAlgSHA256}),
			},
		}),
		Unique: tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{X: tpm2.TPM2BECCParameter{Buffer: unique}}),
	}
}

// Generate makes a member key in the TPM, and returns its handle.
func (d Device) Generate() (string, error) {
	h := handle{Device: d, Unique: make([]byte, 32)}
	rand.Read(h.Unique)
	ctx, cancel := context.WithTimeout(context.Background(), keyTimeout)
	defer cancel()
	err := d.use(ctx, func(t transport.TPM) error {
		o, err := derive(t, tpm2.TPMRHOwner, keyTemplate(h.Unique))
		if err != nil {
			return err
		}
		defer o.unload(t)
		public, err := tpm2.Pub(*o.public)
		if err == nil {
			h.Public, err = x509.MarshalPKIXPublicKey(public)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	raw, err := json.Marshal(h)
	return handlePrefix + string(raw), err
}

// Suits reports whether the handle is that of a key in a TPM.
func (Device) Suits(handle string) bool { return DeviceOf(handle) != "" }

// Open returns the key of a handle from [Device.Generate], unless this TPM
// is seen not to hold it. Any other handle is a key itself, as PEM.
func (d Device) Open(s string) (crypto.Signer, error) {
	h, ok := parseHandle(s)
	if !ok {
		return pki.ParseKey(s)
	}
	public, err := x509.ParsePKIXPublicKey(h.Public)
	if err != nil {
		return nil, err
	}
	k := &key{device: d, unique: h.Unique, public: public}
	// One that is away now fails each handshake, so the agent keeps trying, and its node boots.
	if _, err := k.Sign(nil, make([]byte, crypto.SHA256.Size()), nil); errors.Is(err, errOtherTPM) {
		return nil, err
	}
	return k, nil
}

// key is a member key in a TPM.
type key struct {
	device Device
	unique []byte
	public crypto.PublicKey
}

func (k *key) use(ctx context.Context, job func(transport.TPM, object) error) error {
	return k.device.use(ctx, func(t transport.TPM) error {
		o, err := derive(t, tpm2.TPMRHOwner, keyTemplate(k.unique))
		if err != nil {
			return err
		}
		defer o.unload(t)
		if public, err := tpm2.Pub(*o.public); err != nil || !pki.SameKey(public, k.public) {
			return errOtherTPM
		}
		return job(t, o)
	})
}

func (k *key) Public() crypto.PublicKey { return k.public }

func (k *key) Sign(_ io.Reader, digest []byte, _ crypto.SignerOpts) (der []byte, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), keyTimeout)
	defer cancel()
	err = k.use(ctx, func(t transport.TPM, o object) error {
		signed, err := tpm2.Sign{
			KeyHandle: o.NamedHandle, Digest: tpm2.TPM2BDigest{Buffer: digest},
			Validation: tpm2.TPMTTKHashCheck{Tag: tpm2.TPMSTHashCheck, Hierarchy: tpm2.TPMRHNull},
		}.Execute(t)
		if err != nil {
			return err
		}
		pair, err := signed.Signature.Signature.ECDSA()
		if err == nil {
			der, err = asn1.Marshal([]*big.Int{new(big.Int).SetBytes(pair.SignatureR.Buffer), new(big.Int).SetBytes(pair.SignatureS.Buffer)})
		}
		return err
	})
	return der, err
}
