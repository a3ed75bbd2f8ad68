package roster

import (
	"cmp"
	"context"
	"errors"
	"reflect"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// nodeRecord is what the roster knows of a member's Node.
type nodeRecord struct {
	// Stale is set while a Node of this name is a dead machine's.
	Stale bool `json:"stale,omitempty"`
	// UID is that of the Node which was last given the settings in Applied.
	UID     string           `json:"uid,omitempty"`
	Applied api.NodeSettings `json:"applied,omitzero"`
}

// noNode is the [past.NodeUID] of a member that is known to have had no Node.
const noNode = "none"

// guardsNode reports whether the Node of this name may use only what muster
// allows. A cluster has no Node, so it guards a name only for a node that had it before.
func (m *member) guardsNode() bool {
	wasCluster := m.Past.Claim != Claim{}
	if m.Admitted {
		wasCluster = m.Role == api.RoleCluster
	}
	return m.Past.Guarded && (!wasCluster || m.Past.HadNode)
}

// ownsNode reports whether the Node with this UID belongs to the present member
// of the name, or belonged to the last one. A kubelet registers its Node only after
// it has a certificate, so until muster has seen a Node, it takes any for the member's.
func (m *member) ownsNode(uid string) bool {
	return m.Past.NodeUID == uid || m.Past.NodeUID == "" && m.guardsNode()
}

// cachedNodeUID returns the UID of the Node of a member's name, if the server knows it.
func (r *Roster) cachedNodeUID(m *member) (uid string, known bool) {
	if r.Cluster == nil || m.Role == api.RoleCluster {
		return "", false
	}
	return r.Cluster.NodeUID(m.Name)
}

// settleNode records which Node a member has when it stops being active, is
// released, or gives its place to a cluster. A Node that is registered from then
// on is not known to be its own.
func (r *Roster) settleNode(old, m *member) {
	released := old.Past.Guarded && !m.Past.Guarded
	staysNode := m.State == api.StateActive && m.Role != api.RoleCluster && !released
	if old.State != api.StateActive || staysNode {
		return
	}
	if uid, known := r.cachedNodeUID(old); known && m.Past.NodeUID == "" {
		m.Past.NodeUID = cmp.Or(old.Node.UID, uid, noNode)
	}
}

// nodeChange is the work that a member's Node needs.
type nodeChange struct {
	name, member string
	was          nodeRecord
	settings     api.NodeSettings
	// create is set until the member has had a Node. One that was deleted
	// after that is not the roster's to bring back.
	create bool
}

// nodeWork returns what must be done to the member's Node, or nil.
func (r *Roster) nodeWork(m *member, p *plan) *nodeChange {
	if r.Cluster == nil || m.Role == api.RoleCluster || p.Node.Empty() && m.Node.Applied.Empty() && !p.grant.Spec.ForgetWithNode && !m.Node.Stale {
		return nil
	}
	change := &nodeChange{name: m.Name, member: m.ID, was: m.Node, settings: p.Node.NodeSettings, create: m.Node.UID == ""}
	uid, _ := r.Cluster.NodeUID(m.Name) // the plan has waited for the cache
	if change.create || uid != "" && (uid != m.Node.UID || !reflect.DeepEqual(m.Node.Applied, change.settings)) {
		return change
	}
	return nil
}

// prepareNode does that work, and returns the record that stands then.
func (r *Roster) prepareNode(ctx context.Context, c *nodeChange) (nodeRecord, error) {
	if c.was.Stale {
		if err := r.Cluster.DeleteStaleNode(ctx, c.name, c.member); err != nil {
			return c.was, err
		}
	}
	uid, err := r.Cluster.SetNode(ctx, c.name, c.member, c.was.Applied, c.settings, c.create)
	if err != nil || uid == "" {
		return c.was, err
	}
	return nodeRecord{UID: uid, Applied: c.settings}, nil
}

// ForgetWithNodes forgets each member whose grant has forgetWithNode and whose
// Node is gone. It is the backstop for deletions that [Roster.NodeDeleted] missed.
func (r *Roster) ForgetWithNodes(ctx context.Context) error {
	if _, err := r.Cluster.Reserved(ctx); err != nil {
		return err // without a whole view of the cluster, every Node looks absent
	}
	var absent []string
	err := r.Ledger.View(ctx, func(tx *ledger.Tx) error {
		tied := false
		for _, g := range grants.Scan(tx, "") {
			tied = tied || g.Grant.Spec.ForgetWithNode
		}
		if !tied {
			return nil
		}
		for name, m := range members.Scan(tx, "") {
			if uid, _ := r.Cluster.NodeUID(name); m.Node.UID != "" && m.counts() && uid == "" {
				absent = append(absent, name)
			}
		}
		return nil
	})
	for _, name := range absent {
		err = errors.Join(err, r.NodeDeleted(ctx, name))
	}
	return err
}

// NodeRegistered records the first Node of an active member, which may not sync again for a long time.
func (r *Roster) NodeRegistered(ctx context.Context, name string) error {
	return r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		m := recordOf(tx, name)
		uid, _ := r.cachedNodeUID(m)
		if m.State != api.StateActive || m.Past.NodeUID != "" || m.Node.Stale || uid == "" {
			return nil
		}
		g, err := r.grant(tx, m.Grant)
		if err != nil {
			return err
		}
		m.Past.NodeUID = uid
		if r.termsAt(tx, g).tooLongOffline(m.absence()) {
			m.Past.NodeUID = noNode
		}
		members.Put(tx, name, m)
		return nil
	})
}

// NodeDeleted forgets the Node's member, if its grant has forgetWithNode. It
// goes by the API server's own word that the Node is gone.
func (r *Roster) NodeDeleted(ctx context.Context, name string) error {
	return r.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		m := recordOf(tx, name)
		// A member that has yet to get its Node may have had a stale one deleted.
		if !m.counts() || m.State == api.StateLocked || m.Node.Stale || m.Node.UID == "" && len(m.Certificates) == 0 {
			return nil
		}
		g, err := r.grant(tx, m.Grant)
		if err != nil || !g.Spec.ForgetWithNode {
			return err
		}
		if uid, err := r.Cluster.LookUpNode(ctx, name); uid != "" || err != nil {
			return err
		}
		return r.change(tx, m.vacatedForInvitee(tx.Now()), audit.ActorServer, audit.Forget, "id "+m.ID+": its Node was deleted")
	})
}
