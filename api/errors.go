package api

import (
	"errors"
	"fmt"
	"net/http"
	"time"
)

// Code says what kind of error an [Error] is. Programs decide by the code;
// the message is for people and may change.
type Code string

// Faults in a request.
const (
	CodeInvalid  Code = "invalid"
	CodeTooLarge Code = "too_large"
	CodeNotFound Code = "not_found"
	CodeInUse    Code = "in_use"
)

// Refusals. Sending the same request again gets the same answer.
const (
	CodeNotGenuine       Code = "not_genuine"
	CodeForbidden        Code = "forbidden"
	CodeUnknownGrant     Code = "unknown_grant"
	CodeUnknownMember    Code = "unknown_member"
	CodeTicketExpired    Code = "ticket_expired"
	CodeTicketSpent      Code = "ticket_spent"
	CodeTicketCancelled  Code = "ticket_cancelled"
	CodeEvidenceRefused  Code = "evidence_refused"
	CodeEvidenceReplayed Code = "evidence_replayed"
	CodeRuleRefused      Code = "rule_refused"
	CodeNameInvalid      Code = "name_invalid"
	CodeNameReserved     Code = "name_reserved"
	CodeNameTaken        Code = "name_taken"
	CodeSubjectTaken     Code = "subject_taken"
	CodeGrantFull        Code = "grant_full"
	CodePlanMismatch     Code = "plan_mismatch"
	CodeStale            Code = "stale"
	CodeLocked           Code = "locked"
	CodeReattest         Code = "reattest"
	CodeRevoked          Code = "revoked"
	CodeDenied           Code = "denied"
	CodeReplaced         Code = "replaced"
	CodeReleased         Code = "released"
	// CodeBlocked refuses an administrator's act that the present state does not allow.
	CodeBlocked Code = "blocked"
)

// Conditions that pass. The same request may succeed later.
const (
	CodeUnavailable Code = "unavailable"
	CodeInternal    Code = "internal"
	CodePending     Code = "pending"
	CodeRateLimited Code = "rate_limited"
	// CodeBusy is a conflict that can pass, such as a name that a departing machine still holds.
	CodeBusy Code = "busy"
)

// Temporary reports whether a request that failed with c is worth repeating.
func (c Code) Temporary() bool {
	return c == CodeUnavailable || c == CodeInternal || c == CodePending || c == CodeRateLimited || c == CodeBusy
}

// HTTPStatus is the status with which a server sends c.
func (c Code) HTTPStatus() int {
	switch c {
	case CodeInvalid:
		return http.StatusBadRequest
	case CodeTooLarge:
		return http.StatusRequestEntityTooLarge
	case CodeNotFound:
		return http.StatusNotFound
	case CodeNotGenuine:
		return http.StatusUnauthorized
	case CodeInUse, CodeNameTaken, CodeSubjectTaken, CodePlanMismatch, CodeStale, CodeBlocked, CodeBusy:
		return http.StatusConflict
	case CodeRateLimited:
		return http.StatusTooManyRequests
	case CodeUnavailable:
		return http.StatusServiceUnavailable
	case CodeInternal:
		return http.StatusInternalServerError
	default:
		return http.StatusForbidden
	}
}

// Error is the body of every failed response.
type Error struct {
	Code Code `json:"code"`
	// Message says what happened and why.
	Message string `json:"message"`
	// Hint says what to do next.
	Hint string `json:"hint,omitempty"`
	// Reference finds the details in the server's log, where the caller may
	// not be told them.
	Reference string `json:"reference,omitempty"`
	// RetryAfter, if set, is the least time to wait before the request is sent again.
	RetryAfter Duration `json:"retryAfter,omitzero"`
	// Problems lists each fault in a rejected apply.
	Problems []Problem `json:"problems,omitempty"`
	// Private is for the server's logs alone, and is never sent.
	Private string `json:"-"`
}

// Problem is a remark on one field of one applied document.
type Problem struct {
	// Document names it, as in "grant/workers".
	Document string `json:"document"`
	// Field is a path such as "spec.certificates[1].groups".
	Field   string `json:"field"`
	Message string `json:"message"`
}

// Errorf returns an error with the given code and a formatted message.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// WithHint sets e's hint, and returns e.
func (e *Error) WithHint(format string, args ...any) *Error {
	e.Hint = fmt.Sprintf(format, args...)
	return e
}

// WithRetryAfter sets when to try again, and returns e.
func (e *Error) WithRetryAfter(d time.Duration) *Error {
	e.RetryAfter = Duration(d)
	return e
}

func (e *Error) Error() string {
	if e.Reference != "" {
		return e.Message + " (reference " + e.Reference + ")"
	}
	return e.Message
}

// CodeOf returns the code of the [Error] in err's chain, or "" if it has none.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return ""
}
