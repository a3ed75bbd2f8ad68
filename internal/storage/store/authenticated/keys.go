package authenticated

import (
	"bytes"
	"crypto/hmac"
	"encoding/base64"
	"errors"
	"slices"

	"github.com/muster-k8s/muster/internal/lib/seal"
)

// macPrefix starts the line that follows a record's value. Values are compact JSON, which has no line break, so a
// value never seems to have this line.
const macPrefix = "\nhmac-sha256:"

// Overhead is how many bytes authentication adds to each value: the prefix, and 32 bytes in base64.
const Overhead = len(macPrefix) + 44

var errNoKeys = errors.New("the data key has not been loaded")

// Keys says how records are written, and which records are accepted. The zero value accepts no record.
type Keys struct {
	// Current authenticates each record that is written. It is nil for a store of format 1.
	Current *seal.Key
	// Previous, if set, is a key that is being replaced. Records that it authenticated are still accepted.
	Previous *seal.Key
	// AcceptPlain is set if records without a MAC are accepted, as they are until an upgrade to format 2 is complete.
	AcceptPlain bool
}

// Verdict is the result of [Keys.Verify].
type Verdict int

const (
	// Refused is for a record that must not be used.
	Refused Verdict = iota
	// Outdated is for a record that is accepted, but that must be rewritten before a rotation or an upgrade can end.
	Outdated
	// Current is for a record that the current key authenticates.
	Current
)

// Verify checks the stored bytes of the named record, and returns the record's value unless the record is refused.
func (k Keys) Verify(name string, stored []byte) ([]byte, Verdict) {
	end := len(stored) - Overhead
	if end < 0 || !bytes.HasPrefix(stored[end:], []byte(macPrefix)) {
		if k.AcceptPlain {
			return stored, Outdated
		}
		return nil, Refused
	}

	value, line := stored[:end:end], stored[end:]
	switch {
	case k.Current != nil && hmac.Equal(line, macLine(k.Current, name, value)):
		return value, Current
	case k.Previous != nil && hmac.Equal(line, macLine(k.Previous, name, value)):
		return value, Outdated
	default:
		return nil, Refused
	}
}

// authenticate returns the bytes to store for the named record.
func (k Keys) authenticate(name string, value []byte) ([]byte, error) {
	switch {
	case k.Current != nil:
		return slices.Concat(value, macLine(k.Current, name, value)), nil
	case k.AcceptPlain:
		return value, nil
	default:
		return nil, errNoKeys
	}
}

func macLine(key *seal.Key, name string, value []byte) []byte {
	return base64.StdEncoding.AppendEncode([]byte(macPrefix), key.MAC(name, value))
}
