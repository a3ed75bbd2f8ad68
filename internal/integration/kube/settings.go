package kube

import (
	"context"
	"maps"
	"slices"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/muster-k8s/muster/api"
)

// memberAnnotation has the ID of the member that a Node was made or set up for.
const memberAnnotation = "muster/member-id"

// DeleteStaleNode deletes the Node, unless it was made for this member.
func (c *Cluster) DeleteStaleNode(ctx context.Context, name, member string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	node, err := c.core.Nodes().Get(ctx, name, meta.GetOptions{})
	if err == nil && node.Annotations[memberAnnotation] != member {
		if err = c.core.Nodes().Delete(ctx, name, meta.DeleteOptions{Preconditions: &meta.Preconditions{UID: &node.UID}}); err == nil {
			// A finalizer may keep it, and it must not be taken for the new one.
			if left, getErr := c.core.Nodes().Get(ctx, name, meta.GetOptions{}); getErr == nil && left.UID == node.UID {
				return api.Errorf(api.CodeBusy, "the stale Node %s is still being deleted", name)
			}
		}
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return unavailable("delete the stale Node "+name, err)
	}
	return nil
}

// SetNode takes the old settings off a Node and puts the new ones on, and
// leaves what others have set. It returns the Node's UID, or "" if there is
// none and create is false.
func (c *Cluster) SetNode(ctx context.Context, name, member string, old, next api.NodeSettings, create bool) (uid string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(retry.DefaultRetry, raced, func() error {
		node, err := c.core.Nodes().Get(ctx, name, meta.GetOptions{})
		switch {
		case err == nil:
			node, err = c.core.Nodes().Update(ctx, withSettings(node, member, old, next), meta.UpdateOptions{})
		case apierrors.IsNotFound(err) && create:
			node, err = c.core.Nodes().Create(ctx, withSettings(&core.Node{ObjectMeta: meta.ObjectMeta{Name: name}}, member, old, next), meta.CreateOptions{})
		case apierrors.IsNotFound(err):
			return nil
		}
		if err == nil {
			uid = string(node.UID)
		}
		return err
	})
	if err != nil {
		return "", unavailable("set up Node "+name, err)
	}
	return uid, nil
}

func withSettings(node *core.Node, member string, old, next api.NodeSettings) *core.Node {
	meta.SetMetaDataAnnotation(&node.ObjectMeta, memberAnnotation, member)
	maps.DeleteFunc(node.Labels, func(key, _ string) bool { _, ours := old.Labels[key]; return ours })
	for key, value := range next.Labels {
		meta.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}
	// A taint that is in both is left as it is: one that keeps pods off until a
	// daemon is ready is removed by that daemon, and must not come back.
	for _, t := range slices.Concat(old.Taints, next.Taints) {
		if slices.Contains(old.Taints, t) && slices.Contains(next.Taints, t) {
			continue
		}
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(on core.Taint) bool { return on.Key == t.Key && string(on.Effect) == t.Effect })
		if slices.Contains(next.Taints, t) {
			node.Spec.Taints = append(node.Spec.Taints, core.Taint{Key: t.Key, Value: t.Value, Effect: core.TaintEffect(t.Effect)})
		}
	}
	if node.Spec.ProviderID == "" { // it cannot be changed
		node.Spec.ProviderID = next.ProviderID
	}
	return node
}
