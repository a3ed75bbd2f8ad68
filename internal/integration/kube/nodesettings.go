package kube

import (
	"context"
	"slices"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/muster-k8s/muster/api"
)

// SetNode replaces the old settings on a member's Node with the next settings, and keeps what others have set. If the
// Node does not exist, and initial is not nil, SetNode creates the Node with the initial settings, which the next
// settings override. It returns the Node's UID, or "" if there is no Node.
func (n *Nodes) SetNode(
	ctx context.Context, name, memberID string, old, next api.NodeSettings, initial *api.NodeSettings,
) (uid string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	nodes := n.client.Nodes()
	attempt := func() error {
		node, err := nodes.Get(ctx, name, meta.GetOptions{})
		switch {
		case err == nil:
			applySettings(node, memberID, old, next)
			node, err = nodes.Update(ctx, node, meta.UpdateOptions{})
		case apierrors.IsNotFound(err) && initial != nil:
			node = &core.Node{ObjectMeta: meta.ObjectMeta{Name: name}}
			applySettings(node, memberID, api.NodeSettings{}, initial.With(next))
			node, err = nodes.Create(ctx, node, meta.CreateOptions{})
		case apierrors.IsNotFound(err):
			return nil
		}
		if err != nil {
			return err
		}
		uid = string(node.UID)
		return nil
	}

	lostRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	if err := retry.OnError(retry.DefaultRetry, lostRace, attempt); err != nil {
		return "", unavailable("set up Node "+name, err)
	}
	return uid, nil
}

// applySettings changes a Node in memory from the old settings to the next settings.
func applySettings(node *core.Node, memberID string, old, next api.NodeSettings) {
	meta.SetMetaDataAnnotation(&node.ObjectMeta, memberAnnotation, memberID)

	for key := range old.Labels {
		delete(node.Labels, key)
	}
	for key, value := range next.Labels {
		meta.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}

	for _, taint := range slices.Concat(old.Taints, next.Taints) {
		wanted := slices.Contains(next.Taints, taint)
		if wanted && slices.Contains(old.Taints, taint) {
			// An unchanged taint is not set again. Some taints keep pods off a Node until a daemon is ready. The daemon
			// then removes the taint, and it must not come back.
			continue
		}

		nodeTaint := core.Taint{Key: taint.Key, Value: taint.Value, Effect: core.TaintEffect(taint.Effect)}
		hasSameKeyAndEffect := func(existing core.Taint) bool { return existing.MatchTaint(&nodeTaint) }
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, hasSameKeyAndEffect)
		if wanted {
			node.Spec.Taints = append(node.Spec.Taints, nodeTaint)
		}
	}

	// Kubernetes does not allow a provider ID to change once it is set.
	if node.Spec.ProviderID == "" {
		node.Spec.ProviderID = next.ProviderID
	}
}
