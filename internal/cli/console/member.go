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

// detail is all about one member.
type detail struct {
	Member  *api.Member    `json:"member"`
	Row     row            `json:"row"`
	Claims  []rule.Reading `json:"claims"`
	Waiting []applicant    `json:"waiting"`
}

func (c *Console) member(ctx context.Context, query url.Values) (*detail, error) {
	m, err := c.server.Member(ctx, query.Get("name"))
	if err != nil {
		return nil, err
	}
	d := &detail{Member: m, Row: rowOf(m, time.Now()), Claims: readings(m.Claims), Waiting: waiting(m)}
	for i := range d.Waiting {
		d.Waiting[i].Claims = readings(d.Waiting[i].Key.Claims)
	}
	return d, nil
}

// history returns a name's audit entries, newest first.
func (c *Console) history(ctx context.Context, query url.Values) (part[api.AuditEntry], error) {
	entries, err := c.server.AuditLog(ctx, api.AuditFilter{Object: "member/" + query.Get("name")})
	slices.Reverse(entries)
	return cut(entries, query, entriesPerPage), err
}

// readings spells claims as a grant's rules do. The browser's own JSON would
// round the long numbers that clouds use as IDs.
func readings(object []byte) []rule.Reading {
	claims, _ := rule.ParseClaims(object) // an invited member has none
	return claims.Readings()
}
