// Package datakey keeps the store's header, which holds the store's format and its data key.
//
// The data key seals CA keys and secrets. In format 2 it also authenticates every record (package authenticated). The
// header holds the data key in wrapped form, and a [Lock] unwraps it. Each server has a [Keyring], which is its copy of
// the header. Every commit checks that the copy is current ([ledger.Fence]).
//
// # Rotation
//
// The data key changes in three commits, while servers run:
//
//  1. [Keyring.Stage] adds the new key to the header. Nothing uses the key yet. Each server finds out whether it can
//     unwrap the key. The new key is never encrypted under the old key, because the old key may have been stolen.
//  2. [Keyring.Promote] makes all servers write with the new key. They still accept the old key.
//  3. [Keyring.Finish] rewrites every record under the new key, and then drops the old key.
//
// The header alone says what is left to do, so any server can finish a rotation that was interrupted.
//
// # Upgrade
//
// The upgrade from format 1 works like the last two steps. [Keyring.BeginUpgrade] makes all servers authenticate what
// they write. [Keyring.Finish] rewrites the older records, and then stops accepting records without a MAC.
package datakey

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
)

const (
	// Format is the newest format of the store that this program can use.
	Format = 2
	// PlainFormat is the format whose records are not authenticated.
	PlainFormat = 1
)

// HeaderKey is the key of the header in the store.
const HeaderKey = "meta/header"

// headers has one record, whose name is empty.
const headers ledger.Table[header] = HeaderKey

// previousKeyLabel is the label under which the state holds the previous key.
const previousKeyLabel = "previous data key"

// header is the record that says how to read all other records.
type header struct {
	Format int `json:"format"`
	Envelope
	// Staged is the envelope that [Keyring.Promote] will put in place.
	Staged *Envelope `json:"staged,omitempty"`
}

// Envelope holds all that is needed, together with a [Lock], to read a store's records. A backup carries it too.
type Envelope struct {
	DataKey seal.Wrapped `json:"dataKey"`
	// State is the JSON of a [state], sealed under the data key. Format 1 has none.
	State []byte `json:"keyState,omitempty"`
}

// state is the part of the header that only a server can read or change.
type state struct {
	// Generation increases with each change of the header, so that a running server notices a replayed header.
	Generation uint64 `json:"generation"`
	// Previous is the key that is being replaced, sealed under the data key.
	Previous []byte `json:"previous,omitempty"`
	// Upgrading is set while records of format 1 may remain.
	Upgrading bool `json:"upgrading,omitempty"`
	// NewToken is set if the latest rotation also changed the token.
	NewToken bool `json:"newToken,omitempty"`
	// Dropped has the IDs of the keys that earlier rotations dropped, oldest first. Whoever has stolen such a key can
	// give it a state with any generation, so the generation alone does not keep that key out.
	Dropped []string `json:"dropped,omitempty"`
}

// maxDropped limits [state.Dropped] to the latest keys.
const maxDropped = 1000

// FormatError means that a store or a backup has a format that this program does not know.
type FormatError struct {
	Format int
}

// Error implements error. The message is meant to follow the name of the store.
func (e *FormatError) Error() string {
	return fmt.Sprintf("has format %d, and this muster reads formats %d and %d", e.Format, PlainFormat, Format)
}

// CheckFormat returns a [*FormatError] unless this program can use the format.
func CheckFormat(format int) error {
	if format != PlainFormat && format != Format {
		return &FormatError{Format: format}
	}
	return nil
}

// decodeHeader checks the format first, because a later format may change the types of the other fields.
func decodeHeader(value []byte) (h header, err error) {
	var version struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(value, &version); err != nil {
		return h, damagedHeader(err)
	}
	if err := CheckFormat(version.Format); err != nil {
		return h, err
	}
	if err := json.Unmarshal(value, &h); err != nil {
		return h, damagedHeader(err)
	}
	return h, nil
}

func damagedHeader(cause error) error {
	return fmt.Errorf("%w: record %q cannot be decoded: %w", store.ErrDamaged, HeaderKey, cause)
}

// newEnvelope returns the envelope of format 2 for a key that has been wrapped.
func newEnvelope(wrapped seal.Wrapped, key *seal.Key, s state) Envelope {
	e := Envelope{DataKey: wrapped}
	plaintext, _ := json.Marshal(s) // plain values cannot fail to encode
	e.State = key.Seal(e.stateLabel(), plaintext)
	return e
}

// stateLabel binds the state to the wrapped key. A running server opens the state with the key that it has in memory.
// Without this label it would not notice a change to the wrapped key, and would copy that change into its backups.
func (e Envelope) stateLabel() string {
	w := e.DataKey
	return fmt.Sprintf("header %x %d %d %q %x", w.Salt, w.Passes, w.MemoryKiB, w.SealKey, w.Key)
}

// contents is an envelope after it has been opened.
type contents struct {
	state
	key *seal.Key
	// previous is nil unless a rotation is under way.
	previous *seal.Key
}

// hasReplaced reports whether a rotation has replaced the key, or is replacing it now.
func (c contents) hasReplaced(key *seal.Key) bool {
	return c.previous != nil && c.previous.ID() == key.ID() || slices.Contains(c.Dropped, key.ID())
}

// finishedState returns the state for the end of the upgrade or the rotation that is under way.
func (c contents) finishedState() state {
	dropped := slices.Clone(c.Dropped)
	if c.previous != nil {
		dropped = append(dropped, c.previous.ID())
	}
	return state{NewToken: c.NewToken, Dropped: dropped[max(0, len(dropped)-maxDropped):]}
}

// openWith opens an envelope of format 2 with its data key.
func (e Envelope) openWith(key *seal.Key) (contents, error) {
	c := contents{key: key}
	plaintext, err := key.Open(e.stateLabel(), e.State)
	if err != nil {
		return c, fmt.Errorf("%w: %q was changed", store.ErrNotAuthentic, HeaderKey)
	}
	if err := json.Unmarshal(plaintext, &c.state); err != nil {
		return c, damagedHeader(err)
	}
	if c.Previous != nil {
		c.previous, err = key.OpenKey(previousKeyLabel, c.Previous)
	}
	return c, err
}
