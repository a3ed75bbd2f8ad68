package pki

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
)

// OutsideKey is a private key that stays in another system, such as a hardware security module. A signature may be
// slow, and may fail. Sign gives up after a deadline of its own, and must not be called in a transaction.
type OutsideKey interface {
	crypto.Signer
	// URI names the key. It holds no secret.
	URI() string
	// SignContext is Sign, but also returns when ctx ends.
	SignContext(ctx context.Context, digest []byte, options crypto.SignerOpts) ([]byte, error)
}

var uriScheme = regexp.MustCompile(`^\s*[a-zA-Z][a-zA-Z0-9]*:`)

// IsKeyURI reports whether the text of a key is the URI of an [OutsideKey], and not PEM.
func IsKeyURI(text string) bool {
	return uriScheme.MatchString(text) && !strings.Contains(text, blockStart)
}

// KeyURI returns the URI of the keypair's key if that is an [OutsideKey], and otherwise "".
func (k Keypair) KeyURI() string {
	if key, ok := k.Key.(OutsideKey); ok {
		return key.URI()
	}
	return ""
}

// ErrOutsideKey is wrapped by each error of the key in a keypair from [Keypair.WithContext].
var ErrOutsideKey = errors.New("the signer failed")

// WithContext returns a copy of the keypair that stops waiting for an [OutsideKey] when ctx ends.
func (k Keypair) WithContext(ctx context.Context) Keypair {
	if key, ok := k.Key.(OutsideKey); ok {
		k.Key = keyWithContext{OutsideKey: key, ctx: ctx}
	}
	return k
}

// keyWithContext carries a context through the standard library, whose signers take none.
type keyWithContext struct {
	OutsideKey
	ctx context.Context
}

func (k keyWithContext) Sign(_ io.Reader, digest []byte, options crypto.SignerOpts) ([]byte, error) {
	signature, err := k.SignContext(k.ctx, digest, options)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrOutsideKey, err)
	}
	return signature, nil
}

// TestDigest returns a new SHA-256 digest with which to test a key. It is the digest of text that is not a certificate,
// so its signature grants nothing.
func TestDigest() []byte {
	digest := sha256.Sum256([]byte("muster tests its signer " + rand.Text()))
	return digest[:]
}
