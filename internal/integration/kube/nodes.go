package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/kubeclient"
)

// memberAnnotation holds the ID of the member for which muster created or configured an object.
const memberAnnotation = "muster/member-id"

// Nodes reads and changes Node objects. Unlike the [View], it always calls the API server.
type Nodes struct {
	client *kubeclient.Client
}

func (n *Nodes) get(ctx context.Context, name string) (*core.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return n.client.Nodes().Get(ctx, name, meta.GetOptions{})
}

// LookUpNode returns the UID of a Node, or "" if there is no such Node.
func (n *Nodes) LookUpNode(ctx context.Context, name string) (uid string, err error) {
	node, err := n.get(ctx, name)
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	if err != nil {
		return "", unavailable("check that the name is free", err)
	}
	return string(node.UID), nil
}

// CheckReady returns the reason why a Node is not Ready, or nil if it is.
func (n *Nodes) CheckReady(ctx context.Context, name string) error {
	node, err := n.get(ctx, name)
	if err != nil {
		return err
	}

	for _, condition := range node.Status.Conditions {
		if condition.Type != core.NodeReady {
			continue
		}
		if condition.Status != core.ConditionTrue {
			return fmt.Errorf("the Node's status says: %s", condition.Message)
		}
		return nil
	}
	return errors.New("the kubelet has not reported yet")
}

// Heartbeat returns when a Node's kubelet last renewed its Lease, by the kubelet's clock. It returns the zero time if
// the Lease cannot be read.
func (n *Nodes) Heartbeat(ctx context.Context, name string) time.Time {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	lease, err := n.client.Leases(core.NamespaceNodeLease).Get(ctx, name, meta.GetOptions{})
	if err != nil || lease.Spec.RenewTime == nil {
		return time.Time{}
	}
	return lease.Spec.RenewTime.Time
}

// Registered reports whether a kubelet has created the Node, or has reported the Node's status, since the given time.
func (n *Nodes) Registered(ctx context.Context, name string, since time.Time) (bool, error) {
	node, err := n.get(ctx, name)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, unavailable("read Node "+name, err)
	}
	return registeredSince(node, since), nil
}

func registeredSince(node *core.Node, since time.Time) bool {
	since = since.Truncate(time.Second) // The cluster's timestamps have whole seconds.

	// A Node that has muster's annotation may have been created by muster, so its creation proves nothing.
	if node.Annotations[memberAnnotation] == "" && !node.CreationTimestamp.Time.Before(since) {
		return true
	}

	// The node controller also writes conditions, for a Node that has no kubelet. Only a kubelet sets the version.
	hasKubelet := node.Status.NodeInfo.KubeletVersion != ""
	isRecent := func(c core.NodeCondition) bool { return !c.LastHeartbeatTime.Time.Before(since) }
	return hasKubelet && slices.ContainsFunc(node.Status.Conditions, isRecent)
}

// DeleteNode deletes a Node, and reports whether the Node existed.
func (n *Nodes) DeleteNode(ctx context.Context, name string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	err := n.client.Nodes().Delete(ctx, name, meta.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// DeleteStaleNode deletes a Node, unless the Node belongs to the member with the given ID. It fails with [api.CodeBusy]
// while the deleted Node still exists.
func (n *Nodes) DeleteStaleNode(ctx context.Context, name, memberID string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	failure := func(err error) error {
		if apierrors.IsNotFound(err) {
			return nil
		}
		return unavailable("delete the stale Node "+name, err)
	}

	node, err := n.get(ctx, name)
	if err != nil {
		return failure(err)
	}
	if node.Annotations[memberAnnotation] == memberID {
		return nil
	}

	onlyThisNode := meta.DeleteOptions{Preconditions: &meta.Preconditions{UID: &node.UID}}
	if err := n.client.Nodes().Delete(ctx, name, onlyThisNode); err != nil {
		return failure(err)
	}

	// A finalizer may delay the deletion. The caller must not mistake the old Node for the new member's Node.
	if remaining, err := n.get(ctx, name); err == nil && remaining.UID == node.UID {
		return api.Errorf(api.CodeBusy, "the stale Node %s is still being deleted", name)
	}
	return nil
}
