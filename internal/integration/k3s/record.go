package k3s

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha1" //nolint:gosec // k3s's format
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

// RecordPrefix starts the key of each record in which k3s keeps its servers' shared files.
const RecordPrefix = "/bootstrap/"

const (
	keyHashBytes = 6
	saltBytes    = 8
	rounds       = 4096
	aesKeyBytes  = 32
)

// Password returns the part of a server token, in its full form or its short one, that opens the record.
func Password(token string) (string, error) {
	credentials, full := strings.CutPrefix(token, pinnedPrefix)
	if hash, rest, pinned := strings.Cut(credentials, "::"); full && pinned {
		if hash != "" && len(hash) != hex.EncodedLen(sha256.Size) {
			return "", errors.New("the hash after K10 does not have 64 digits")
		}
		credentials = rest
	}
	if bootstrapToken.MatchString(credentials) {
		return "", errors.New("it is a bootstrap token, which only an agent can use")
	}
	if !full {
		return token, nil
	}
	_, password, _ := strings.Cut(credentials, ":")
	if password == "" {
		return "", errors.New("it starts with K10, but is not K10<hash>::<user>:<password>")
	}
	return password, nil
}

// RecordKey returns the key of the record that a passphrase opens.
func RecordKey(passphrase string) string {
	sum := sha256.Sum256([]byte(passphrase))
	return RecordPrefix + hex.EncodeToString(sum[:keyHashBytes])
}

// SealRecord returns the value of a record.
func SealRecord(passphrase string, plaintext []byte) ([]byte, error) {
	random := make([]byte, saltBytes)
	rand.Read(random)
	salt := hex.AppendEncode(nil, random)
	aead, err := recordCipher(passphrase, salt)
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.AppendEncode(append(salt, ':'), aead.Seal(nil, nil, plaintext, nil)), nil
}

// OpenRecord reverses [SealRecord].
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
	key, err := pbkdf2.Key(sha1.New, passphrase, salt, rounds, aesKeyBytes)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
