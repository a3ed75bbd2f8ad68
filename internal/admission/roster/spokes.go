package roster

import (
	"context"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// spokes lists the members of role cluster, so that nobody need read all members to find them.
const spokes ledger.Table[holder] = "spokes/" // by name

// Hub is the cluster's part for members of role cluster.
type Hub interface {
	// Namespace returns the zero value if there is none of that name.
	Namespace(ctx context.Context, name string) (Namespace, error)
	// CheckRole returns why a ClusterRole cannot be bound, if that is known.
	CheckRole(ctx context.Context, name string) error
	// Bind gives a spoke its namespace and its rights there.
	Bind(context.Context, Spoke) error
}

// Namespace is one on the hub.
type Namespace struct {
	UID string
	// Owner is that of the [Claim] that it was made for, if any.
	Owner string
}

// Claim says which namespace of its name a member may have.
type Claim struct {
	// Owner marks one that is made for it. It is the start of the first key's
	// ID, and passes to whoever takes that member's place.
	Owner string `json:"owner"`
	// Given is the UID of one that an invitation gave it.
	Given string `json:"given,omitempty"`
}

// Covers reports whether the namespace is free or the member's.
func (c Claim) Covers(n Namespace) bool { return n.UID == "" || n.Owner == c.Owner || n.UID == c.Given }

// Binding is a spoke's user on the hub, and its ClusterRole. It is to the user
// and not the group, so that an agent whose place is taken loses its rights.
type Binding struct {
	User string `json:"user"`
	Role string `json:"role"`
}

// Spoke is what the hub needs of a member of role cluster.
type Spoke struct {
	Name, ID, Grant, KubernetesVersion string

	State api.State
	Claim Claim
	// Binding is zero unless the member is to have one.
	Binding Binding
}

func (m *member) spokeKey() string {
	if m.Role != api.RoleCluster {
		return ""
	}
	return m.Name
}

// spoke takes a nil grant for a member that needs none.
func (m *member) spoke(g *liveGrant) Spoke {
	s := Spoke{Name: m.Name, ID: m.ID, Grant: m.Grant, KubernetesVersion: m.KubernetesVersion, State: m.State, Claim: m.Claim}
	if m.Admitted && m.counts() {
		s.Binding = Binding{User: g.Profiles(m.Name, m.Agent)[0].CommonName, Role: g.Spec.Cluster.ClusterRole}
	}
	return s
}

// Spokes returns every member of role cluster.
func (r *Roster) Spokes(ctx context.Context) (all []Spoke, err error) {
	err = r.Ledger.View(ctx, func(tx *ledger.Tx) (err error) {
		for name := range spokes.Scan(tx, "") {
			m, g := recordOf(tx, name), (*liveGrant)(nil)
			if m.counts() {
				if g, err = r.grant(tx, m.Grant); err != nil {
					return err
				}
			}
			if m.spokeKey() != "" {
				all = append(all, m.spoke(g))
			}
		}
		return nil
	})
	return all, err
}

// ExpectsSpokes reports whether there is a member or a grant of role cluster.
func (r *Roster) ExpectsSpokes(ctx context.Context) (expected bool, err error) {
	err = r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		for _, g := range grants.Scan(tx, "") {
			expected = expected || g.Grant.Spec.Role == api.RoleCluster
		}
		for range spokes.Scan(tx, "") {
			expected = true
			break
		}
		return nil
	})
	return expected, err
}

// claimOf returns what a candidate gets with the name of this record. A leftover
// namespace goes only to the cluster that had it.
func (m *member) claimOf(c api.Candidate) Claim {
	claim := Claim{Owner: string(c.Key[:32])}
	switch {
	case m.Admitted && m.Role == api.RoleCluster:
		claim = m.Claim
	case m.Past.isMachine(c) && m.Past.Claim != Claim{}:
		claim = m.Past.Claim
	}
	return claim
}

// lookUpNamespace is part of judging the name of a newcomer of role cluster.
func (r *Roster) lookUpNamespace(ctx context.Context, name string) (Namespace, error) {
	if err := checkClusterName(name); err != nil || r.Hub == nil {
		return Namespace{}, err
	}
	return r.Hub.Namespace(ctx, name)
}

func checkClusterName(name string) error {
	if err := names.CheckLabel(name); err != nil {
		return api.Errorf(api.CodeNameInvalid, "a cluster's name is also its namespace's, and %v", err)
	} else if name == "default" || strings.HasPrefix(name, "kube-") {
		return api.Errorf(api.CodeNameReserved, "the name %s is reserved: it is for a namespace of Kubernetes' own", name).WithHint("give the cluster another")
	}
	return nil
}

func namespaceTaken(c api.Candidate) error {
	invite := "muster invite " + c.Name + " --grant " + c.Grant
	if c.Evidence != api.EvidenceToken {
		invite += " --subject=" + display.ShellQuote(c.Subject)
	}
	return api.Errorf(api.CodeNameTaken, "the name %s is taken by a namespace on the hub that was not made for this cluster", c.Name).
		WithHint("give the cluster another name; or, to give it that namespace and all in it, join with the ticket from `%s`", invite)
}

// hubWork returns the spoke that must be bound before its sync is answered, or nil.
func (r *Roster) hubWork(m *member, p *plan) *Spoke {
	if r.Hub == nil || m.Role != api.RoleCluster {
		return nil
	}
	if spoke := m.spoke(p.grant); spoke.Binding != m.Bound {
		return &spoke
	}
	return nil
}
