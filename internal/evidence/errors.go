package evidence

import (
	"fmt"

	"github.com/muster-k8s/muster/api"
)

// Refuse returns the error for a proof that is genuine but not acceptable. The caller is told the reason.
func Refuse(format string, args ...any) *api.Error {
	return api.Errorf(api.CodeEvidenceRefused, format, args...)
}

// ForgedError explains why a proof is not genuine. The reason goes to the server's log, and never to the caller.
type ForgedError struct {
	Reason string
	// Audited is true if the reason also goes to the audit log.
	Audited bool
}

// Error returns the reason.
func (e *ForgedError) Error() string { return e.Reason }

// Forged returns a [*ForgedError] that is not audited. Use it for a proof that may be just a guess.
func Forged(format string, args ...any) error {
	return &ForgedError{Reason: fmt.Sprintf(format, args...)}
}

// ForgedAudited returns a [*ForgedError] that is audited. Use it when the caller claimed to be a specific device or
// instance.
func ForgedAudited(format string, args ...any) error {
	return &ForgedError{Reason: fmt.Sprintf(format, args...), Audited: true}
}

// SpecError is a mistake in one field of a grant's evidence settings.
type SpecError struct {
	// Field is relative to the settings of the kind, as in "issuer".
	Field string
	Err   error
}

// Error returns the field and the mistake.
func (e *SpecError) Error() string { return e.Field + ": " + e.Err.Error() }
