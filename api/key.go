package api

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// KeyID names a public key: the hex SHA-256 of its DER SubjectPublicKeyInfo.
type KeyID string

// KeyIDOf returns the ID of the key with the given DER SubjectPublicKeyInfo.
func KeyIDOf(spki []byte) KeyID {
	sum := sha256.Sum256(spki)
	return KeyID(hex.EncodeToString(sum[:]))
}

// Valid reports whether k has the form of a key's ID.
func (k KeyID) Valid() bool {
	return len(k) == 2*sha256.Size && strings.Trim(string(k), "0123456789abcdef") == ""
}

// Short returns the first 64 bits of the ID, for people to compare.
func (k KeyID) Short() string { return string(k[:min(len(k), 16)]) }

// Pin is the SHA-256 of the DER SubjectPublicKeyInfo of a server's root key.
// As text it is "sha256:" and the hash in hex.
type Pin [sha256.Size]byte

const pinPrefix = "sha256:"

// PinOf returns the pin of the root key with the given DER SubjectPublicKeyInfo.
func PinOf(spki []byte) Pin { return sha256.Sum256(spki) }

func (p Pin) String() string { return pinPrefix + hex.EncodeToString(p[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (p Pin) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *Pin) UnmarshalText(text []byte) error {
	raw, err := hex.DecodeString(strings.TrimPrefix(string(text), pinPrefix))
	if err != nil || len(raw) != len(p) {
		return fmt.Errorf("%q is not a pin: expected %s and 64 hex digits", text, pinPrefix)
	}
	copy(p[:], raw)
	return nil
}
