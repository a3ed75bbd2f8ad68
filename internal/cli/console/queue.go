package console

import (
	"context"
	"net/url"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/rule"
)

const applicantsPerPage = 12

// wish is what a key waits for.
type wish string

const (
	wishJoin    wish = "join"
	wishReplace wish = "replace"
	wishUnlock  wish = "unlock"
)

// applicant is a key that waits for a decision.
type applicant struct {
	// Member is the name that it waits on, which a replacement's own may not be.
	Member string         `json:"member"`
	Wish   wish           `json:"wish"`
	Reason string         `json:"reason,omitempty"`
	Key    api.Candidate  `json:"key"`
	Claims []rule.Reading `json:"claims"`
	// Admitted is set for a member that was active before: denial revokes it.
	Admitted bool `json:"admitted"`
}

// waiting returns every key that an approval of the member could mean.
func waiting(m *api.Member) (all []applicant) {
	if m.State == api.StatePending {
		all = append(all, applicant{Member: m.Name, Wish: wishJoin, Reason: m.Reason, Admitted: !m.SyncedAt.IsZero(), Key: api.Candidate{
			Key: m.Key, Fingerprint: m.Fingerprint, Name: m.Name, Grant: m.Grant,
			Evidence: m.Evidence, Issuer: m.Issuer, Subject: m.Subject, Claims: m.Claims, Since: m.JoinedAt,
		}})
	}
	for _, key := range m.Candidates {
		a := applicant{Member: m.Name, Wish: wishReplace, Key: key}
		if key.Copy {
			a.Wish, a.Reason = wishUnlock, m.Reason
		}
		all = append(all, a)
	}
	return all
}

// queue returns the keys that wait, oldest first, so that a newcomer moves none on the screen.
func (c *Console) queue(ctx context.Context, query url.Values) (part[applicant], error) {
	members, err := c.fleet.members(ctx)
	if err != nil {
		return part[applicant]{}, err
	}
	var all []applicant
	words := searchOf(query)
	for i := range members {
		for _, a := range waiting(&members[i]) {
			if words.finds(a.Member, a.Key.Name, a.Key.Grant, a.Key.Subject, a.Key.Fingerprint) {
				all = append(all, a)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b applicant) int { return a.Key.Since.Compare(b.Key.Since) })
	shown := cut(all, query, applicantsPerPage)
	var calls errgroup.Group
	for i := range shown.Items {
		calls.Go(func() error { return c.addClaims(ctx, &shown.Items[i]) })
	}
	return shown, calls.Wait()
}

// addClaims fetches what a listing leaves out. It goes by the key, since
// another machine may have taken the name meanwhile.
func (c *Console) addClaims(ctx context.Context, a *applicant) error {
	m, err := c.server.Member(ctx, a.Member)
	if api.CodeOf(err) == api.CodeNotFound {
		return nil
	} else if err != nil {
		return err
	}
	for _, now := range waiting(m) {
		if now.Key.Key == a.Key.Key {
			a.Claims = readings(now.Key.Claims)
		}
	}
	return nil
}
