package hub

import (
	"context"
	"encoding/json"
	"errors"

	rbac "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
)

const (
	clusterVersion = "v1alpha1"
	clusterKind    = "MemberCluster"
	clustersPath   = "/apis/" + api.ClusterGroup + "/" + clusterVersion + "/" + api.ClusterResource
	definitionName = api.ClusterResource + "." + api.ClusterGroup
)

// SIG Multicluster's ClusterProfile is namespaced, so this is a kind of muster's own.
const definition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ` + definitionName + `}
spec:
  group: ` + api.ClusterGroup + `
  scope: Cluster
  names: {kind: ` + clusterKind + `, plural: ` + api.ClusterResource + `, categories: [muster]}
  versions:
  - name: ` + clusterVersion + `
    served: true
    storage: true
    additionalPrinterColumns:
    - {name: Accepted, type: string, jsonPath: '.status.conditions[?(@.type=="Accepted")].status'}
    - {name: Available, type: string, jsonPath: '.status.conditions[?(@.type=="Available")].status'}
    - {name: Version, type: string, jsonPath: .status.kubernetesVersion}
    - {name: Grant, type: string, jsonPath: .status.grant}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        type: object
        description: A cluster that is a member of muster. It only shows how the cluster stands; changing or deleting it has no effect.
        properties:
          status:
            type: object
            properties:
              memberID: {type: string}
              grant: {type: string}
              kubernetesVersion: {type: string}
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type: {type: string}
                    status: {type: string}
                    reason: {type: string}
                    message: {type: string}
                    lastTransitionTime: {type: string, format: date-time}
`

func (h *Hub) define(ctx context.Context) error {
	object, err := yaml.YAMLToJSON([]byte(definition))
	if err != nil {
		return err
	}
	return apply(ctx, h, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+definitionName, json.RawMessage(object))
}

// shipped are the rules of the ClusterRoles that muster ships.
func shipped() map[string][]rbac.PolicyRule {
	const leases, core = "coordination.k8s.io", ""
	allow := func(group, resource string, verbs ...string) rbac.PolicyRule {
		return rbac.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
	}
	renew := allow(leases, "leases", "get", "patch")
	renew.ResourceNames = []string{api.ClusterLease}
	return map[string][]rbac.PolicyRule{
		api.LeaseRole: {renew},
		api.DefaultClusterRole: {
			allow(core, "namespaces", "get"),
			allow(core, "configmaps", "get", "list", "watch"),
			allow(core, "events", "create", "patch"),
			allow(leases, "leases", "get", "list", "watch", "create", "update", "patch"),
		},
	}
}

// ensureRole makes a ClusterRole that muster ships if it is missing. One that is there may have been edited, and stays.
func (h *Hub) ensureRole(ctx context.Context, name string) error {
	_, err := h.rbac.ClusterRoles().Get(ctx, name, meta.GetOptions{})
	if rules, ours := shipped()[name]; ours && apierrors.IsNotFound(err) {
		_, err = h.rbac.ClusterRoles().Create(ctx, &rbac.ClusterRole{ObjectMeta: meta.ObjectMeta{Name: name}, Rules: rules}, meta.CreateOptions{})
	} else if apierrors.IsNotFound(err) {
		return noRole(name)
	}
	return ignore(apierrors.IsAlreadyExists, err)
}

// CheckRole implements [roster.Hub]. A server is allowed to read just the roles that it may bind.
func (h *Hub) CheckRole(ctx context.Context, name string) error {
	_, err := h.rbac.ClusterRoles().Get(ctx, name, meta.GetOptions{})
	if apierrors.IsNotFound(err) && shipped()[name] != nil {
		return nil
	} else if apierrors.IsNotFound(err) {
		return noRole(name)
	}
	return unavailable("use ClusterRole "+name, err)
}

func noRole(name string) error {
	return api.Errorf(api.CodeUnavailable, "the hub has no ClusterRole %s", name).WithHint("create it, or correct the grant's cluster.clusterRole")
}

// Install defines the kind and the ClusterRoles, for a server that will lack the rights to.
func Install(ctx context.Context, config *rest.Config) error {
	h, err := New(config, api.Pin{})
	if err != nil {
		return err
	}
	return errors.Join(h.define(ctx), h.ensureRole(ctx, api.DefaultClusterRole), h.ensureRole(ctx, api.LeaseRole))
}
