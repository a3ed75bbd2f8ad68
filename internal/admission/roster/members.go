package roster

import (
	"context"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Members returns a page of the members.
func (r *Roster) Members(ctx context.Context, page Page) (api.List[api.Member], error) {
	return list(ctx, r.Ledger, members, page, func(tx *ledger.Tx, m *member) *api.Member {
		if only := page.Members; only.Grant != "" && only.Grant != m.Grant || only.State != "" && only.State != m.State {
			return nil
		}
		m.Claims = nil
		for i := range m.Candidates {
			m.Candidates[i].Claims = nil
		}
		return r.showMember(tx, m)
	})
}

// Member returns one member.
func (r *Roster) Member(ctx context.Context, name string) (*api.Member, error) {
	return get(ctx, r.Ledger, members, "member", name, r.showMember)
}

func (r *Roster) showMember(tx *ledger.Tx, m *member) *api.Member {
	if !m.exists() {
		return nil
	}
	m.dropExpired(tx.Now())
	m.Connected = m.counts() && r.presenceOf(m, tx.Now()) == Present
	return &m.Member
}

// HasMembers reports whether any machine may hold a certificate that is of use.
func HasMembers(tx *ledger.Tx) bool {
	for _, m := range members.Scan(tx, "") {
		if m.Admitted && m.counts() {
			return true
		}
	}
	return false
}

// recordOf returns the record of a name, which is a blank one if there is none.
func recordOf(tx *ledger.Tx, name string) *member {
	if m := members.Get(tx, name); m != nil {
		return m
	}
	return &member{Member: api.Member{Name: name, State: stateForgotten}}
}

// membersByGrant names the members of each grant that match. It reads every
// member, so it is not for the usual path of a join or a sync.
func membersByGrant(tx *ledger.Tx, match func(*member) bool) map[string][]string {
	byGrant := map[string][]string{}
	for name, m := range members.Scan(tx, "") {
		if match(m) {
			byGrant[m.Grant] = append(byGrant[m.Grant], name)
		}
	}
	return byGrant
}

func (m *member) exists() bool { return m.State != stateForgotten }

func (m *member) hasKey() bool { return m.Key != "" }

// counts reports whether the member takes one of its grant's places.
func (m *member) counts() bool { return m.hasKey() && m.State != api.StateRevoked }

func (m *member) needsGrant() bool { return m.counts() || m.State == api.StateInvited }

// neededGrants returns its own, and those under which another key may take its place.
func (m *member) neededGrants() (needed []string) {
	if m.needsGrant() {
		needed = append(needed, m.Grant)
	}
	if m.Invitation != nil {
		needed = append(needed, m.Invitation.Grant)
	}
	for _, c := range m.Candidates {
		needed = append(needed, c.Grant)
	}
	return needed
}

func (m *member) subjectKey() string {
	if !m.hasKey() {
		return ""
	}
	return subjectKey(m.Evidence, m.Issuer, m.Subject)
}

func (m *member) identity() api.Identity {
	return api.Identity{Name: m.Name, ID: m.ID, Grant: m.Grant, State: m.State}
}

func (m *member) object() string { return "member/" + m.Name }

// lastSeen allows for the syncs that a restore has lost, and for those that a lock refuses.
func (m *member) lastSeen() time.Time {
	synced := m.SyncedAt
	if synced.IsZero() {
		synced = m.JoinedAt
	}
	return later(synced, later(m.Amnesty.From, m.ContactAt))
}

// latest returns the newest certificate of each profile: the ones in use.
func (m *member) latest() (latest []api.Certificate) {
	for _, cert := range m.Certificates {
		if cert.Profile != api.ProfileAdopted && !slices.ContainsFunc(latest, func(newer api.Certificate) bool { return newer.Profile == cert.Profile }) {
			latest = append(latest, cert)
		}
	}
	return latest
}

// dropExpired forgets each certificate that has expired and has a successor.
func (m *member) dropExpired(now time.Time) {
	latest := m.latest()
	m.Certificates = slices.DeleteFunc(append([]api.Certificate{}, m.Certificates...), func(cert api.Certificate) bool {
		return now.After(cert.NotAfter) && !slices.Contains(latest, cert)
	})
}

func fingerprints(certs []api.Certificate) []string {
	all := make([]string, len(certs))
	for i, cert := range certs {
		all[i] = cert.Fingerprint
	}
	return all
}
