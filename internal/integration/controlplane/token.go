package controlplane

import (
	"fmt"

	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// shortToken is the length below which a token draws a warning.
const shortToken = 16

// Token is what opens a record.
type Token struct {
	// passphrase seals the record. It may still be under one of the older ones.
	passphrase string
	older      []string
}

// ReadToken reads a file that holds a token on one line.
func (l Layout) ReadToken(path string) (Token, error) {
	line, err := textfile.ReadToken(path)
	if err != nil {
		return Token{}, err
	}
	all, err := l.format.passphrases(line)
	if err != nil {
		return Token{}, fmt.Errorf("%s does not hold a %s server token: %w", path, l.name, err)
	}
	return Token{passphrase: all[0], older: all[1:]}, nil
}

func (t Token) passphrases() []string { return append([]string{t.passphrase}, t.older...) }
