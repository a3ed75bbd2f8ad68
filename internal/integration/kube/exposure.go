package kube

import (
	"context"
	"slices"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// Exposure returns the Secrets and the service accounts of the pods on a node. Someone who has compromised the node may
// have all of them. Each list is sorted, and has names of the form NAMESPACE/NAME.
func (n *Nodes) Exposure(ctx context.Context, node string) (secrets, serviceAccounts []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	onNode := meta.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()}
	pods, err := n.client.Pods(meta.NamespaceAll).List(ctx, onNode)
	if err != nil {
		return nil, nil, err
	}

	for i := range pods.Items {
		pod := &pods.Items[i]
		for _, name := range secretsOf(&pod.Spec) {
			secrets = append(secrets, pod.Namespace+"/"+name)
		}
		if name := pod.Spec.ServiceAccountName; name != "" {
			serviceAccounts = append(serviceAccounts, pod.Namespace+"/"+name)
		}
	}
	slices.Sort(secrets)
	slices.Sort(serviceAccounts)
	return slices.Compact(secrets), slices.Compact(serviceAccounts), nil
}

// secretsOf returns the names of the Secrets that a pod refers to. A name may be listed more than once.
func secretsOf(pod *core.PodSpec) (names []string) {
	for _, ref := range pod.ImagePullSecrets {
		names = append(names, ref.Name)
	}

	containers := slices.Concat(pod.InitContainers, pod.Containers)
	for _, ephemeral := range pod.EphemeralContainers {
		containers = append(containers, core.Container(ephemeral.EphemeralContainerCommon))
	}
	for _, container := range containers {
		for _, from := range container.EnvFrom {
			if from.SecretRef != nil {
				names = append(names, from.SecretRef.Name)
			}
		}
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
				names = append(names, from.SecretKeyRef.Name)
			}
		}
	}

	for _, volume := range pod.Volumes {
		names = append(names, secretsOfVolume(&volume.VolumeSource)...)
	}
	return names
}

func secretsOfVolume(v *core.VolumeSource) (names []string) {
	var ref *core.LocalObjectReference
	switch {
	case v.Secret != nil:
		names = append(names, v.Secret.SecretName)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if source.Secret != nil {
				names = append(names, source.Secret.Name)
			}
		}
	case v.CSI != nil:
		ref = v.CSI.NodePublishSecretRef
	case v.ISCSI != nil:
		ref = v.ISCSI.SecretRef
	}
	if ref != nil {
		names = append(names, ref.Name)
	}
	return names
}
