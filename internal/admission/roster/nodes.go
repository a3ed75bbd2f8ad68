package roster

import (
	"context"
	"errors"
	"reflect"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/grant"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/ledger"
	"github.com/muster-k8s/muster/internal/storage/store"
)

// nodeChange is the work that a member's Node needs.
type nodeChange struct {
	name, memberID string
	current        records.Node
	planned        api.Node
	// create is set until the member has had a Node. The roster does not bring back a Node that was deleted after that.
	create bool
}

// nodeChangeFor returns what must be done to the member's Node, or nil. The plan has waited for the cache of Nodes.
func nodeChangeFor(cluster *clusterFacts, m *records.Member, p *plan) *nodeChange {
	if cluster.cache == nil || m.Role == api.RoleCluster {
		return nil
	}
	hasSettings := !p.Node.Empty() || !m.Node.Applied.Public().Empty()
	if !hasSettings && !p.grant.Spec.ForgetWithNode && !m.Node.Stale {
		return nil
	}

	create := m.Node.UID == ""
	uid, _ := cluster.cachedNodeUID(m)
	upToDate := uid == m.Node.UID && reflect.DeepEqual(m.Node.Applied, records.NodeSettingsOf(p.Node.NodeSettings))
	if !create && (uid == "" || upToDate) {
		return nil
	}
	return &nodeChange{name: m.Name, memberID: m.ID, current: m.Node, planned: p.Node, create: create}
}

// apply makes the change in the cluster. It returns the Node's new record, or the old record if nothing was changed.
// A Node that apply creates also gets what the machine's kubelet would have registered.
func (c *nodeChange) apply(ctx context.Context, cluster ClusterAPI, own api.Registration) (records.Node, error) {
	if c.current.Stale {
		if err := cluster.DeleteStaleNode(ctx, c.name, c.memberID); err != nil {
			return c.current, err
		}
	}

	var initial *api.NodeSettings
	if c.create {
		initial = new(grant.RegisteredSettings(c.planned, own))
	}
	settings := c.planned.NodeSettings
	uid, err := cluster.SetNode(ctx, c.name, c.memberID, c.current.Applied.Public(), settings, initial)
	if err != nil || uid == "" {
		return c.current, err
	}
	return records.Node{UID: uid, Applied: records.NodeSettingsOf(settings)}, nil
}

// NodeRegistered records the first Node of an active member, which may not sync again for a long time.
func (r *Roster) NodeRegistered(ctx context.Context, name string) error {
	return r.config.Ledger.Update(ctx, func(tx *ledger.Tx) error {
		m := records.MemberNamed(tx, name)
		uid, _ := r.cluster.cachedNodeUID(m)
		if m.State != api.StateActive || m.Past.NodeUID != "" || m.Node.Stale || uid == "" {
			return nil
		}
		conditions, err := r.authorizer.conditions(tx, m)
		if err != nil {
			return err
		}

		m.Past.NodeUID = uid
		if conditions.TooLongOffline(m.Absence()) {
			m.Past.NodeUID = records.NoNode
		}
		records.Members.Put(tx, name, m)
		return nil
	})
}

// NodeDeleted forgets the Node's member, if its grant has forgetWithNode. It does not trust the cache, but asks the API
// server whether the Node is gone.
func (r *Roster) NodeDeleted(ctx context.Context, name string) error {
	lookUpNode := func(ctx context.Context) (string, error) { return r.config.Cluster.LookUpNode(ctx, name) }

	// The answer that the Node is gone is valid only for the revision of the record that was read before the question
	// was asked. If the record changes, a machine may have registered a Node of this name.
	nodeUID := fact[string]{call: lookUpNode}
	var askedAt store.Revision
	decide := func(tx *ledger.Tx) error {
		m := records.MemberNamed(tx, name)
		if !hasHadNode(m) || m.State == api.StateLocked {
			return nil
		}
		g, err := r.config.Grants.Load(tx, m.Grant)
		if err != nil || !g.Spec.ForgetWithNode {
			return err
		}

		if nodeUID.value != "" || nodeUID.err != nil {
			return nodeUID.err
		}
		if revision := records.Members.Revision(tx, name); revision != askedAt {
			askedAt = revision
			return missingFact{fetch: nodeUID.fetch}
		}

		vacated := m.VacatedForInvitee(tx.Now())
		return r.registry.save(tx, vacated, audit.ActorServer, audit.Forget, "id "+m.ID+": its Node was deleted")
	}
	return withFacts(ctx, func() error { return r.config.Ledger.Update(ctx, decide) })
}

// hasHadNode reports whether a deleted Node of the member's name can have been the member's own. If the member has not
// yet had a Node or a certificate, the deleted Node belonged to the machine that the member replaces.
func hasHadNode(m *records.Member) bool {
	return m.HasValidKey() && !m.Node.Stale && (m.Node.UID != "" || len(m.Certificates) > 0)
}

// ForgetWithNodes forgets each member whose grant has forgetWithNode and whose Node is gone. It catches the deletions
// for which [Roster.NodeDeleted] was not called, for example because no server was running.
func (r *Roster) ForgetWithNodes(ctx context.Context) error {
	if _, err := r.config.Cluster.Reserved(ctx); err != nil {
		return err // Until the cache has been filled, every Node seems to be gone.
	}

	var withoutNode []string
	err := r.config.Ledger.View(ctx, func(tx *ledger.Tx) error {
		if !anyGrant(tx, func(spec api.GrantSpec) bool { return spec.ForgetWithNode }) {
			return nil
		}
		for name, m := range records.Members.Scan(tx, "") {
			if uid, _ := r.config.Cluster.NodeUID(name); uid == "" && m.Node.UID != "" && m.HasValidKey() {
				withoutNode = append(withoutNode, name)
			}
		}
		return nil
	})

	for _, name := range withoutNode {
		err = errors.Join(err, r.NodeDeleted(ctx, name))
	}
	return err
}

func anyGrant(tx *ledger.Tx, matches func(api.GrantSpec) bool) bool {
	for _, g := range records.Grants.Scan(tx, "") {
		if matches(g.Document.Spec) {
			return true
		}
	}
	return false
}
