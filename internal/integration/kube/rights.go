package kube

import (
	"slices"

	certificates "k8s.io/api/certificates/v1"
	coordination "k8s.io/api/coordination/v1"
	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	rbac "k8s.io/api/rbac/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-k8s/muster/api"
)

// Rights selects the RBAC rights that only some servers need.
type Rights struct {
	// Sign is for a server that has the cluster sign certificates.
	Sign bool
	// K3s is for a server that manages bootstrap tokens and node passwords.
	K3s bool
	// Hub is for a server that has members of role cluster.
	Hub bool
	// HubRoles are the ClusterRoles that such a server may bind, in addition to muster's own.
	HubRoles []string
}

const (
	csrResource   = "certificatesigningrequests"
	tokenResource = "serviceaccounts/token"
)

// rulesByNamespace returns the rules for everything that a server does in a cluster. The rules for the whole cluster
// are under [meta.NamespaceAll]. Each rule has exactly one API group and one resource.
func (r Rights) rulesByNamespace() map[string][]rbac.PolicyRule {
	clusterWide := []rbac.PolicyRule{
		allow(core.GroupName, "nodes", "get", "list", "watch", "create", "update", "delete"),
		allow(core.GroupName, "pods", "list"),              // for [Nodes.Exposure]
		allow(certificates.GroupName, csrResource, "list"), // for [Signer.SelfRenewals]
	}
	if r.Sign {
		clusterWide = append(clusterWide, signingRules()...)
	}
	if r.Hub {
		clusterWide = append(clusterWide, hubRules(r.HubRoles)...)
	}

	inKubeSystem := []rbac.PolicyRule{
		onlyNamed(allow(core.GroupName, "configmaps", "list", "watch"), kubeletConfigMap),
		onlyNamed(allow(core.GroupName, "configmaps", "get"), authenticationConfigMap),
		onlyNamed(allow(core.GroupName, tokenResource, "create"), accountName), // for [Renewer]
	}
	if r.K3s {
		inKubeSystem = append(inKubeSystem, allow(core.GroupName, "secrets", "create", "get", "delete"))
	}

	return map[string][]rbac.PolicyRule{
		meta.NamespaceAll:     clusterWide,
		meta.NamespaceSystem:  inKubeSystem,
		meta.NamespaceDefault: {allow(discovery.GroupName, "endpointslices", "list", "watch")},
	}
}

// rightsIn reverses [Rights.rulesByNamespace]. It recognizes each right by a resource that only that right covers.
func rightsIn(rules []rbac.PolicyRule) Rights {
	var rights Rights
	for _, rule := range rules {
		switch {
		case slices.Contains(rule.Resources, "signers"):
			rights.Sign = true
		case slices.Contains(rule.Resources, "secrets"):
			rights.K3s = true
		case slices.Contains(rule.Resources, "clusterroles"):
			rights.Hub = true
			rights.HubRoles = slices.DeleteFunc(slices.Clone(rule.ResourceNames), func(role string) bool {
				return role == api.DefaultClusterRole || role == api.LeaseRole
			})
		}
	}
	return rights
}

func signingRules() []rbac.PolicyRule {
	signers := []string{
		certificates.KubeAPIServerClientKubeletSignerName,
		certificates.KubeletServingSignerName,
		certificates.KubeAPIServerClientSignerName,
	}
	return []rbac.PolicyRule{
		allow(certificates.GroupName, csrResource, "create", "get", "watch", "delete"),
		allow(certificates.GroupName, csrResource+"/approval", "update"),
		onlyNamed(allow(certificates.GroupName, "signers", "approve"), signers...),
	}
}

func hubRules(extraRoles []string) []rbac.PolicyRule {
	roles := append([]string{api.DefaultClusterRole, api.LeaseRole}, extraRoles...)
	return []rbac.PolicyRule{
		allow(core.GroupName, "namespaces", "get", "create"),
		allow(rbac.GroupName, "rolebindings", "list", "create", "update", "delete"),
		onlyNamed(allow(rbac.GroupName, "clusterroles", "get", "bind"), roles...),
		allow(coordination.GroupName, "leases", "list", "create"),
		allow(api.ClusterGroup, api.ClusterResource, "list", "create", "patch", "delete"),
	}
}

func allow(group, resource string, verbs ...string) rbac.PolicyRule {
	return rbac.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// onlyNamed limits a rule to the objects with the given names.
func onlyNamed(rule rbac.PolicyRule, names ...string) rbac.PolicyRule {
	rule.ResourceNames = names
	return rule
}
