package etcdrecord

import (
	"fmt"

	"github.com/muster-k8s/muster/internal/integration/controlplane"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// minSafeTokenLength is the length below which a token causes a warning.
const minSafeTokenLength = 16

// Token is the shared secret that decrypts a record.
type Token struct {
	// passphrase encrypts everything that is written.
	passphrase string
	// legacyPassphrases are the passphrases that earlier releases of the distribution derived from the same token. An
	// existing record may still be encrypted under one of them.
	legacyPassphrases []string
}

// ReadToken reads a file that has a token for the layout on one line.
func ReadToken(layout controlplane.Layout, path string) (Token, error) {
	text, err := textfile.ReadToken(path)
	if err != nil {
		return Token{}, err
	}
	token, err := formatOf(layout).parseToken(text)
	if err != nil {
		return Token{}, fmt.Errorf("%s does not hold a %s server token: %w", path, layout.Name(), err)
	}
	return token, nil
}

// DefaultTokenFile returns the file under dir in which the layout's distribution keeps its token, or "" if it keeps
// none.
func DefaultTokenFile(layout controlplane.Layout, dir string) string {
	return formatOf(layout).tokenFile(dir)
}

// passphrases returns all the token's passphrases, starting with the current passphrase.
func (t Token) passphrases() []string {
	return append([]string{t.passphrase}, t.legacyPassphrases...)
}
