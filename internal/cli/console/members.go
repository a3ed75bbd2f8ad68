package console

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
)

const rowsPerPage = 100

// row is a member's line in the fleet's table.
type row struct {
	Name    string    `json:"name"`
	State   api.State `json:"state"`
	Grant   string    `json:"grant"`
	Version string    `json:"version"`
	// Link is "direct" or "relayed", "connected" if it runs to another server, or empty.
	Link     string    `json:"link"`
	SyncedAt time.Time `json:"syncedAt,omitzero"`
	// ExpiresAt is when its latest certificates stop being a full set.
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	// Overdue is set if one of them should have been renewed by now.
	Overdue bool `json:"overdue"`
}

func rowOf(m *api.Member, now time.Time) row {
	r := row{Name: m.Name, State: m.State, Grant: m.Grant, Version: m.Version, SyncedAt: m.SyncedAt}
	switch {
	case m.Link != nil && m.Link.Relayed:
		r.Link = "relayed"
	case m.Link != nil:
		r.Link = "direct"
	case m.Connected:
		r.Link = "connected"
	}
	for _, cert := range inUse(m) {
		if r.ExpiresAt.IsZero() || cert.NotAfter.Before(r.ExpiresAt) {
			r.ExpiresAt = cert.NotAfter
		}
		// An agent renews by the time that 40% of the life is left.
		r.Overdue = r.Overdue || cert.NotAfter.Sub(now) < cert.NotAfter.Sub(cert.IssuedAt)/5*2
	}
	return r
}

// inUse returns the newest certificate of each profile, unless the member is shut out.
func inUse(m *api.Member) (latest []api.Certificate) {
	if m.State == api.StateRevoked {
		return nil
	}
	for _, cert := range m.Certificates {
		if cert.Profile != api.ProfileAdopted && !slices.ContainsFunc(latest, func(newer api.Certificate) bool { return newer.Profile == cert.Profile }) {
			latest = append(latest, cert)
		}
	}
	return latest
}

// groups returns the names under which the row is counted, and can be selected.
func (r row) groups() []string {
	groups := []string{"all", string(r.State)}
	if r.State == api.StateActive && r.Link == "" {
		groups = append(groups, "unlinked")
	}
	if r.Overdue {
		groups = append(groups, "overdue")
	}
	return groups
}

// orders are the columns to sort by. The server lists by name, which so breaks ties.
var orders = map[string]func(a, b row) int{
	"name":    func(a, b row) int { return cmp.Compare(a.Name, b.Name) },
	"state":   func(a, b row) int { return cmp.Compare(a.State, b.State) },
	"grant":   func(a, b row) int { return cmp.Compare(a.Grant, b.Grant) },
	"link":    func(a, b row) int { return cmp.Compare(a.Link, b.Link) },
	"version": func(a, b row) int { return cmp.Compare(a.Version, b.Version) },
	"synced":  func(a, b row) int { return compareTimes(a.SyncedAt, b.SyncedAt) },
	"expires": func(a, b row) int { return compareTimes(a.ExpiresAt, b.ExpiresAt) },
}

// compareTimes puts "never" last.
func compareTimes(a, b time.Time) int {
	if a.IsZero() || b.IsZero() {
		return b.Compare(a)
	}
	return a.Compare(b)
}

type summary struct {
	Groups  map[string]int `json:"groups"`
	Waiting int            `json:"waiting"`
}

// summary is what the page polls, and so what keeps the listing fresh.
func (c *Console) summary(ctx context.Context, _ url.Values) (summary, error) {
	members, err := c.fleet.refresh(ctx)
	s, now := summary{Groups: map[string]int{}}, time.Now()
	for i := range members {
		s.Waiting += len(waiting(&members[i]))
		for _, group := range rowOf(&members[i], now).groups() {
			s.Groups[group]++
		}
	}
	return s, err
}

func (c *Console) members(ctx context.Context, query url.Values) (part[row], error) {
	members, err := c.fleet.members(ctx)
	var rows []row
	words, group, now := searchOf(query), cmp.Or(query.Get("group"), "all"), time.Now()
	for i := range members {
		m := &members[i]
		r := rowOf(m, now)
		if slices.Contains(r.groups(), group) && words.finds(m.Name, string(m.State), m.Grant, r.Link, m.Version, m.Subject, m.Fingerprint, m.ID) {
			rows = append(rows, r)
		}
	}
	if order := orders[query.Get("sort")]; order != nil {
		slices.SortStableFunc(rows, order)
	}
	if query.Get("reverse") == "true" {
		slices.Reverse(rows)
	}
	return cut(rows, query, rowsPerPage), err
}
