// Package hub keeps what a hub cluster has for each member of role cluster: a
// namespace, its rights there, a Lease, and an object that shows how it stands.
package hub

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	rbacv1 "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
)

const (
	callTimeout = 10 * time.Second

	// pinLabel is on all that one muster keeps, so that several can share a hub.
	pinLabel = "muster/pin"
	// ownerLabel is on a namespace, and has its [records.Claim.Owner].
	ownerLabel = "muster/owner"
)

// Hub is a connection to one.
type Hub struct {
	core   corev1.CoreV1Interface
	rbac   rbacv1.RbacV1Interface
	leases coordinationv1.CoordinationV1Interface
	pin    string
}

// New contacts nobody.
func New(config *rest.Config, pin api.Pin) (*Hub, error) {
	config = rest.CopyConfig(config)
	config.ContentType, config.Timeout = runtime.ContentTypeJSON, callTimeout
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	h := &Hub{pin: fmt.Sprintf("%x", pin[:8])}
	if h.core, err = corev1.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	if h.rbac, err = rbacv1.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	h.leases, err = coordinationv1.NewForConfigAndClient(config, client)
	return h, err
}

// Namespace implements [roster.Hub].
func (h *Hub) Namespace(ctx context.Context, name string) (roster.Namespace, error) {
	found, err := h.core.Namespaces().Get(ctx, name, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		return roster.Namespace{}, nil
	} else if err != nil {
		return roster.Namespace{}, unavailable("look for namespace "+name, err)
	}
	return roster.Namespace{UID: string(found.UID), Owner: found.Labels[ownerLabel]}, nil
}

func (h *Hub) named(name string) meta.ObjectMeta {
	return meta.ObjectMeta{Name: name, Labels: map[string]string{pinLabel: h.pin}}
}

func (h *Hub) own() meta.ListOptions { return meta.ListOptions{LabelSelector: pinLabel + "=" + h.pin} }

// apply makes the object at a path hold these fields, for the kinds that have no typed client here.
func apply[T any](ctx context.Context, h *Hub, path string, object T) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return h.core.RESTClient().Patch(types.ApplyPatchType).AbsPath(path).Param("fieldManager", "muster").Param("force", "true").Body(body).Do(ctx).Error()
}

func (h *Hub) remove(ctx context.Context, path string) error {
	return ignore(apierrors.IsNotFound, h.core.RESTClient().Verb(http.MethodDelete).AbsPath(path).Do(ctx).Error())
}

func ignore(expected func(error) bool, err error) error {
	if expected(err) {
		return nil
	}
	return err
}

func unavailable(what string, err error) error {
	if api.CodeOf(err) != "" || err == nil {
		return err
	}
	hint := "check that the hub's API server runs"
	if apierrors.IsForbidden(err) {
		hint = "give the server the rights of a hub, with `muster server install --hub`, and --hub-role for each ClusterRole that a grant names"
	}
	return api.Errorf(api.CodeUnavailable, "the muster server cannot %s: %v", what, err).WithHint("%s", hint)
}
