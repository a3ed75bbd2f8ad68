package kubeclient

import (
	"context"

	authentication "k8s.io/api/authentication/v1"
	authorization "k8s.io/api/authorization/v1"
	certificates "k8s.io/api/certificates/v1"
	coordination "k8s.io/api/coordination/v1"
	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	rbac "k8s.io/api/rbac/v1"
	"k8s.io/client-go/gentype"
)

// CSR is a short name for a CertificateSigningRequest.
type CSR = certificates.CertificateSigningRequest

// Nodes returns the client for Nodes.
func (c *Client) Nodes() *gentype.ClientWithList[*core.Node, *core.NodeList] {
	return resource[core.Node, core.NodeList](c.core, "nodes", "")
}

// Namespaces returns the client for Namespaces.
func (c *Client) Namespaces() *gentype.ClientWithList[*core.Namespace, *core.NamespaceList] {
	return resource[core.Namespace, core.NamespaceList](c.core, "namespaces", "")
}

// Pods returns the client for the Pods in a namespace.
func (c *Client) Pods(namespace string) *gentype.ClientWithList[*core.Pod, *core.PodList] {
	return resource[core.Pod, core.PodList](c.core, "pods", namespace)
}

// Secrets returns the client for the Secrets in a namespace.
func (c *Client) Secrets(namespace string) *gentype.ClientWithList[*core.Secret, *core.SecretList] {
	return resource[core.Secret, core.SecretList](c.core, "secrets", namespace)
}

// ConfigMaps returns the client for the ConfigMaps in a namespace.
func (c *Client) ConfigMaps(namespace string) *gentype.ClientWithList[*core.ConfigMap, *core.ConfigMapList] {
	return resource[core.ConfigMap, core.ConfigMapList](c.core, "configmaps", namespace)
}

// ServiceAccounts returns the client for the ServiceAccounts in a namespace.
func (c *Client) ServiceAccounts(
	namespace string,
) *gentype.ClientWithList[*core.ServiceAccount, *core.ServiceAccountList] {
	return resource[core.ServiceAccount, core.ServiceAccountList](c.core, "serviceaccounts", namespace)
}

// EndpointSlices returns the client for the EndpointSlices in a namespace.
func (c *Client) EndpointSlices(
	namespace string,
) *gentype.ClientWithList[*discovery.EndpointSlice, *discovery.EndpointSliceList] {
	return resource[discovery.EndpointSlice, discovery.EndpointSliceList](c.discovery, "endpointslices", namespace)
}

// Leases returns the client for the Leases in a namespace.
func (c *Client) Leases(namespace string) *gentype.ClientWithList[*coordination.Lease, *coordination.LeaseList] {
	return resource[coordination.Lease, coordination.LeaseList](c.coordination, "leases", namespace)
}

// Roles returns the client for the Roles in a namespace.
func (c *Client) Roles(namespace string) *gentype.ClientWithList[*rbac.Role, *rbac.RoleList] {
	return resource[rbac.Role, rbac.RoleList](c.rbac, "roles", namespace)
}

// RoleBindings returns the client for the RoleBindings in a namespace.
func (c *Client) RoleBindings(namespace string) *gentype.ClientWithList[*rbac.RoleBinding, *rbac.RoleBindingList] {
	return resource[rbac.RoleBinding, rbac.RoleBindingList](c.rbac, "rolebindings", namespace)
}

// ClusterRoles returns the client for ClusterRoles.
func (c *Client) ClusterRoles() *gentype.ClientWithList[*rbac.ClusterRole, *rbac.ClusterRoleList] {
	return resource[rbac.ClusterRole, rbac.ClusterRoleList](c.rbac, "clusterroles", "")
}

// ClusterRoleBindings returns the client for ClusterRoleBindings.
func (c *Client) ClusterRoleBindings() *gentype.ClientWithList[*rbac.ClusterRoleBinding, *rbac.ClusterRoleBindingList] {
	return resource[rbac.ClusterRoleBinding, rbac.ClusterRoleBindingList](c.rbac, "clusterrolebindings", "")
}

// SelfSubjectReviews returns the client that asks the API server who the caller is.
func (c *Client) SelfSubjectReviews() *gentype.Client[*authentication.SelfSubjectReview] {
	return review[authentication.SelfSubjectReview](c.authentication, "selfsubjectreviews")
}

// SelfSubjectAccessReviews returns the client that asks the API server whether the caller may do something.
func (c *Client) SelfSubjectAccessReviews() *gentype.Client[*authorization.SelfSubjectAccessReview] {
	return review[authorization.SelfSubjectAccessReview](c.authorization, "selfsubjectaccessreviews")
}

// CSRs returns the client for CertificateSigningRequests.
func (c *Client) CSRs() *gentype.ClientWithList[*CSR, *certificates.CertificateSigningRequestList] {
	return resource[CSR, certificates.CertificateSigningRequestList](c.certificates, "certificatesigningrequests", "")
}

// UpdateCSRApproval stores the conditions of a CertificateSigningRequest, and returns the updated request.
func (c *Client) UpdateCSRApproval(ctx context.Context, request *CSR) (*CSR, error) {
	updated := new(CSR)
	err := c.certificates.Put().UseProtobufAsDefault().
		Resource("certificatesigningrequests").Name(request.Name).SubResource("approval").
		Body(request).Do(ctx).Into(updated)
	return updated, err
}

// CreateToken asks for a token of a ServiceAccount. The token is in the status of the result.
func (c *Client) CreateToken(
	ctx context.Context, namespace, serviceAccount string, request *authentication.TokenRequest,
) (*authentication.TokenRequest, error) {
	issued := new(authentication.TokenRequest)
	err := c.core.Post().UseProtobufAsDefault().
		Namespace(namespace).Resource("serviceaccounts").Name(serviceAccount).SubResource("token").
		Body(request).Do(ctx).Into(issued)
	return issued, err
}
