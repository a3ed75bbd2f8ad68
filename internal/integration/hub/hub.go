// Package hub manages the objects that a hub cluster has for its spokes. A spoke is a member of role cluster: a whole
// Kubernetes cluster that has joined the hub. The agent's half of this integration is package spoke.
//
// Each spoke has these objects on the hub:
//
//   - A namespace with the spoke's name. muster never deletes it, because it may hold the user's data.
//   - RoleBindings in that namespace, which give the spoke's agent its rights.
//   - A Lease in that namespace, which the agent renews to show that it is running.
//   - A cluster-scoped MemberCluster, which shows the spoke's status to people and to controllers.
//
// The objects are written in two ways. [Hub.Bind] and [Hub.Unbind] act at once, while a member or an administrator
// waits for the result. The passes that [Hub.Bindings] and [Hub.Clusters] return run in the background, and repair
// whatever differs from the roster.
//
// Every object of a spoke has a label with the start of the server's first pin. A server lists and deletes only the
// objects with its own label, so several musters can share one hub.
package hub

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/kubeclient"
)

const (
	// callTimeout limits one call to the API server.
	callTimeout = 10 * time.Second

	// pinLabel says which muster manages an object.
	pinLabel = "muster/pin"
)

// Hub is a connection to a hub cluster.
type Hub struct {
	client *kubeclient.Client
	// pin is the value of pinLabel.
	pin string
}

// New returns a connection for the muster whose first pin is given. It does not contact the cluster.
func New(config *rest.Config, pin api.Pin) (*Hub, error) {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeJSON // Custom resources do not support protobuf.
	config.Timeout = callTimeout

	client, err := kubeclient.New(config)
	if err != nil {
		return nil, err
	}
	return &Hub{client: client, pin: fmt.Sprintf("%x", pin[:8])}, nil
}

// ownMetadata returns the metadata for an object that this muster manages.
func (h *Hub) ownMetadata(name string) meta.ObjectMeta {
	return meta.ObjectMeta{Name: name, Labels: map[string]string{pinLabel: h.pin}}
}

// ownSelector returns the label selector for the objects that this muster manages.
func (h *Hub) ownSelector() string { return pinLabel + "=" + h.pin }

// apply creates or updates the object at an API path, with server-side apply. It serves the kinds that have no typed
// client.
func apply[T any](ctx context.Context, client *kubeclient.Client, path string, object T) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	return client.Raw().Patch(types.ApplyPatchType).AbsPath(path).
		Param("fieldManager", "muster").Param("force", "true").
		Body(body).Do(ctx).Error()
}

// ignore returns nil if the error is an expected one, and otherwise the error.
func ignore(isExpected func(error) bool, err error) error {
	if isExpected(err) {
		return nil
	}
	return err
}

// explain turns an error of the API server into an error with a code and a hint. It returns nil, and an error that
// already has a code, unchanged.
func explain(action string, err error) error {
	if err == nil || api.CodeOf(err) != "" {
		return err
	}

	hint := "check that the hub's API server runs"
	if apierrors.IsForbidden(err) {
		hint = "give the server the rights of a hub, with `muster server install --hub`, " +
			"and --hub-role for each ClusterRole that a grant names"
	}
	return api.Errorf(api.CodeUnavailable, "the muster server cannot %s: %v", action, err).WithHint("%s", hint)
}
