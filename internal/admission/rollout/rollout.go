// Package rollout decides when each node gets a change to the kubelet's settings, so that a bad change breaks at most
// one node, and only briefly.
//
// The settings have two parts: the cluster's KubeletConfiguration, and the patch in a node's grant. Each part has a
// current value, which the administrator has written, and a released value, which the store keeps. A plan always holds
// the released values. It offers current values that differ as [api.Node.NextKubelet] (settings.go).
//
// An agent that restarts its kubelet asks for a turn before it writes a new configuration (turns.go). The first member
// to get a turn for an unreleased value is the canary, and no other member gets one meanwhile. If the canary's kubelet
// stays healthy, the value is released, and the other members follow, a few at a time. If any member has to roll the
// change back, or the canary never reports, the rollout stops. It continues when the settings change again, or when an
// administrator resumes it (status.go).
//
// Older agents, agents that do not restart the kubelet, and new members only ever use released values. If no member
// could test a value, the value is released without a test, because those agents would otherwise never get it.
package rollout

import (
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// canaryDeadline is how long a canary may take to report. A canary that stays silent stops the rollout, because the
// change may have cut the machine off from the network.
const canaryDeadline = 5 * time.Minute

// Config has what a [Coordinator] works with.
type Config struct {
	Ledger *ledger.Ledger
	// ClusterConfig returns the cluster's current KubeletConfiguration. known is false until the cluster has been read.
	// ClusterConfig must not block, and is nil for a server that has no kubeconfig.
	ClusterConfig func() (config string, known bool)
	// VisitNodes calls visit for each node, from memory, until visit returns false. It reports whether all members
	// have been loaded.
	VisitNodes func(visit func(Node) bool) (complete bool)
	// MaxRestarts is how many kubelets may restart at the same time.
	MaxRestarts int
}

// Node describes an active member that runs a kubelet.
type Node struct {
	Grant string
	// Health is the last report of the member's agent.
	Health records.Health
	// Online is set if the member's agent keeps running, and has not missed a sync.
	Online bool
}

// Coordinator decides on turns and releases. It is safe for concurrent use, and keeps all its state in the store.
type Coordinator struct {
	config Config
}

// New returns the coordinator for the ledger's store.
func New(config Config) *Coordinator { return &Coordinator{config: config} }

func loadState(tx *ledger.Tx) *records.Rollout {
	if state := records.Rollouts.Get(tx, records.Only); state != nil {
		return state
	}
	return new(records.Rollout)
}

func (c *Coordinator) clusterConfig() (config string, known bool) {
	if c.config.ClusterConfig == nil {
		return "", true
	}
	return c.config.ClusterConfig()
}

// isCurrent reports whether a test, which may be nil, is about the settings that its member should have now.
func (c *Coordinator) isCurrent(tx *ledger.Tx, test *records.KubeletTest) bool {
	if test == nil {
		return false
	}
	g := records.Grants.Get(tx, test.Grant)
	if g == nil {
		return false
	}

	config, known := c.clusterConfig()
	current := revisionLike(api.KubeletRevision(test.Revision), config, g.Document.Spec.Kubelet)
	return current.Patch == test.Revision.Patch && (current.Config == test.Revision.Config || !known)
}

// revisionLike returns the revision that the settings have on a node which has reported the other revision.
func revisionLike(other api.KubeletRevision, config string, patch []byte) api.KubeletRevision {
	ownConfig := other.Config == ""
	return api.KubeletSettings{Config: config, Patch: patch}.Revision(ownConfig)
}

// stoppedBy returns the failed test that stops the rollout, or nil.
func (c *Coordinator) stoppedBy(tx *ledger.Tx, state *records.Rollout) *records.KubeletTest {
	if c.isCurrent(tx, state.Failure) {
		return state.Failure
	}
	if !c.isCurrent(tx, state.Canary) || tx.Now().Sub(state.Canary.Time) < canaryDeadline {
		return nil
	}

	silent := *state.Canary
	silent.Time = silent.Time.Add(canaryDeadline)
	silent.Reason = "it was the first to try the new configuration, and has not reported the result"
	return &silent
}

// canTest reports whether the node is online, and could tell whether new settings break its kubelet.
func (n Node) canTest() bool { return n.Online && n.Health.Kubelet != nil && n.Health.Kubelet.CanTest }

// lacksConfig reports whether a node that can test builds on the cluster's configuration, and has another revision.
func (n Node) lacksConfig(revision api.KubeletRevision) bool {
	return !n.Health.Kubelet.OwnConfig && n.Health.Kubelet.Revision.Config != revision.Config
}

// lacksPatch reports whether a node that can test is in the grant, and has another revision of the grant's patch.
func (n Node) lacksPatch(grant string, revision api.KubeletRevision) bool {
	return n.Grant == grant && n.Health.Kubelet.Revision.Patch != revision.Patch
}

// anyNode reports whether a node matches. While the members are still being loaded, it assumes that one does.
func (c *Coordinator) anyNode(matches func(Node) bool) bool {
	found := false
	complete := c.config.VisitNodes(func(n Node) bool {
		found = matches(n)
		return !found
	})
	return found || !complete
}
