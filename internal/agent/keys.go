package agent

import (
	"crypto"

	"github.com/muster-k8s/muster/internal/lib/pki"
)

// SoftwareKeys keeps the member key in the state itself. The handle of a key is its PEM encoding.
type SoftwareKeys struct{}

// Generate implements [Keys].
func (SoftwareKeys) Generate() (string, error) {
	key, err := pki.NewKey()
	if err != nil {
		return "", err
	}
	return pki.EncodeKey(key)
}

// Open implements [Keys].
func (SoftwareKeys) Open(handle string) (crypto.Signer, error) { return pki.ParseKey(handle) }

// Suits implements [Keys].
func (SoftwareKeys) Suits(string) bool { return true }
