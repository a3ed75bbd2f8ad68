package kubeadm

import (
	"context"
	"fmt"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/muster-k8s/muster/internal/lib/kubeclient"
)

const (
	// ConfigMapName is how plans and errors refer to kubeadm's ConfigMap.
	ConfigMapName = "ConfigMap kube-system/kubeadm-config"

	clusterConfigurationKey = "ClusterConfiguration"
)

// configMap edits the ClusterConfiguration in kubeadm's ConfigMap.
type configMap struct {
	client   *kubeclient.Client
	settings settings
	// sent is the last edit that update has sent to the API server. It may have been stored even if update failed.
	sent textEdit
}

// textEdit is a text before and after an edit.
type textEdit struct{ before, after string }

func (e textEdit) changes() bool { return e.before != e.after }

// preview returns the edit that update would make. The API server checks the edit in a dry run, so that a missing
// right or an admission policy stops the command before anything has changed.
func (c *configMap) preview(ctx context.Context) (edit textEdit, err error) {
	err = c.modify(ctx, []string{meta.DryRunAll}, func(current string) (string, error) {
		configured, err := configureCluster(current, c.settings)
		edit = textEdit{before: current, after: configured}
		return configured, err
	})
	return edit, err
}

// update adds muster's settings. It reads the ConfigMap again, because another machine may have changed it.
func (c *configMap) update(ctx context.Context) error {
	return c.modify(ctx, nil, func(current string) (string, error) {
		configured, err := configureCluster(current, c.settings)
		if err == nil {
			c.sent = textEdit{before: current, after: configured}
		}
		return configured, err
	})
}

// revert undoes the edit that update has sent, if the ConfigMap has exactly that edit.
func (c *configMap) revert(ctx context.Context) error {
	if !c.sent.changes() {
		return nil
	}
	return c.modify(ctx, nil, func(current string) (string, error) {
		if current == c.sent.after {
			return c.sent.before, nil
		}
		return current, nil
	})
}

// modify replaces the ClusterConfiguration with the result of edit, and starts again if another writer came first.
func (c *configMap) modify(ctx context.Context, dryRun []string, edit func(string) (string, error)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		object, err := c.get(ctx)
		if err != nil {
			return err
		}

		current := object.Data[clusterConfigurationKey]
		edited, err := edit(current)
		if err != nil || edited == current {
			return err
		}

		object.Data[clusterConfigurationKey] = edited
		_, err = c.client.ConfigMaps(meta.NamespaceSystem).Update(ctx, object, meta.UpdateOptions{DryRun: dryRun})
		if err != nil {
			return fmt.Errorf("cannot update %s: %w", ConfigMapName, err)
		}
		return nil
	})
}

func (c *configMap) get(ctx context.Context) (*core.ConfigMap, error) {
	object, err := c.client.ConfigMaps(meta.NamespaceSystem).Get(ctx, "kubeadm-config", meta.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("cannot read %s: %w", ConfigMapName, err)
	}
	if err != nil || object.Data[clusterConfigurationKey] == "" {
		return nil, needsManualSetup("the cluster has no %s with a %s, so kubeadm does not manage it",
			ConfigMapName, clusterConfigurationKey)
	}
	return object, nil
}
