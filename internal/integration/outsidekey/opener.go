// Package outsidekey uses keys that never enter muster: keys in Vault's transit engine, and keys in a PKCS #11 token
// such as a hardware security module.
//
// A URI names each key: vault:MOUNT/KEY, or pkcs11:... as in RFC 7512. A URI never holds a secret. An [Opener] has the
// server's Vault token and PIN. It turns a URI into a [Signer] for a CA's key, or into a [Cipher] for the key that
// encrypts the data key. Both contact the other system only when they are used, and every call has a deadline.
//
// Every error is an [api.Error] that names the key. Its code is [api.CodeInvalid] if a setting is wrong, and
// [api.CodeUnavailable] if the other system is down. See also [MayBeOutage].
//
// To add a kind of URI, implement backend, and add the kind to parseURI and to Opener.newBackend.
package outsidekey

import (
	"context"
	"crypto"
	"sync"
	"time"

	"github.com/muster-k8s/muster/internal/integration/vault/vaultclient"
)

// operationTimeout limits one signature or encryption, including its wait for the operations before it.
const operationTimeout = 15 * time.Second

// Config says how to reach the keys. Every field is optional.
type Config struct {
	// Vault is the client for the Vault in --vault-addr. The caller keeps its token valid.
	Vault *vaultclient.Client
	// PINFile is the value of --pkcs11-pin-file.
	PINFile string
}

// backend is one key in another system. Its methods are safe for concurrent use, and return when ctx ends.
type backend interface {
	// sign signs a digest, with PKCS #1 v1.5 or with ECDSA in ASN.1. It may return [errOtherKey].
	sign(ctx context.Context, public crypto.PublicKey, digest []byte, hash crypto.Hash) ([]byte, error)
	encrypt(ctx context.Context, plaintext []byte) ([]byte, error)
	decrypt(ctx context.Context, ciphertext []byte) ([]byte, error)
	close()
}

// Opener opens keys by their URIs. It is safe for concurrent use.
type Opener struct {
	vault   *vaultclient.Client
	pin     *pinKeeper
	modules *modulePolicy

	mu sync.Mutex
	// backends holds the backend of each URI, so that all users of a key share its connection.
	backends map[string]backend
}

// New checks that the PIN's file can be read. It contacts nobody.
func New(config Config) (*Opener, error) {
	o := &Opener{
		vault:    config.Vault,
		pin:      newPINKeeper(config.PINFile),
		modules:  &modulePolicy{registries: p11KitRegistries},
		backends: map[string]backend{},
	}
	if config.PINFile != "" {
		if _, err := o.pin.read(); err != nil {
			return nil, err
		}
	}
	return o, nil
}

// AllowModuleOf lets the opener load the PKCS #11 module that a URI names. The URI must come from the flags of this
// process, and never from a request or from the store. AllowModuleOf returns an error if the URI is malformed.
func (o *Opener) AllowModuleOf(uri string) error {
	parsed, err := parseURI(uri)
	if err == nil && parsed.pkcs11 != nil {
		o.modules.allow(parsed.pkcs11.modulePath)
	}
	return err
}

// Close ends the child processes. A key that is used afterwards connects again.
func (o *Opener) Close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, b := range o.backends {
		b.close()
	}
}

// key is a backend with its URI.
type key struct {
	uri     keyURI
	backend backend
}

// URI returns the key's URI, which holds no secret.
func (k key) URI() string { return k.uri.text }

func (o *Opener) open(uri string) (key, error) {
	parsed, err := parseURI(uri)
	if err != nil {
		return key{}, err
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	if o.backends[parsed.text] == nil {
		o.backends[parsed.text] = o.newBackend(parsed)
	}
	return key{uri: parsed, backend: o.backends[parsed.text]}, nil
}

func (o *Opener) newBackend(uri keyURI) backend {
	if uri.transit != nil {
		return newTransitKey(*uri.transit, o.vault)
	}
	return tokenKey{newConnection(*uri.pkcs11, o.pin, o.modules)}
}

// slots limits how many calls run at a time.
type slots chan struct{}

func (s slots) acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return noAnswer(ctx.Err())
	}
}

func (s slots) release() { <-s }
