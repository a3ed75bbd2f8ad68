package console

import (
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/rule"
)

const entriesPerPage = 50

// memberDetails is the content of the panel that shows one member.
type memberDetails struct {
	Member  *api.Member    `json:"member"`
	Row     memberRow      `json:"row"`
	Claims  []rule.Reading `json:"claims"`
	Waiting []applicant    `json:"waiting"`
}

func (c *Console) member(ctx context.Context, query url.Values) (*memberDetails, error) {
	m, err := c.server.Member(ctx, query.Get("name"))
	if err != nil {
		return nil, err
	}

	waiting := applicantsOf(m)
	for i := range waiting {
		waiting[i].Claims = formatClaims(waiting[i].Key.Claims)
	}
	return &memberDetails{
		Member:  m,
		Row:     newMemberRow(m, time.Now()),
		Claims:  formatClaims(m.Claims),
		Waiting: waiting,
	}, nil
}

// history returns one page of the audit entries about a member's name, newest first.
func (c *Console) history(ctx context.Context, query url.Values) (listPage[api.AuditEntry], error) {
	entries, err := c.server.AuditLog(ctx, api.AuditFilter{Object: "member/" + query.Get("name")})
	if err != nil {
		return listPage[api.AuditEntry]{}, err
	}

	slices.Reverse(entries)
	return paginate(entries, query, entriesPerPage), nil
}

// formatClaims returns claims as text, in the form that a grant's rules use. The page cannot parse the claims itself,
// because JavaScript would round the long numbers that clouds use as IDs.
func formatClaims(object []byte) []rule.Reading {
	claims, _ := rule.ParseClaims(object) // An invited member has no claims to parse.
	return claims.Readings()
}
