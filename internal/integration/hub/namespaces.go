package hub

import (
	"context"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster"
)

// ownerLabel says for which spoke a namespace was created. Its value is the spoke's [records.Claim.Owner].
const ownerLabel = "muster/owner"

// Namespace looks up a namespace, and returns the zero value if there is none. It implements [roster.Hub].
func (h *Hub) Namespace(ctx context.Context, name string) (roster.Namespace, error) {
	found, err := h.client.Namespaces().Get(ctx, name, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		return roster.Namespace{}, nil
	}
	if err != nil {
		return roster.Namespace{}, explain("look for namespace "+name, err)
	}
	return roster.Namespace{UID: string(found.UID), Owner: found.Labels[ownerLabel]}, nil
}

// ensureNamespace creates a spoke's namespace. It fails if a namespace of that name exists and is not the spoke's,
// because the spoke would otherwise get rights to someone else's objects.
func (h *Hub) ensureNamespace(ctx context.Context, spoke roster.Spoke) error {
	namespace := &core.Namespace{ObjectMeta: h.ownMetadata(spoke.Name)}
	namespace.Labels[ownerLabel] = spoke.Claim.Owner
	if _, err := h.client.Namespaces().Create(ctx, namespace, meta.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}

	existing, err := h.Namespace(ctx, spoke.Name)
	if err != nil {
		return err
	}
	if !existing.IsAvailableTo(spoke.Claim) {
		const hint = "delete the namespace; or, to give it and everything in it to this cluster, " +
			"run `kubectl label --overwrite namespace %s %s=%s`"
		return api.Errorf(api.CodeNameTaken, "namespace %s on the hub was not made for member %[1]s", spoke.Name).
			WithHint(hint, spoke.Name, ownerLabel, spoke.Claim.Owner)
	}
	return nil
}
