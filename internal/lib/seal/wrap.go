package seal

import (
	"context"
	"errors"

	"golang.org/x/crypto/argon2"
)

// ErrWrongToken means that the data key was wrapped with a different token.
var ErrWrongToken = errors.New("the token does not open the data key")

const (
	saltSize = 16

	// A token may be a passphrase that a person chose, so it is stretched with Argon2id. Each Wrapped record stores the
	// cost that it was made with, so a later version can raise these values.
	argonPasses    = 2
	argonMemoryKiB = 19 << 10

	// These limits stop a damaged record from using up all memory or CPU time.
	maxPasses    = 64
	maxMemoryKiB = 1 << 20

	wrapLabel = "data key"
)

// Outside is a symmetric key that never enters this process, such as a key in a hardware security module. Decrypt must
// fail for any ciphertext that Encrypt did not return.
type Outside interface {
	// URI names the key. It contains no secret.
	URI() string
	Encrypt(ctx context.Context, plaintext []byte) ([]byte, error)
	Decrypt(ctx context.Context, ciphertext []byte) ([]byte, error)
}

// Wrapped is a data key that is encrypted with a token or with an [Outside] key.
type Wrapped struct {
	// Salt, Passes and MemoryKiB are the Argon2id parameters for a token.
	Salt      []byte `json:"salt,omitempty"`
	Passes    uint32 `json:"passes,omitempty"`
	MemoryKiB uint32 `json:"memoryKiB,omitempty"`
	// SealKey is the URI of the outside key. It is empty if a token encrypts the data key.
	SealKey string `json:"sealKey,omitempty"`
	Key     []byte `json:"key"`
}

// Wrap encrypts the data key with a token.
func (k *Key) Wrap(token string) Wrapped { return k.WrapAs(wrapLabel, token) }

// WrapAs is like [Key.Wrap], but the result opens only with [Wrapped.UnwrapAs] and the same label.
func (k *Key) WrapAs(label, token string) Wrapped {
	w := Wrapped{Salt: random(saltSize), Passes: argonPasses, MemoryKiB: argonMemoryKiB}
	w.Key = w.keyOf(token).SealKey(label, k)
	return w
}

// Unwrap decrypts the data key. It returns [ErrWrongToken] if the token does not match.
func (w Wrapped) Unwrap(token string) (*Key, error) { return w.UnwrapAs(wrapLabel, token) }

// UnwrapAs is like [Wrapped.Unwrap], for the result of [Key.WrapAs].
func (w Wrapped) UnwrapAs(label, token string) (*Key, error) {
	if w.Passes < 1 || w.Passes > maxPasses || w.MemoryKiB > maxMemoryKiB {
		return nil, errors.New("the record of the data key is damaged")
	}
	key, err := w.keyOf(token).OpenKey(label, w.Key)
	if err != nil {
		return nil, ErrWrongToken
	}
	return key, nil
}

// keyOf returns the key that encrypts the data key.
func (w Wrapped) keyOf(token string) *Key {
	return keyFrom(argon2.IDKey([]byte(token), w.Salt, w.Passes, w.MemoryKiB, 1, keySize))
}

// WrapOutside encrypts the data key with an outside key. It also decrypts the result once, because a key that may only
// encrypt would make the data key unrecoverable.
func (k *Key) WrapOutside(ctx context.Context, outside Outside) (Wrapped, error) {
	ciphertext, err := outside.Encrypt(ctx, k.raw)
	if err != nil {
		return Wrapped{}, err
	}

	w := Wrapped{SealKey: outside.URI(), Key: ciphertext}
	decrypted, err := w.UnwrapOutside(ctx, outside)
	if err != nil {
		return Wrapped{}, err
	}
	if decrypted.ID() != k.ID() {
		return Wrapped{}, errors.New("the key does not decrypt what it has encrypted")
	}
	return w, nil
}

// UnwrapOutside decrypts the result of [Key.WrapOutside].
func (w Wrapped) UnwrapOutside(ctx context.Context, outside Outside) (*Key, error) {
	raw, err := outside.Decrypt(ctx, w.Key)
	if err != nil {
		return nil, err
	}
	return parseKey(raw)
}
