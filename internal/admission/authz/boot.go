package authz

import (
	"bytes"
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/evidence"
)

// Under a grant with tpm.quote, a member's key alone gets it nothing. Two proofs work together:
//
//   - The full proof is the evidence of a join, which the member shows again after each restart. The roster records the
//     boot and its claims, even if the grant refuses them.
//   - Each connection has a small quote, which is valid on no other connection. It says which boot the caller runs.
//
// A request is served only if its quote is of the recorded boot, and the grant's present `when` is true for the
// recorded claims. A restart ends every connection, so the check depends on nothing that the agent says or has saved.

// Quote is the result of verifying the quote of a connection.
type Quote struct {
	// Boot is the boot that the quote proves. Any TPM may have signed it.
	Boot evidence.Boot
	// Err is why the quote is not valid. Boot is then meaningless.
	Err error
}

type quoteKey struct{}

// WithQuote returns the context for a request whose connection has a quote.
func WithQuote(ctx context.Context, quote *Quote) context.Context {
	return context.WithValue(ctx, quoteKey{}, quote)
}

// CallerIn returns the holder of a key, with the quote of the request that ctx belongs to.
func CallerIn(ctx context.Context, key api.KeyID) Caller {
	quote, _ := ctx.Value(quoteKey{}).(*Quote)
	return Caller{Key: key, Quote: quote}
}

// CheckBoot is the part of [Standing.MayGet] that enforces tpm.quote. It comes before every check that can change the
// member's record, so that another system on the same machine can neither lock the member nor fork its history.
func (s *Standing) CheckBoot(resource Resource, caller Caller, conditions Conditions) error {
	if conditions.Boot == nil {
		return nil
	}

	// A key that has never been active gets nothing but a link, and that link needs a quote before it carries traffic.
	// A candidate that came with evidence has a boot of its own, which the roster checks before a takeover.
	key := s.KeyOfLink(caller, conditions.Now)
	if !s.IsMachineKey(key) && (resource == Link || key != s.Key) {
		return nil
	}

	if err := CheckQuote(s.Grant, s.boot.record, caller); err != nil {
		return err
	}
	if !s.boot.isAccepted(conditions.Boot) {
		return s.BootRefusedError()
	}
	return nil
}

// CheckQuote returns a refusal unless the caller's connection comes from the recorded boot, which may be nil.
func CheckQuote(grant string, recorded *records.Boot, caller Caller) error {
	quote, proven := caller.Quote, recorded.Proven()
	switch {
	case quote == nil:
		return proveBootError(grant)
	case quote.Err != nil:
		return InvalidQuoteError(quote.Err)
	case proven.AK == "":
		return proveBootError(grant)
	case quote.Boot.AK != proven.AK:
		refusal := api.Errorf(api.CodeReattest, "the quote of this connection is not from the member's TPM")
		refusal.Private = "its attestation key is " + quote.Boot.AK.Short() + ", not " + proven.AK.Short()
		return refusal
	case quote.Boot == proven:
		return nil
	case caller.HasLink && IsSameBoot(quote.Boot, proven):
		return nil // A system extends some PCRs while it comes up, and an open link cannot show a newer quote.
	}
	return proveBootError(grant)
}

// IsSameBoot reports whether two quotes come from one TPM, and the machine has not restarted between them.
func IsSameBoot(a, b evidence.Boot) bool {
	return a.AK == b.AK && a.Resets == b.Resets && a.Restarts == b.Restarts
}

// HasSameBoot reports whether two standings have the same recorded boot, with the same claims.
func (s *Standing) HasSameBoot(other *Standing) bool {
	a, b := s.boot.record, other.boot.record
	return a.Proven() == b.Proven() && bytes.Equal(a.ClaimsOr(nil), b.ClaimsOr(nil))
}

func proveBootError(grant string) error {
	refusal := api.Errorf(api.CodeReattest, "grant %s has tpm.quote, so this machine must prove what it booted", grant)
	refusal.NeedsQuote = true
	return refusal
}

// InvalidQuoteError returns the refusal for a request whose quote is not valid.
func InvalidQuoteError(reason error) error {
	refusal := api.Errorf(api.CodeEvidenceRefused, "the request's quote is not valid for this connection").
		WithHint("an administrator can find the reason with `muster audit log --action refuse`")
	refusal.Private = reason.Error()
	return refusal
}

// BootRefusedError returns the refusal for a member whose boot the grant does not accept. It does not reveal the rule.
func (s *Standing) BootRefusedError() error {
	return api.Errorf(api.CodeBootRefused,
		"grant %s does not accept what this machine booted, so member %s gets nothing", s.Grant, s.Name).
		WithHint("boot the machine as before, or have an administrator add this boot to the grant's `when`; "+
			"`muster describe member %s` shows what differs", s.Name)
}
