package console

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/condition"
	"github.com/muster-k8s/muster/internal/evidence/rule"
)

// fleet is one list of all members, prepared for searching.
type fleet struct {
	// members are sorted by name.
	members []indexed[memberRow]
	// attention has the members that have concerns, with the most urgent first.
	attention []memberRow
	// applicants has the oldest first, so that a new one does not move the button that the user is about to click.
	applicants []indexed[applicant]
	// incomplete says why attention may lack some members, if it may.
	incomplete string

	// claims has the claims of the applicants that have been shown. The list of members leaves them out.
	claims   map[api.KeyID][]rule.Reading
	claimsMu sync.Mutex
}

// memberRow is one row of the table of members.
type memberRow struct {
	Name     string    `json:"name"`
	State    api.State `json:"state"`
	Grant    string    `json:"grant"`
	Version  string    `json:"version"`
	Link     linkPath  `json:"link"`
	SyncedAt time.Time `json:"syncedAt,omitzero"`
	api.Condition
	// MatchedIn names the field that a search has matched, if the table does not show that field.
	MatchedIn string `json:"matchedIn,omitempty"`

	member *api.Member
}

// linkPath says how a member's link reaches the servers.
type linkPath string

const (
	linkDirect  linkPath = "direct"
	linkPunched linkPath = "punched"
	linkRelayed linkPath = "relayed"
	// linkElsewhere means that only another server has a link, whose path the server that answered does not know.
	linkElsewhere linkPath = "other server"
	linkNone      linkPath = "none"
)

func linkPathOf(m *api.Member) linkPath {
	switch {
	case m.Link == nil && m.Connected:
		return linkElsewhere
	case m.Link == nil:
		return linkNone
	case m.Link.Relayed:
		return linkRelayed
	case m.Link.Punched:
		return linkPunched
	default:
		return linkDirect
	}
}

func (c *Console) fetchFleet(ctx context.Context) (*fleet, error) {
	members, err := c.server.Members(ctx)
	if err != nil {
		return nil, c.endIfRefused(err)
	}
	return newFleet(members, time.Now()), nil
}

func newFleet(members []api.Member, now time.Time) *fleet {
	f := &fleet{claims: map[api.KeyID][]rule.Reading{}}
	for i := range members {
		m := &members[i]
		row := memberRow{
			Name: m.Name, State: m.State, Grant: m.Grant, Version: m.Version, Link: linkPathOf(m), SyncedAt: m.SyncedAt,
			Condition: condition.Of(*m, now), member: m,
		}

		f.members = append(f.members, indexMember(row))
		if len(row.Concerns) > 0 {
			f.attention = append(f.attention, row)
		}
		for _, a := range applicantsOf(m) {
			f.applicants = append(f.applicants, indexApplicant(a, m))
		}
		f.incomplete = cmp.Or(f.incomplete, row.Incomplete)
	}

	kinds := api.ConcernKinds()
	urgency := func(row memberRow) int { return slices.Index(kinds, row.Concerns[0].Kind) }
	slices.SortStableFunc(f.attention, func(a, b memberRow) int { return cmp.Compare(urgency(a), urgency(b)) })
	slices.SortStableFunc(f.applicants, func(a, b indexed[applicant]) int {
		return a.item.Key.Since.Compare(b.item.Key.Since)
	})
	return f
}

func indexMember(row memberRow) indexed[memberRow] {
	m := row.member
	return indexed[memberRow]{
		item: row,
		traits: slices.Concat(
			traitsOf(facetGroup, groupsOf(row)...),
			traitsOf(facetGrant, m.Grant),
			traitsOf(facetVersion, cmp.Or(m.Version, "unknown")),
			traitsOf(facetLink, string(row.Link)),
			labelTraits(m)),
		text: newSearchable(m.Name, string(m.State), m.Grant, string(row.Link), m.Version).
			with("labels", m.Labels.String()).
			with("subject", m.Subject).
			with("key", string(m.Key)).
			with("ID", m.ID),
	}
}

// groupsOf returns the groups that a member belongs to. The page has a tile for each group.
func groupsOf(row memberRow) []string {
	groups := []string{"all", string(row.State)}
	if row.State == api.StateActive && row.Link == linkNone {
		groups = append(groups, "unlinked")
	}
	if row.Overdue {
		groups = append(groups, "overdue")
	}
	if len(row.Concerns) > 0 {
		groups = append(groups, "attention")
	}
	return groups
}

func labelTraits(m *api.Member) []trait {
	var traits []trait
	for key, value := range m.Labels.Map() {
		traits = append(traits, trait{facet: facetLabel, value: key + "=" + value})
	}
	return traits
}
