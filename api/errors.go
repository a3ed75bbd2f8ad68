package api

import (
	"errors"
	"fmt"
	"net/http"
	"time"
)

// Code says what kind of error an [Error] is. Programs should decide by the code, because the message is for people and
// may change.
type Code string

// Codes for a mistake in the request.
const (
	// CodeInvalid means that the request, or a value in it, is malformed.
	CodeInvalid Code = "invalid"
	// CodeTooLarge means that the request is over a size limit, such as [MaxRequestBytes].
	CodeTooLarge Code = "too_large"
	// CodeNotFound means that the object or the route does not exist.
	CodeNotFound Code = "not_found"
	// CodeInUse means that the object cannot be deleted, because something still uses it.
	CodeInUse Code = "in_use"
)

// Codes for a refusal. Sending the same request again gets the same answer.
const (
	// CodeNotGenuine means that the evidence could not be verified. Only the server's log has the reason.
	CodeNotGenuine Code = "not_genuine"
	// CodeForbidden means that the caller's key or role does not allow the request.
	CodeForbidden Code = "forbidden"
	// CodeUnknownGrant means that the server has no grant with the requested name.
	CodeUnknownGrant Code = "unknown_grant"
	// CodeUnknownRule means that the server has no [AdminRule] with the requested name.
	CodeUnknownRule Code = "unknown_rule"
	// CodeUnknownMember means that the caller's key is not a member's key. The agent should join.
	CodeUnknownMember Code = "unknown_member"
	// CodeTicketExpired means that the ticket's lifetime has ended.
	CodeTicketExpired Code = "ticket_expired"
	// CodeTicketSpent means that the ticket has no uses left.
	CodeTicketSpent Code = "ticket_spent"
	// CodeTicketCancelled means that the ticket was cancelled.
	CodeTicketCancelled Code = "ticket_cancelled"
	// CodeEvidenceRefused means that the grant does not accept the evidence.
	CodeEvidenceRefused Code = "evidence_refused"
	// CodeEvidenceReplayed means that the evidence has already been used.
	CodeEvidenceReplayed Code = "evidence_replayed"
	// CodeRuleRefused means that the evidence's claims do not pass one of the grant's rules.
	CodeRuleRefused Code = "rule_refused"
	// CodeNameInvalid means that the member name is malformed, or that the grant does not allow it.
	CodeNameInvalid Code = "name_invalid"
	// CodeNameReserved means that the name is reserved, such as a name of the API server.
	CodeNameReserved Code = "name_reserved"
	// CodeNameTaken means that the name already belongs to something else, such as another member or a Node.
	CodeNameTaken Code = "name_taken"
	// CodeSubjectTaken means that the evidence's subject already belongs to a member.
	CodeSubjectTaken Code = "subject_taken"
	// CodeGrantFull means that the grant has reached [GrantSpec.MaxMembers].
	CodeGrantFull Code = "grant_full"
	// CodePlanMismatch means that a CSR differs from the plan. The agent should sync without CSRs to get the current
	// plan.
	CodePlanMismatch Code = "plan_mismatch"
	// CodeStale means that the request does not follow from the member's latest sync. After a sync, the agent should
	// send an [OfferRequest]. After any other request, it should sync.
	CodeStale Code = "stale"
	// CodeLocked means that the member is in [StateLocked]. The agent should react as it does to [CodeStale].
	CodeLocked Code = "locked"
	// CodeReattest means that the member must show fresh evidence first. See [JoinRequest.Reattest].
	CodeReattest Code = "reattest"
	// CodeBootRefused means that the grant does not accept what the member's machine booted. That ends when the machine
	// boots something else or the grant changes, so a running agent should keep its files and keep asking.
	CodeBootRefused Code = "boot_refused"
	// CodeRevoked means that the key, the name or the subject has been revoked.
	CodeRevoked Code = "revoked"
	// CodeDenied means that an administrator denied the key.
	CodeDenied Code = "denied"
	// CodeReplaced means that another key has taken the member's place.
	CodeReplaced Code = "replaced"
	// CodeReleased means that the node was handed back to the cluster, and is no longer a member.
	CodeReleased Code = "released"
	// CodeBlocked means that the current state does not allow what an administrator asked for.
	CodeBlocked Code = "blocked"
)

// Codes for a temporary condition. The same request may succeed later.
const (
	// CodeUnavailable means that the server, or a system that it depends on, cannot answer now.
	CodeUnavailable Code = "unavailable"
	// CodeInternal means that the server failed unexpectedly. Its log has the details.
	CodeInternal Code = "internal"
	// CodePending means that the key is waiting for an administrator's approval.
	CodePending Code = "pending"
	// CodeRateLimited means that there were too many requests. See [Error.RetryAfter].
	CodeRateLimited Code = "rate_limited"
	// CodeBusy means that there is a temporary conflict, such as a name that a departing machine still holds.
	CodeBusy Code = "busy"
)

// Temporary reports whether a request that failed with this code is worth sending again.
func (c Code) Temporary() bool {
	switch c {
	case CodeUnavailable, CodeInternal, CodePending, CodeRateLimited, CodeBusy:
		return true
	default:
		return false
	}
}

// HTTPStatus returns the HTTP status with which a server sends this code.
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
	// Reference identifies an entry in the server's log. That entry has the details that the caller is not allowed to
	// see.
	Reference string `json:"reference,omitempty"`
	// RetryAfter, if set, is the minimum time to wait before sending the request again.
	RetryAfter Duration `json:"retryAfter,omitzero"`
	// Problems lists each mistake in an [ApplyRequest] that was rejected.
	Problems []Problem `json:"problems,omitempty"`
	// Profile is set if a sync failed because the certificate of this profile could not be signed. A new request
	// without that profile's CSR may succeed.
	Profile string `json:"profile,omitempty"`
	// NeedsQuote is set if the request needs a current quote in [HeaderQuote]. A caller that sent none should repeat
	// the request with one, before it acts on the code.
	NeedsQuote bool `json:"needsQuote,omitempty"`
	// Private holds details for the server's own logs. It is never sent.
	Private string `json:"-"`
}

// Problem is an error or a warning about one field of a document in an [ApplyRequest].
type Problem struct {
	// Document names the document, such as "grant/workers".
	Document string `json:"document"`
	// Field is a path such as "spec.certificates[1].groups".
	Field   string `json:"field"`
	Message string `json:"message"`
}

// Errorf returns an error with the given code and a formatted message.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// WithHint sets [Error.Hint] to a formatted text, and returns e.
func (e *Error) WithHint(format string, args ...any) *Error {
	e.Hint = fmt.Sprintf(format, args...)
	return e
}

// WithRetryAfter sets [Error.RetryAfter], and returns e.
func (e *Error) WithRetryAfter(d time.Duration) *Error {
	e.RetryAfter = Duration(d)
	return e
}

// Error returns the message and any reference. It does not include the hint.
func (e *Error) Error() string {
	if e.Reference != "" {
		return e.Message + " (reference " + e.Reference + ")"
	}
	return e.Message
}

// CodeOf returns the code of the first [Error] in err's chain, or "" if the chain has none.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return ""
}
