package outsidekey

import (
	"errors"
	"fmt"

	"github.com/muster-k8s/muster/api"
)

// wrong returns the error for a mistake that waiting does not fix.
func wrong(format string, args ...any) *api.Error {
	return api.Errorf(api.CodeInvalid, format, args...)
}

// missingError says that a token or a key is not there, or that access to it is denied. For a new URI, that is most
// likely a mistake. For a URI that has worked before, it is an outage: for example, the token of a network HSM that
// cannot be reached is missing from the module's list.
type missingError struct {
	cause *api.Error
}

func (e missingError) Error() string { return e.cause.Error() }
func (e missingError) Unwrap() error { return e.cause }

// MayBeOutage reports whether an error could come from a signer that is only down, and not from a wrong setting.
func MayBeOutage(err error) bool {
	_, isMissing := errors.AsType[missingError](err)
	return isMissing || api.CodeOf(err) == api.CodeUnavailable
}

// errOtherKey is how a backend says that its key is not the one with the given public key.
var errOtherKey = errors.New("the key does not belong to the certificate")

// describe turns the failure of a backend into an error of this package, which names the key.
func (u keyURI) describe(err error) error {
	if err == nil {
		return nil
	}

	described := api.Errorf(api.CodeUnavailable, "key %s is unavailable: %v", u.text, err)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeInvalid {
		described = wrong("key %s cannot be used: %v", u.text, err)
		described.Hint = refusal.Hint
	} else if u.transit != nil {
		described.Hint = "check that Vault runs, is unsealed, and can be reached at --vault-addr"
	} else {
		described.Hint = "check that the HSM is connected, and that the server can read the module's configuration"
	}

	if _, isMissing := errors.AsType[missingError](err); isMissing {
		return missingError{described}
	}
	return described
}

// noAnswer is the error for a call whose time has run out.
func noAnswer(cause error) error { return fmt.Errorf("it did not answer in time: %w", cause) }
