package datakey

import (
	"context"
	"fmt"

	"github.com/muster-k8s/muster/internal/lib/seal"
)

// wrapLabel differs from the label of format 1. Otherwise a writer could turn authentication off by changing the number
// of the format in the header.
const wrapLabel = "data key of format 2"

// Lock is what wraps and unwraps the data key: a seal key, or else the server token.
type Lock struct {
	// Token returns the server token. It is called each time that the token is needed.
	Token func() (string, error)
	// SealKey is nil without --seal-key. If it is set, the token only opens a store from before the seal key.
	SealKey seal.Outside
}

// SealKeyNeededError means that a seal key has wrapped the data key, and that the [Lock] has no seal key.
type SealKeyNeededError struct {
	URI string
}

// Error implements error.
func (e *SealKeyNeededError) Error() string {
	return fmt.Sprintf("the data key is encrypted with the seal key %.300q, and --seal-key is missing", e.URI)
}

// SealKeyError means that the seal key is the wrong key, or that it cannot be used now.
type SealKeyError struct {
	// Action is what the seal key was asked to do.
	Action string
	Cause  error
}

// Error implements error.
func (e *SealKeyError) Error() string {
	return fmt.Sprintf("the seal key cannot %s: %v", e.Action, e.Cause)
}

// wrap returns the data key as the given format stores it.
func (l Lock) wrap(ctx context.Context, format int, key *seal.Key) (seal.Wrapped, error) {
	if l.SealKey != nil {
		if format == PlainFormat {
			return seal.Wrapped{}, ErrPlainFormat
		}
		wrapped, err := key.WrapOutside(ctx, l.SealKey)
		if err != nil {
			return wrapped, &SealKeyError{Action: "encrypt the data key", Cause: err}
		}
		return wrapped, nil
	}

	token, err := l.Token()
	if err != nil {
		return seal.Wrapped{}, err
	}
	if format == PlainFormat {
		return key.Wrap(token), nil
	}
	return key.WrapAs(wrapLabel, token), nil
}

// unwrap reverses wrap. It returns [seal.ErrWrongToken] if the token does not match.
func (l Lock) unwrap(ctx context.Context, format int, wrapped seal.Wrapped) (*seal.Key, error) {
	if wrapped.SealKey != "" && format != PlainFormat {
		return l.unwrapOutside(ctx, wrapped)
	}

	token, err := l.Token()
	if err != nil {
		return nil, err
	}
	if format == PlainFormat {
		return wrapped.Unwrap(token)
	}
	return wrapped.UnwrapAs(wrapLabel, token)
}

// unwrapOutside does not compare URIs, because one key can have different URIs on different machines.
func (l Lock) unwrapOutside(ctx context.Context, wrapped seal.Wrapped) (*seal.Key, error) {
	if l.SealKey == nil {
		return nil, &SealKeyNeededError{URI: wrapped.SealKey}
	}
	key, err := wrapped.UnwrapOutside(ctx, l.SealKey)
	if err != nil {
		action := fmt.Sprintf("decrypt the data key, which was encrypted with %.300q", wrapped.SealKey)
		return nil, &SealKeyError{Action: action, Cause: err}
	}
	return key, nil
}

// open unwraps the data key of an envelope, and opens the envelope with it.
func (l Lock) open(ctx context.Context, format int, e Envelope) (contents, error) {
	key, err := l.unwrap(ctx, format, e.DataKey)
	if err != nil || format == PlainFormat {
		return contents{key: key}, err
	}
	return e.openWith(key)
}
