package k3s

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha1" //nolint:gosec // k3s's format requires SHA-1 in PBKDF2.
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
)

// RecordPrefix starts the datastore key of each record. A record holds the files that k3s's servers share.
const RecordPrefix = "/bootstrap/"

// These parameters are fixed by k3s.
const (
	keyHashBytes = 6
	saltBytes    = 8
	pbkdf2Rounds = 4096
	aesKeyBytes  = 32
)

// RecordKey returns the datastore key of the record that is encrypted under a passphrase.
func RecordKey(passphrase string) string {
	sum := sha256.Sum256([]byte(passphrase))
	return RecordPrefix + hex.EncodeToString(sum[:keyHashBytes])
}

// SealRecord encrypts a record. The result is a salt in hex, a colon, and the AES-GCM nonce and ciphertext in base64.
func SealRecord(passphrase string, plaintext []byte) ([]byte, error) {
	random := make([]byte, saltBytes)
	rand.Read(random)
	salt := hex.AppendEncode(nil, random)
	aead, err := recordCipher(passphrase, salt)
	if err != nil {
		return nil, err
	}

	sealed := aead.Seal(nil, nil, plaintext, nil)
	return base64.StdEncoding.AppendEncode(append(salt, ':'), sealed), nil
}

// OpenRecord decrypts the result of [SealRecord].
func OpenRecord(passphrase string, value []byte) ([]byte, error) {
	salt, encoded, found := bytes.Cut(value, []byte(":"))
	sealed, err := base64.StdEncoding.AppendDecode(nil, encoded)
	if !found || err != nil {
		return nil, errors.New("it is not a salt, a colon and base64")
	}

	aead, err := recordCipher(passphrase, salt)
	if err != nil {
		return nil, err
	}
	plaintext, err := aead.Open(nil, nil, sealed, nil)
	if err != nil {
		return nil, fmt.Errorf("it does not decrypt: %w", err)
	}
	return plaintext, nil
}

func recordCipher(passphrase string, salt []byte) (cipher.AEAD, error) {
	key, err := pbkdf2.Key(sha1.New, passphrase, salt, pbkdf2Rounds, aesKeyBytes)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
