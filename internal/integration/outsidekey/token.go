package outsidekey

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"math/big"
	"slices"

	"github.com/muster-k8s/muster/internal/integration/outsidekey/p11kit"
)

// tokenKey is a key in a PKCS #11 token.
type tokenKey struct {
	*connection
}

func (k tokenKey) sign(ctx context.Context, public crypto.PublicKey, digest []byte, hash crypto.Hash) ([]byte, error) {
	_, isECDSA := public.(*ecdsa.PublicKey)
	_, isRSA := public.(*rsa.PublicKey)

	return k.run(ctx, p11kit.PrivateKey, func(ctx context.Context, key openKey) ([]byte, error) {
		switch {
		case key.keyType == p11kit.KeyEC && isECDSA:
			return signECDSA(ctx, key, digest)
		case key.keyType == p11kit.KeyRSA && isRSA:
			return signRSA(ctx, key, digest, hash)
		case key.keyType == p11kit.KeyEC, key.keyType == p11kit.KeyRSA:
			return nil, errOtherKey
		}
		return nil, wrong("its type is neither ECDSA nor RSA, which a CA's key must be")
	})
}

// signECDSA converts the token's signature, which is two numbers of equal length, to ASN.1.
func signECDSA(ctx context.Context, key openKey, digest []byte) ([]byte, error) {
	raw, err := key.session.Sign(ctx, p11kit.ECDSA, key.handle, digest)
	if err != nil {
		return nil, err
	}
	half := len(raw) / 2
	return asn1.Marshal(struct{ R, S *big.Int }{new(big.Int).SetBytes(raw[:half]), new(big.Int).SetBytes(raw[half:])})
}

// signRSA adds the DigestInfo of RFC 8017, because the token adds only the padding.
func signRSA(ctx context.Context, key openKey, digest []byte, hash crypto.Hash) ([]byte, error) {
	algorithm := pkix.AlgorithmIdentifier{
		Algorithm:  asn1.ObjectIdentifier{2, 16, 840, 1, 101, 3, 4, 2, hashes[hash].lastArc},
		Parameters: asn1.NullRawValue,
	}
	digestInfo, err := asn1.Marshal(struct {
		Algorithm pkix.AlgorithmIdentifier
		Digest    []byte
	}{algorithm, digest})
	if err != nil {
		return nil, err
	}
	return key.session.Sign(ctx, p11kit.RSAPKCS, key.handle, digestInfo)
}

// A ciphertext is a format byte, a random nonce, and the output of XAES-256-GCM (xaes.go).
const (
	cipherFormat = 1
	headerBytes  = 1 + xaesNonceBytes
)

func (k tokenKey) encrypt(ctx context.Context, plaintext []byte) ([]byte, error) {
	header := make([]byte, headerBytes)
	header[0] = cipherFormat
	_, _ = rand.Read(header[1:]) // Read never fails.

	gcm, nonce, err := xaesCipher(k.blockEncrypter(ctx), header[1:])
	if err != nil {
		return nil, err
	}
	return slices.Concat(header, gcm.Seal(nil, nonce, plaintext, header)), nil
}

func (k tokenKey) decrypt(ctx context.Context, ciphertext []byte) ([]byte, error) {
	if len(ciphertext) < headerBytes || ciphertext[0] != cipherFormat {
		return nil, notDecrypted()
	}
	header, sealed := ciphertext[:headerBytes], ciphertext[headerBytes:]

	gcm, nonce, err := xaesCipher(k.blockEncrypter(ctx), header[1:])
	if err != nil {
		return nil, err
	}
	plaintext, err := gcm.Open(nil, nonce, sealed, header)
	if err != nil {
		return nil, notDecrypted()
	}
	return plaintext, nil
}

func (k tokenKey) blockEncrypter(ctx context.Context) blockEncrypter {
	return func(blocks []byte) ([]byte, error) {
		encrypted, err := k.run(ctx, p11kit.SecretKey, func(ctx context.Context, key openKey) ([]byte, error) {
			if key.keyType != p11kit.KeyAES {
				return nil, wrong("its type is not AES, which the key that protects the data key must be")
			}
			return key.session.Encrypt(ctx, p11kit.AESECB, key.handle, blocks)
		})
		if err == nil && len(encrypted) != len(blocks) {
			return nil, errors.New("the token's result has the wrong length")
		}
		return encrypted, err
	}
}
