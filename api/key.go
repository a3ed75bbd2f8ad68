package api

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// KeyID identifies a public key. It is the SHA-256 of the key's DER SubjectPublicKeyInfo, in lower-case hex.
type KeyID string

// KeyIDOf returns the ID of the key with the given DER SubjectPublicKeyInfo.
func KeyIDOf(spki []byte) KeyID {
	sum := sha256.Sum256(spki)
	return KeyID(hex.EncodeToString(sum[:]))
}

// Valid reports whether k is 64 lower-case hex digits.
func (k KeyID) Valid() bool {
	return len(k) == 2*sha256.Size && strings.Trim(string(k), "0123456789abcdef") == ""
}

// Short returns the first 16 digits of the ID. This is the fingerprint that people compare.
func (k KeyID) Short() string { return string(k[:min(len(k), 16)]) }

// Pin identifies the root key of a server. A client trusts only a server whose certificate was signed by that key. The
// pin is the SHA-256 of the key's DER SubjectPublicKeyInfo.
type Pin [sha256.Size]byte

const pinPrefix = "sha256:"

// PinOf returns the pin of the root key with the given DER SubjectPublicKeyInfo.
func PinOf(spki []byte) Pin { return sha256.Sum256(spki) }

// String returns "sha256:" followed by the hash in hex.
func (p Pin) String() string { return pinPrefix + hex.EncodeToString(p[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (p Pin) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. The prefix "sha256:" is optional.
func (p *Pin) UnmarshalText(text []byte) error {
	raw, err := hex.DecodeString(strings.TrimPrefix(string(text), pinPrefix))
	if err != nil || len(raw) != len(p) {
		return fmt.Errorf("%q is not a pin: expected %s and 64 hex digits", text, pinPrefix)
	}
	copy(p[:], raw)
	return nil
}
