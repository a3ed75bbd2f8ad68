package roster

import (
	"context"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/catalog"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Namespace is a namespace on the hub. The zero value means that there is none.
type Namespace struct {
	UID string
	// Owner is the [records.Claim.Owner] for which the namespace was made, if muster made it.
	Owner string
}

// IsAvailableTo reports whether the namespace does not exist, or belongs to the member that has the claim.
func (n Namespace) IsAvailableTo(claim records.Claim) bool {
	return n.UID == "" || n.Owner == claim.Owner || n.UID == claim.Given
}

// Spoke is what the hub needs to know about a member of role cluster.
type Spoke struct {
	Name, ID, Grant, KubernetesVersion string

	State api.State
	Claim records.Claim
	// Binding is zero if the member is to have no rights.
	Binding records.Binding
}

// spokeOf describes a member of role cluster. The grant may be nil if the member has no valid key.
func spokeOf(m *records.Member, g *catalog.Grant) Spoke {
	spoke := Spoke{
		Name:              m.Name,
		ID:                m.ID,
		Grant:             m.Grant,
		KubernetesVersion: m.KubernetesVersion,
		State:             m.State,
		Claim:             m.Claim,
	}
	if m.IsInService() {
		user := g.Profiles(m.Name, m.Agent)[0].CommonName
		spoke.Binding = records.Binding{User: user, Role: g.Spec.Cluster.ClusterRole}
	}
	return spoke
}

// Spokes returns every member of role cluster.
func (r *Roster) Spokes(ctx context.Context) ([]Spoke, error) {
	var spokes []Spoke
	err := r.config.Ledger.View(ctx, func(tx *ledger.Tx) (err error) {
		for name := range records.Spokes.Scan(tx, "") {
			m := records.MemberNamed(tx, name)

			var g *catalog.Grant
			if m.HasValidKey() {
				g, err = r.config.Grants.Load(tx, m.Grant)
				if err != nil {
					return err
				}
			}
			if m.Role == api.RoleCluster { // The name may have changed hands since the scan.
				spokes = append(spokes, spokeOf(m, g))
			}
		}
		return nil
	})
	return spokes, err
}

// ExpectsSpokes reports whether there is a member or a grant of role cluster.
func (r *Roster) ExpectsSpokes(ctx context.Context) (bool, error) {
	var expected bool
	err := r.config.Ledger.View(ctx, func(tx *ledger.Tx) error {
		expected = anyGrant(tx, func(spec api.GrantSpec) bool { return spec.Role == api.RoleCluster })
		for range records.Spokes.Scan(tx, "") {
			expected = true
			break
		}
		return nil
	})
	return expected, err
}

func checkClusterName(name string) error {
	if err := names.CheckLabel(name); err != nil {
		return api.Errorf(api.CodeNameInvalid, "a cluster's name is also the name of its namespace, and %v", err)
	}
	if name == "default" || strings.HasPrefix(name, "kube-") {
		return api.Errorf(api.CodeNameReserved,
			"the name %s is reserved: it is for one of Kubernetes' own namespaces", name).
			WithHint("give the cluster another name")
	}
	return nil
}
