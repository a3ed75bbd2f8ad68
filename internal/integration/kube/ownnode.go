package kube

import (
	"context"
	"encoding/json"
	"slices"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// This file has the calls that `muster agent install` and `uninstall` make with a node's own credentials.

// RuntimeAnnotation is where kubeadm before 1.34 keeps the endpoint of a node's container runtime.
const RuntimeAnnotation = "kubeadm.alpha.kubernetes.io/cri-socket"

// AnnotateRuntime sets a Node's [RuntimeAnnotation].
func (n *Nodes) AnnotateRuntime(ctx context.Context, name, endpoint string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	patch, err := json.Marshal(meta.PartialObjectMetadata{
		ObjectMeta: meta.ObjectMeta{Annotations: map[string]string{RuntimeAnnotation: endpoint}},
	})
	if err != nil {
		return err
	}
	_, err = n.client.Nodes().Patch(ctx, name, types.MergePatchType, patch, meta.PatchOptions{})
	return err
}

// KubeletReports reports whether a Node can be read, and has a current status from its kubelet, Ready or not.
func (n *Nodes) KubeletReports(ctx context.Context, name string) bool {
	node, err := n.get(ctx, name)
	if err != nil {
		return false
	}
	return slices.ContainsFunc(node.Status.Conditions, func(condition core.NodeCondition) bool {
		return condition.Type == core.NodeReady && condition.Status != core.ConditionUnknown
	})
}
