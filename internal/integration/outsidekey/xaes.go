package outsidekey

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/subtle"
	"slices"
)

// This file has the key derivation of XAES-256-GCM (c2sp.org/XAES-256-GCM), for an AES key that is in a token.
//
// A token cannot run AES-GCM for muster, because p11-kit 0.24 does not pass on that mechanism's parameters.
// XAES-256-GCM needs the key only to encrypt single blocks, from which it derives a new AES-GCM key for each nonce.
// The libraries for it take the key's bytes, so they cannot be used here.

const (
	xaesNonceBytes = 24
	// xaesDerivingBytes is how much of the nonce goes into the derived key. The rest is the nonce of AES-GCM.
	xaesDerivingBytes = 12
)

// blockEncrypter encrypts whole blocks with AES, each one separately. Its result is as long as its input.
type blockEncrypter func(blocks []byte) ([]byte, error)

// xaesCipher returns the AES-256-GCM cipher for one nonce of XAES-256-GCM, and the nonce to use with that cipher.
func xaesCipher(encrypt blockEncrypter, nonce []byte) (gcm cipher.AEAD, gcmNonce []byte, err error) {
	encryptedZero, err := encrypt(make([]byte, aes.BlockSize))
	if err != nil {
		return nil, nil, err
	}
	subkey := cmacSubkey(encryptedZero)

	// Each half of the derived key is the CMAC of one block, as in the counter mode of NIST SP 800-108.
	var blocks []byte
	for _, counter := range []byte{1, 2} {
		block := slices.Concat([]byte{0, counter, 'X', 0}, nonce[:xaesDerivingBytes])
		subtle.XORBytes(block, block, subkey)
		blocks = append(blocks, block...)
	}
	derived, err := encrypt(blocks)
	if err != nil {
		return nil, nil, err
	}

	block, err := aes.NewCipher(derived)
	if err != nil {
		return nil, nil, err
	}
	gcm, err = cipher.NewGCM(block)
	return gcm, nonce[xaesDerivingBytes:], err
}

// cmacSubkey returns CMAC's first subkey, which is the encrypted block of zeros multiplied by two in GF(2^128).
func cmacSubkey(encryptedZero []byte) []byte {
	const reduction = 0x87

	subkey := make([]byte, aes.BlockSize)
	var carry byte
	for i, b := range slices.Backward(encryptedZero) {
		subkey[i] = b<<1 | carry
		carry = b >> 7
	}
	subkey[aes.BlockSize-1] ^= carry * reduction
	return subkey
}
