package outsidekey

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/vault/vaultclient"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// maxTransitCalls limits the connections that one key opens to a Vault that has stopped answering.
const maxTransitCalls = 16

// authenticatedTypes are the types of transit key that [Cipher] accepts. Vault also encrypts with an RSA key, but
// anyone who knows its public key could make a ciphertext.
var authenticatedTypes = []string{"aes256-gcm96", "aes128-gcm96", "chacha20-poly1305", "xchacha20-poly1305"}

// transitKey is a key in Vault's transit engine.
type transitKey struct {
	uri transitURI
	// client is nil without --vault-addr.
	client *vaultclient.Client
	calls  slots

	mu sync.Mutex
	// versions has the version of each public key that has signed. A transit key gets a new version, with a new public
	// key, whenever it is rotated in Vault. The latest version may therefore not be the one in a CA's certificate.
	versions map[api.KeyID]int
}

func newTransitKey(uri transitURI, client *vaultclient.Client) *transitKey {
	return &transitKey{uri: uri, client: client, calls: make(slots, maxTransitCalls), versions: map[api.KeyID]int{}}
}

func (k *transitKey) close() {}

// transitInfo is Vault's description of a key.
type transitInfo struct {
	Type    string `json:"type"`
	Derived bool   `json:"derived"`
	// Versions holds an object for each version of an asymmetric key, and a number for each version of another key.
	Versions map[int]json.RawMessage `json:"keys"`
}

func (k *transitKey) read(ctx context.Context) (transitInfo, error) {
	if k.client == nil {
		return transitInfo{}, wrong("there is no --vault-addr").
			WithHint("give the server --vault-addr and --vault-token-file")
	}

	info, err := vaultclient.Read[transitInfo](ctx, k.client, k.uri.path("keys"))
	if err == nil && info.Type == "" {
		return info, missingError{wrong("Vault has no such key").
			WithHint("list the keys with `vault list %s/keys`", k.uri.mount)}
	}
	return info, classifyVaultError(err)
}

type signRequest struct {
	Digest    []byte `json:"input"`
	Prehashed bool   `json:"prehashed"`
	Hash      string `json:"hash_algorithm"`
	Version   int    `json:"key_version"`
	// Padding applies only to an RSA key. Vault's default is PSS.
	Padding string `json:"signature_algorithm"`
}

// transitResult is Vault's answer to any operation with a key.
type transitResult struct {
	Signature  string `json:"signature"`
	Ciphertext string `json:"ciphertext"`
	Plaintext  []byte `json:"plaintext"`
}

func (k *transitKey) sign(
	ctx context.Context, public crypto.PublicKey, digest []byte, hash crypto.Hash,
) ([]byte, error) {
	id, err := pki.KeyID(public)
	if err != nil {
		return nil, errOtherKey
	}
	if err := k.calls.acquire(ctx); err != nil {
		return nil, err
	}
	defer k.calls.release()

	version := k.knownVersion(id)
	if version == 0 {
		if version, err = k.findVersion(ctx, public); err != nil {
			return nil, err
		}
	}

	request := signRequest{
		Digest:    digest,
		Prehashed: true,
		Hash:      hashes[hash].vault,
		Version:   version,
		Padding:   "pkcs1v15",
	}
	result, err := vaultclient.Call[transitResult](ctx, k.client, k.uri.path("sign"), request)
	if err != nil {
		k.setVersion(id, 0) // The next attempt reads the key again, and so can say what has happened to it.
		return nil, classifyVaultError(err)
	}
	k.setVersion(id, version)

	signature, ok := decodeVersioned(result.Signature)
	if !ok {
		return nil, errors.New("the signature from Vault is malformed")
	}
	return signature, nil
}

func (k *transitKey) knownVersion(id api.KeyID) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.versions[id]
}

func (k *transitKey) setVersion(id api.KeyID, version int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.versions[id] = version
}

// findVersion returns the version of the key that has the given public key.
func (k *transitKey) findVersion(ctx context.Context, public crypto.PublicKey) (int, error) {
	info, err := k.read(ctx)
	if err != nil {
		return 0, err
	}
	if !strings.HasPrefix(info.Type, "ecdsa-") && !strings.HasPrefix(info.Type, "rsa-") {
		return 0, wrong("its type is %.40s, and a CA's key must be ECDSA or RSA", info.Type).
			WithHint("use a key of type ecdsa-p256 or rsa-2048, for example")
	}

	for version, description := range info.Versions {
		if pki.SameKey(public, publicKeyOf(description)) {
			return version, nil
		}
	}
	return 0, errOtherKey
}

// publicKeyOf returns the public key in Vault's description of one version, or nil.
func publicKeyOf(description json.RawMessage) crypto.PublicKey {
	var version struct {
		PublicKey string `json:"public_key"`
	}
	_ = json.Unmarshal(description, &version) // A malformed description has no PEM block.
	block, _ := pem.Decode([]byte(version.PublicKey))
	if block == nil {
		return nil
	}
	public, _ := x509.ParsePKIXPublicKey(block.Bytes)
	return public
}

// checkCipher refuses a key whose ciphertexts are not authenticated. It also makes sure that the key exists, because a
// request to encrypt would create a missing key.
func (k *transitKey) checkCipher(ctx context.Context) error {
	const hint = "use a key of type aes256-gcm96, without key derivation"
	info, err := k.read(ctx)
	switch {
	case err != nil:
		return err
	case !slices.Contains(authenticatedTypes, info.Type):
		return wrong("its type is %.40s, and only a symmetric key can protect the data key", info.Type).WithHint(hint)
	case info.Derived:
		return wrong("it is a derived key, which needs a context for each operation").WithHint(hint)
	}
	return nil
}

func (k *transitKey) encrypt(ctx context.Context, plaintext []byte) ([]byte, error) {
	if err := k.checkCipher(ctx); err != nil {
		return nil, err
	}

	request := struct {
		Plaintext []byte `json:"plaintext"`
	}{plaintext}
	result, err := vaultclient.Call[transitResult](ctx, k.client, k.uri.path("encrypt"), request)
	if err != nil {
		return nil, classifyVaultError(err)
	}
	if _, ok := decodeVersioned(result.Ciphertext); !ok {
		return nil, errors.New("the ciphertext from Vault is malformed")
	}
	return []byte(result.Ciphertext), nil
}

func (k *transitKey) decrypt(ctx context.Context, ciphertext []byte) ([]byte, error) {
	if err := k.checkCipher(ctx); err != nil {
		return nil, err
	}
	// Vault accepts several spellings of one ciphertext, such as "v0" for "v1".
	if _, ok := decodeVersioned(string(ciphertext)); !ok {
		return nil, notDecrypted()
	}

	request := struct {
		Ciphertext string `json:"ciphertext"`
	}{string(ciphertext)}
	result, err := vaultclient.Call[transitResult](ctx, k.client, k.uri.path("decrypt"), request)
	if vaultclient.HasStatus(err, http.StatusBadRequest) {
		return nil, wrong("%v: %v", notDecrypted(), err)
	}
	return result.Plaintext, classifyVaultError(err)
}

var versioned = regexp.MustCompile(`^vault:v[1-9][0-9]*:([A-Za-z0-9+/=]+)$`)

// decodeVersioned returns the bytes of a signature or a ciphertext, which Vault writes as "vault:vVERSION:BASE64".
func decodeVersioned(text string) (content []byte, ok bool) {
	match := versioned.FindStringSubmatch(text)
	if match == nil {
		return nil, false
	}
	content, err := base64.StdEncoding.Strict().DecodeString(match[1])
	return content, err == nil
}

// classifyVaultError separates Vault's refusals from its outages. It returns nil for nil.
func classifyVaultError(err error) error {
	switch {
	case vaultclient.HasStatus(err, http.StatusForbidden):
		return missingError{wrong("%v", err).WithHint("check the URI, and that the token in --vault-token-file " +
			"is valid and has the policy in vault-keys.hcl")}
	case vaultclient.HasStatus(err, http.StatusNotFound), vaultclient.HasStatus(err, http.StatusBadRequest):
		return missingError{wrong("%v", err).WithHint("check that the URI names a key in a transit mount")}
	}
	return err
}
