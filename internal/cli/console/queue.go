package console

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/bulk"
	"github.com/muster-k8s/muster/internal/cli/describe"
	"github.com/muster-k8s/muster/internal/evidence/rule"
)

const (
	applicantsPerPage = 12
	// claimsTimeout limits the wait for the claims of one page.
	claimsTimeout = 3 * time.Second
)

// requestKind says what an applicant asks for.
type requestKind string

const (
	// requestJoin is the request of a new member.
	requestJoin requestKind = "join"
	// requestReturn is the request of a member that has been active, and needs approval again.
	requestReturn requestKind = "return"
	// requestReplace is the request of another machine to take an existing member's place.
	requestReplace requestKind = "replace"
	// requestUnlock is the request of a holder of a locked member's key to continue with a new key.
	requestUnlock requestKind = "unlock"
)

// applicant is a key that waits for an administrator to approve or deny it.
type applicant struct {
	// Member is the name to approve or deny. A replacement may ask for a different name, which is in Key.
	Member  string        `json:"member"`
	Request requestKind   `json:"request"`
	Reason  string        `json:"reason,omitempty"`
	Key     api.Candidate `json:"key"`
	// Claims is nil if the server has not sent the claims.
	Claims []rule.Reading `json:"claims"`

	// needsOwnDecision keeps "Select all" from selecting the applicant.
	needsOwnDecision bool
}

// applicantsOf returns the keys that wait on a member: its own key if the member is pending, and its candidates.
func applicantsOf(m *api.Member) []applicant {
	var all []applicant
	if m.State == api.StatePending {
		own := applicant{Member: m.Name, Request: requestJoin, Reason: m.Reason, Key: asCandidate(m)}
		if bulk.IsReturning(*m) {
			own.Request = requestReturn
		}
		own.needsOwnDecision = bulk.WhyByName(*m) != ""
		all = append(all, own)
	}

	for _, candidate := range m.Candidates {
		a := applicant{Member: m.Name, Request: requestReplace, Key: candidate, needsOwnDecision: true}
		if candidate.Copy {
			a.Request = requestUnlock
			a.Reason = m.Reason
		}
		all = append(all, a)
	}
	return all
}

// applicantsWithClaims is like applicantsOf, for a member that was fetched by itself and so has its claims.
func applicantsWithClaims(m *api.Member) []applicant {
	all := applicantsOf(m)
	for i := range all {
		all[i].Claims = append([]rule.Reading{}, describe.Claims(all[i].Key.Claims)...)
		all[i].Key.Claims = nil // JavaScript would round the long numbers that clouds use as IDs.
	}
	return all
}

// asCandidate describes a member's own key in the same form as the other keys that wait.
func asCandidate(m *api.Member) api.Candidate {
	return api.Candidate{
		Key:         m.Key,
		Fingerprint: m.Fingerprint,
		Name:        m.Name,
		Grant:       m.Grant,
		Evidence:    m.Evidence,
		Issuer:      m.Issuer,
		Subject:     m.Subject,
		Claims:      m.Claims,
		Since:       m.JoinedAt,
	}
}

func indexApplicant(a applicant, m *api.Member) indexed[applicant] {
	return indexed[applicant]{
		item:   a,
		traits: slices.Concat(traitsOf(facetGrant, a.Key.Grant), labelTraits(m)),
		text: newSearchable(a.Member, a.Key.Name, a.Key.Grant).
			with("subject", a.Key.Subject).
			with("key", string(a.Key.Key)),
	}
}

// queueView is the content of the Approvals view.
type queueView struct {
	listPage[applicant]
	Counts map[facet][]facetCount `json:"counts"`
}

func (c *Console) queue(q *query) (queueView, error) {
	f, err := read(q, c.fleet)
	if err != nil {
		return queueView{}, err
	}
	all, counts, err := selectApplicants(q, f)
	if err != nil {
		return queueView{}, err
	}

	ctx, cancel := context.WithTimeout(q.ctx, claimsTimeout)
	defer cancel()
	page := paginate(all, q.Get("page"), applicantsPerPage)
	var calls sync.WaitGroup
	for i := range page.Items {
		calls.Go(func() { page.Items[i].Claims = c.claimsOf(ctx, f, page.Items[i]) })
	}
	calls.Wait()
	return queueView{listPage: page, Counts: counts}, nil
}

func selectApplicants(q *query, f *fleet) ([]applicant, map[facet][]facetCount, error) {
	result, err := filter(q, f.applicants)
	all := make([]applicant, len(result.matches))
	for i, found := range result.matches {
		all[i] = *found.item
	}
	return all, result.counts, err
}

// claimsOf returns an applicant's claims, or nil if it cannot get them. It matches the applicant by its key, because
// another machine may have taken the name since the list was fetched.
func (c *Console) claimsOf(ctx context.Context, f *fleet, a applicant) []rule.Reading {
	f.claimsMu.Lock()
	cached := f.claims[a.Key.Key]
	f.claimsMu.Unlock()
	if cached != nil {
		return cached
	}

	m, err := c.server.Member(ctx, a.Member)
	if err != nil {
		return nil // The page says that the claims are missing.
	}

	f.claimsMu.Lock()
	defer f.claimsMu.Unlock()
	for _, current := range applicantsWithClaims(m) {
		f.claims[current.Key.Key] = current.Claims
	}
	return f.claims[a.Key.Key]
}

// selection is the result of "Select all".
type selection struct {
	Items []applicant `json:"items"`
	// NeedOwnDecision counts the keys that were left out because they would replace or unlock a member, or compete for
	// a name. OverLimit counts those that were left out because the selection is full.
	NeedOwnDecision int `json:"needOwnDecision"`
	OverLimit       int `json:"overLimit"`
}

// selectable returns the applicants of all pages that `muster approve --grant` would also decide about.
func (c *Console) selectable(q *query) (selection, error) {
	f, err := read(q, c.fleet)
	if err != nil {
		return selection{}, err
	}
	all, _, err := selectApplicants(q, f)

	result := selection{Items: []applicant{}}
	for _, a := range all {
		switch {
		case a.needsOwnDecision:
			result.NeedOwnDecision++
		case len(result.Items) == maxSelected:
			result.OverLimit++
		default:
			result.Items = append(result.Items, a)
		}
	}
	return result, err
}
