package kube

import (
	"context"
	"slices"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// DeleteNode deletes a Node, and reports whether there was one.
func (c *Cluster) DeleteNode(ctx context.Context, name string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := c.core.Nodes().Delete(ctx, name, meta.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// Exposure returns the Secrets and service accounts of the pods on a node,
// each as NAMESPACE/NAME: what whoever holds that node may have.
func (c *Cluster) Exposure(ctx context.Context, node string) (secrets, serviceAccounts []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	pods, err := c.core.Pods(meta.NamespaceAll).List(ctx, meta.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
	if err != nil {
		return nil, nil, err
	}
	for _, pod := range pods.Items {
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
