package kube

import (
	"context"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/internal/integration/k3s"
)

// What a k3s node needs of its cluster. The names are those of Kubernetes' bootstrap tokens.

const bootstrapPrefix = "bootstrap-token-"

func k3sFailure(what string, err error) error {
	if err == nil {
		return nil
	}
	return unavailable(what+" (`muster server install --k3s` gives it the right)", err)
}

// CreateBootstrapToken adds a token for a member.
func (c *Cluster) CreateBootstrapToken(ctx context.Context, member, id, secret string, expires time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := c.core.Secrets(meta.NamespaceSystem).Create(ctx, &core.Secret{
		ObjectMeta: meta.ObjectMeta{Name: bootstrapPrefix + id, Annotations: map[string]string{memberAnnotation: member}},
		Type:       core.SecretTypeBootstrapToken,
		StringData: map[string]string{
			"token-id": id, "token-secret": secret, "expiration": expires.UTC().Format(time.RFC3339), "description": "Made by muster for one node.",
			"usage-bootstrap-authentication": "true", "auth-extra-groups": k3s.BootstrapGroup,
		},
	}, meta.CreateOptions{})
	return k3sFailure("create a bootstrap token", err)
}

// BootstrapToken returns a token's secret and expiry, or "" unless it exists and is this member's.
func (c *Cluster) BootstrapToken(ctx context.Context, member, id string) (secret string, expires time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := c.core.Secrets(meta.NamespaceSystem).Get(ctx, bootstrapPrefix+id, meta.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && found.Annotations[memberAnnotation] != member {
		return "", expires, nil
	} else if err != nil {
		return "", expires, k3sFailure("read a bootstrap token", err)
	}
	expires, _ = time.Parse(time.RFC3339, string(found.Data["expiration"])) // the API server too takes a damaged one for past
	return string(found.Data["token-secret"]), expires, nil
}

// DeleteBootstrapToken deletes a token, if it is this member's.
func (c *Cluster) DeleteBootstrapToken(ctx context.Context, member, id string) error {
	if secret, _, err := c.BootstrapToken(ctx, member, id); secret == "" {
		return err
	}
	return c.deleteSecret(ctx, bootstrapPrefix+id)
}

// ForgetPassword lets another machine have a node's name in k3s.
func (c *Cluster) ForgetPassword(ctx context.Context, node string) error {
	return c.deleteSecret(ctx, k3s.PasswordSecret(node))
}

func (c *Cluster) deleteSecret(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := c.core.Secrets(meta.NamespaceSystem).Delete(ctx, name, meta.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return k3sFailure("delete Secret "+name, err)
	}
	return nil
}

// Registered reports whether a kubelet has made the Node, or reported on it, since the given time.
func (c *Cluster) Registered(ctx context.Context, name string, since time.Time) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	node, err := c.core.Nodes().Get(ctx, name, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, unavailable("read Node "+name, err)
	}
	since = since.Truncate(time.Second) // as the cluster's times are
	if node.Annotations[memberAnnotation] == "" && !node.CreationTimestamp.Time.Before(since) {
		return true, nil
	}
	// For a Node that nobody reports on, the cluster writes conditions that are Unknown.
	return node.Status.NodeInfo.KubeletVersion != "" && slices.ContainsFunc(node.Status.Conditions, func(c core.NodeCondition) bool {
		return !c.LastHeartbeatTime.Time.Before(since)
	}), nil
}
