package authz

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/display"
)

const (
	// maxNamedClaims is how many claims the description of a refused boot shows.
	maxNamedClaims = 4
	// maxShownValue is the length to which that description shortens a claim's value. A PCR's value fits.
	maxShownValue = 80
)

// BootRule says which boots a grant with tpm.quote accepts.
type BootRule struct {
	// when is nil if the grant accepts every boot, or if err is set.
	when *rule.Rule[bool]
	// err is why the grant's `when` does not compile. The grant then accepts no boot.
	err error
}

// bootRuleOf returns nil for a grant without tpm.quote.
func bootRuleOf(spec api.GrantSpec) *BootRule {
	if tpm := spec.Evidence.TPM; tpm == nil || !tpm.Quote {
		return nil
	}
	if spec.When == "" {
		return &BootRule{}
	}
	when, err := rule.Compile[bool](spec.When)
	return &BootRule{when: when, err: err}
}

func (r *BootRule) accepts(boot *records.Boot) bool {
	claims, err := rule.ParseClaims(boot.ClaimsOr(nil))
	if err != nil || r.err != nil {
		return false
	}
	if r.when == nil {
		return true
	}
	accepted, err := r.when.Eval(claims)
	return err == nil && accepted
}

// explain says why the rule refuses a boot. It names the claims that the false clauses read. If some of those differ
// from the last accepted boot, it names only these.
func (r *BootRule) explain(boot *records.Boot) string {
	const refused = "the grant's `when` does not accept its boot"
	claims, err := rule.ParseClaims(boot.Claims)
	if err := cmp.Or(r.err, err); err != nil {
		return refused + ": " + err.Error()
	}

	read := r.failingReadings(claims)
	descriptions := describeChanges(read, claims, boot.LastAccepted)
	if len(descriptions) == 0 {
		for _, reading := range read {
			descriptions = append(descriptions, describeReading(reading))
		}
	}
	if len(descriptions) == 0 {
		return refused
	}

	if more := len(descriptions) - maxNamedClaims; more > 0 {
		descriptions = append(descriptions[:maxNamedClaims], "and "+display.Count(more, "more claim"))
	}
	return display.Printable(refused + ": " + strings.Join(descriptions, "; "))
}

// failingReadings returns the claims that the rule's false clauses read.
func (r *BootRule) failingReadings(claims rule.Claims) []rule.Reading {
	var read []rule.Reading
	for _, clause := range r.when.Clauses(claims) {
		for _, reading := range clause.Readings {
			if !clause.Holds && !slices.Contains(read, reading) {
				read = append(read, reading)
			}
		}
	}
	return read
}

// describeChanges describes the claims that were read, or are part of a claim that was read, and that had another value
// in the last accepted boot.
func describeChanges(read []rule.Reading, claims rule.Claims, lastAccepted []byte) []string {
	earlier, _ := rule.ParseClaims(lastAccepted) // Without an accepted boot, there is nothing to compare.
	before := map[string]string{}
	for _, reading := range earlier.Readings() {
		before[reading.Claim] = reading.Value
	}

	var changes []string
	for _, now := range claims.Readings() {
		covers := func(r rule.Reading) bool { return strings.HasPrefix(now.Claim+".", r.Claim+".") }
		was, existed := before[now.Claim]
		if existed && was != now.Value && slices.ContainsFunc(read, covers) {
			changes = append(changes, fmt.Sprintf("%s, and was %.*s", describeReading(now), maxShownValue, was))
		}
	}
	return changes
}

func describeReading(reading rule.Reading) string {
	name := "claims." + reading.Claim
	if index, isPCR := strings.CutPrefix(reading.Claim, "pcrs."); isPCR {
		name = "PCR " + index
	}
	return fmt.Sprintf("%s is %.*s", name, maxShownValue, reading.Value)
}

// bootState is a member's recorded boot. It remembers the verdict of the last rule that was applied, because the
// in-memory copy is asked for every stream, and for every member whenever the metrics are read.
type bootState struct {
	// record is nil if the member has none, and verdict is then nil too.
	record  *records.Boot
	verdict *atomic.Pointer[bootVerdict]
}

type bootVerdict struct {
	rule     *BootRule
	accepted bool
	explain  func() string
}

func bootStateOf(m *records.Member) bootState {
	if m.Boot == nil {
		return bootState{}
	}
	return bootState{record: new(*m.Boot), verdict: new(atomic.Pointer[bootVerdict])}
}

// judge needs a record.
func (b bootState) judge(r *BootRule) *bootVerdict {
	verdict := b.verdict.Load()
	if verdict == nil || verdict.rule != r {
		explain := sync.OnceValue(func() string { return r.explain(b.record) })
		verdict = &bootVerdict{rule: r, accepted: r.accepts(b.record), explain: explain}
		b.verdict.Store(verdict)
	}
	return verdict
}

func (b bootState) isAccepted(r *BootRule) bool { return b.record != nil && b.judge(r).accepted }

// HasBootProblem reports whether [Standing.BootProblem] has something to say. It is much cheaper.
func (s *Standing) HasBootProblem(terms Terms) bool {
	if terms.Boot == nil || s.Key == "" || s.State == api.StateRevoked {
		return false
	}
	return !s.boot.isAccepted(terms.Boot) || s.boot.record.Failure != ""
}

// BootProblem says why the member gets nothing under its grant's tpm.quote, or returns "". The text reveals parts of
// the grant's rule, so it is only for administrators.
func (s *Standing) BootProblem(terms Terms) string {
	record := s.boot.record
	switch {
	case !s.HasBootProblem(terms):
		return ""
	case record != nil && record.Failure != "":
		return "it could not prove its boot: " + record.Failure
	case record.Proven().AK == "":
		return "it has not proved its boot since its grant got tpm.quote"
	}
	return s.boot.judge(terms.Boot).explain()
}
