package console

import (
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/describe"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/audit"
)

// historyWait is short, so that a long search of the audit log does not delay the rest of the panel.
const historyWait = 300 * time.Millisecond

// memberPanel is the content of the panel that shows one name.
type memberPanel struct {
	// Member is nil if no member has the name. The name may still have a history.
	Member *shownMember `json:"member,omitempty"`
	// Sections are what `muster describe member` prints.
	Sections []describe.Section `json:"sections"`
	Waiting  []applicant        `json:"waiting"`

	// Either History or HistoryError is set.
	History      *history   `json:"history,omitempty"`
	HistoryError *api.Error `json:"historyError,omitempty"`
}

// shownMember has what the panel's actions need.
type shownMember struct {
	Name        string    `json:"name"`
	ID          string    `json:"id"`
	Fingerprint string    `json:"fingerprint"`
	Grant       string    `json:"grant"`
	State       api.State `json:"state"`
	Role        api.Role  `json:"role,omitempty"`
	// Invitee is set if the name has an open invitation, and InviteeText describes it.
	Invitee     api.Invitee `json:"invitee,omitzero"`
	InviteeText string      `json:"inviteeText,omitempty"`
}

// history has the audit entries about a name, newest first.
type history struct {
	// Own has the entries about the present member. Other has those about earlier members, and about the other keys
	// that asked for the name.
	Own   listPage[auditRow] `json:"own"`
	Other listPage[auditRow] `json:"other"`
	// Omitted is as in [auditView].
	Omitted int `json:"omitted"`
}

func (c *Console) member(q *query) (*memberPanel, error) {
	name := names.Normalize(q.Get("name"))
	if name == "" {
		return nil, api.Errorf(api.CodeInvalid, "the member's name is missing")
	}

	// The log is read before the member. Otherwise, the entries of a machine that has just replaced the member could be
	// shown as the member's own.
	found, historyErr := c.readHistory(q, name)
	m, err := c.server.Member(q.ctx, name)
	if err != nil && api.CodeOf(err) != api.CodeNotFound {
		return nil, err
	}

	panel := new(memberPanel)
	if m != nil {
		panel.Member = showMember(m)
		panel.Sections = describe.Member(*m)
		panel.Waiting = applicantsWithClaims(m)
	}
	if historyErr != nil {
		panel.HistoryError = publicError(historyErr)
		return panel, nil
	}

	if refused := describe.LatestRefusedJoins(name, found.entries); len(refused) > 0 {
		panel.Sections = append(panel.Sections, describe.RefusedJoins(refused))
	}
	panel.History = splitHistory(q, found, m)
	return panel, nil
}

func (c *Console) readHistory(q *query, name string) (auditResult, error) {
	results, err := c.auditSearches.get(auditCriteria{member: name})
	if err != nil {
		return auditResult{}, err
	}
	return readWithin(q, results, historyWait)
}

func showMember(m *api.Member) *shownMember {
	shown := &shownMember{
		Name: m.Name, ID: m.ID, Fingerprint: m.Fingerprint, Grant: m.Grant, State: m.State, Role: m.Role,
	}
	if m.Invitation != nil {
		shown.Invitee = m.Invitation.Invitee()
		shown.InviteeText = describe.Invitee(*m)
	}
	return shown
}

// splitHistory separates the entries about a member, which may be nil, from the other entries about its name.
func splitHistory(q *query, found auditResult, m *api.Member) *history {
	var own, other []auditRow
	for _, entry := range slices.Backward(found.entries) {
		if m != nil && isAbout(entry, m) {
			own = append(own, newAuditRow(entry))
		} else {
			other = append(other, newAuditRow(entry))
		}
	}

	return &history{
		Own:     paginate(own, q.Get("historyPage"), entriesPerPage),
		Other:   paginate(other, q.Get("otherPage"), entriesPerPage),
		Omitted: found.omitted,
	}
}

// isAbout reports whether an entry about a member's name is about that member, and not about another machine.
func isAbout(entry api.AuditEntry, m *api.Member) bool {
	if entry.Object != "member/"+m.Name {
		return false // This is a refused join, and any machine can ask for any name.
	}

	switch audit.Action(entry.Action) {
	case audit.Wait, audit.Deny, audit.Expire:
		// An entry about a key that waits on the name starts with that key.
		if rest, isAboutKey := strings.CutPrefix(entry.Detail, "key "); isAboutKey {
			return strings.HasPrefix(rest, string(m.Key)+",")
		}
	case audit.Refuse:
		if key, isByKey := strings.CutPrefix(entry.Actor, "key/"); isByKey {
			return api.KeyID(key) == m.Key
		}
	}
	// The transaction that creates a member gives the same time to the member and to the first entry about it.
	return !entry.Time.Before(m.JoinedAt)
}
