package roster

import (
	"context"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/ledger"
)

// Members returns a page of the members.
func (r *Roster) Members(ctx context.Context, page Page) (api.List[api.Member], error) {
	return list(ctx, r.Ledger, members, page, showMember)
}

// Member returns one member.
func (r *Roster) Member(ctx context.Context, name string) (*api.Member, error) {
	return get(ctx, r.Ledger, members, "member", name, showMember)
}

func showMember(tx *ledger.Tx, m *member) *api.Member {
	m.dropExpired(tx.Now())
	return &m.Member
}

func memberByKey(tx *ledger.Tx, key api.KeyID) *member {
	if h := keys.Get(tx, string(key)); h != nil {
		return members.Get(tx, h.Member)
	}
	return nil
}

// membersByGrant names the members of each grant. It reads every member, so
// it is not for the path of a join or a sync.
func membersByGrant(tx *ledger.Tx) map[string][]string {
	byGrant := map[string][]string{}
	for name, m := range members.Scan(tx, "") {
		byGrant[m.Grant] = append(byGrant[m.Grant], name)
	}
	return byGrant
}

func (m *member) identity() api.Identity {
	return api.Identity{Name: m.Name, ID: m.ID, Grant: m.Grant, State: m.State}
}

func (m *member) object() string { return "member/" + m.Name }

// dropExpired forgets each certificate that has expired and has a successor.
func (m *member) dropExpired(now time.Time) {
	kept := make([]api.Certificate, 0, len(m.Certificates))
	for _, cert := range m.Certificates {
		latest := !slices.ContainsFunc(kept, func(newer api.Certificate) bool { return newer.Profile == cert.Profile })
		if latest || !now.After(cert.NotAfter) {
			kept = append(kept, cert)
		}
	}
	m.Certificates = kept
}
