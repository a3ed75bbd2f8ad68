package lab

import (
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

const leftovers = `apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Node, metadata: {name: a, finalizers: [lab.invalid/never]}}
- {apiVersion: v1, kind: Namespace, metadata: {name: a}}
- {apiVersion: v1, kind: Secret, metadata: {name: a, namespace: a}}
- {apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {nodeName: a, containers: [{name: a, image: a}]}}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: a}}
`

const rbacFirst = `apiVersion: apiserver.config.k8s.io/v1beta1
kind: AuthorizationConfiguration
authorizers: [{type: RBAC, name: rbac}, {type: Node, name: node}]
`

func TestResetLeavesASharedClusterAsItStarted(t *testing.T) {
	FullOnly(t)
	Need(t, ControlPlane...)
	s := &sharedCluster{T: t}
	t.Cleanup(s.stop)
	s.start()
	c := s.cluster
	objects := c.Kubectl("get", "nodes,namespaces,secrets,pods,clusterroles", "--all-namespaces", "-o", "name")
	before := objects.Run(t)

	// The second round shows that the same names can be used again.
	for range 2 {
		c.Kubectl("create", "-f", "-").Input(leftovers).Run(t)
		c.reloadAuthorization(t, rbacFirst)
		s.reset()
		must.Equal(t, "objects", objects.Run(t), before)
		must.Equal(t, "authorization", ReadFile(t, c.authorizationFile()), defaultAuthorization)
	}
}
