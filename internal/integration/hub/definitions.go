package hub

import (
	"context"
	"encoding/json"
	"errors"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
)

const (
	clusterVersion = "v1alpha1"
	clusterKind    = "MemberCluster"
	clustersPath   = "/apis/" + api.ClusterGroup + "/" + clusterVersion + "/" + api.ClusterResource
	definitionName = api.ClusterResource + "." + api.ClusterGroup
	definitionPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/" + definitionName
)

// definition defines the kind MemberCluster. muster has a kind of its own because SIG Multicluster's ClusterProfile,
// which has a similar purpose, is namespaced.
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
        description: >-
          A cluster that is a member of muster. It only shows the status of the cluster;
          changing or deleting it has no effect.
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

// defineKind creates or updates the CustomResourceDefinition of MemberCluster.
func (h *Hub) defineKind(ctx context.Context) error {
	object, err := yaml.YAMLToJSON([]byte(definition))
	if err != nil {
		return err
	}
	return apply(ctx, h.client, definitionPath, json.RawMessage(object))
}

// Install creates the kind MemberCluster and the built-in ClusterRoles, with an administrator's configuration. An
// installed server does not have the rights to create them itself.
func Install(ctx context.Context, config *rest.Config) error {
	h, err := New(config, api.Pin{}) // These objects are shared by all musters, so they have no label with a pin.
	if err != nil {
		return err
	}
	return errors.Join(h.defineKind(ctx), h.ensureRole(ctx, api.DefaultClusterRole), h.ensureRole(ctx, api.LeaseRole))
}
