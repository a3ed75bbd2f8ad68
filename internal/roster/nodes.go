package roster

import (
	"context"
	"errors"
	"reflect"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/audit"
	"github.com/muster-k8s/muster/internal/ledger"
)

// nodeRecord is what the roster knows of a member's Node.
type nodeRecord struct {
	// Stale is set while a Node of this name is a dead machine's.
	Stale bool `json:"stale,omitempty"`
	// UID is that of the Node which was last given the settings in Applied.
	UID     string           `json:"uid,omitempty"`
	Applied api.NodeSettings `json:"applied,omitzero"`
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
	uid := r.Cluster.NodeUID(m.Name)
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
			if m.Node.UID != "" && m.counts() && r.Cluster.NodeUID(name) == "" {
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
		if exists, err := r.Cluster.HasNode(ctx, name); exists || err != nil {
			return err
		}
		return r.change(tx, m.vacatedForInvitee(tx.Now()), audit.ActorServer, audit.Forget, "id "+m.ID+": its Node was deleted")
	})
}
