package grant

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// checkOutput checks the program that the agent writes files for.
func (g *Grant) checkOutput(r *Report) {
	checkChoice(r, "spec.output", cmp.Or(g.Spec.Output, api.OutputKubelet), api.OutputKubelet, api.OutputK3s)
	if g.Spec.Output != api.OutputK3s {
		return
	}

	g.forbidNodeProfiles(r, "k3s issues a node's certificates itself")
	if !slices.Contains(g.Spec.Services, api.ServiceAPIServer) {
		r.Warn("spec.output", "k3s issues its own certificates, and does not tie a token to a name, "+
			"so a node that reaches k3s directly can take another name and keep its access after it is revoked: "+
			"make the link the node's only route to k3s, with `services: [apiserver]`")
	}
}

// checkRole checks the fields that depend on the grant's role.
func (g *Grant) checkRole(r *Report) {
	switch {
	case g.Spec.Role == api.RoleCluster:
		g.checkCluster(r)
	case g.Spec.Cluster != api.ClusterSpec{}:
		r.Fail("spec.cluster", "it is only for role cluster")
	case g.Spec.Role == api.RoleControlPlane:
		g.checkControlPlane(r)
	}
}

func (g *Grant) checkCluster(r *Report) {
	needsNode := g.Spec.Output != "" ||
		g.Spec.ForgetWithNode ||
		!reflect.DeepEqual(g.Spec.Node, api.NodeSpec{}) ||
		g.Spec.Evidence.Kind() == api.EvidenceKubelet
	if needsNode {
		r.Fail("spec", "a cluster has no Node, so role cluster takes no output, node, forgetWithNode "+
			"or kubelet evidence")
	}
	if role := g.Spec.Cluster.ClusterRole; !isClusterRoleName(role) {
		r.Fail("spec.cluster.clusterRole", "%.70q is not the name of a ClusterRole", role)
	}
	if len(g.Spec.Certificates) != 1 {
		r.Fail("spec.certificates", "role cluster has exactly one certificate, which is its credential for the hub")
		return
	}

	// Expand the profile for two different clusters, to see whether each gets its own user name.
	profile, otherProfile := g.Profiles("a", "")[0], g.Profiles("b", "")[0]
	_, isNodeProfile := nodeProfiles[profile.Name]
	switch {
	case isNodeProfile || profile.Keyset != api.KeysetKubernetes || profile.Has(api.UsageServer):
		r.Fail(ProfileField(0), "it must be %s, or define a client certificate of keyset %s",
			api.ProfileCluster, api.KeysetKubernetes)
	case profile.CommonName == otherProfile.CommonName:
		r.Fail(ProfileField(0)+".commonName",
			"it must have %s, or each cluster would have the rights of all the others", namePlaceholder)
	}
}

func isClusterRoleName(name string) bool {
	return len(name) <= maxIdentityBytes &&
		name == display.Printable(name) &&
		!strings.ContainsAny(name, "/% ") &&
		strings.Trim(name, ".") != ""
}

func (g *Grant) checkControlPlane(r *Report) {
	if g.Spec.Output != "" {
		r.Fail("spec.output", "role controlplane takes its layout from the server's --controlplane-dir: "+
			"leave out output")
	}
	g.forbidNodeProfiles(r, "a control-plane machine issues its node's certificates itself")
	if g.Spec.Approval == api.ApprovalAuto || g.Spec.Replace == api.ReplaceAuto {
		r.Warn("spec", "whoever has this evidence gets the cluster's CA keys without approval, "+
			"and revoking the member does not take the keys back")
	}
}

// forbidNodeProfiles adds a problem for each built-in node profile that the grant lists.
func (g *Grant) forbidNodeProfiles(r *Report, reason string) {
	for i, profile := range g.Spec.Certificates {
		if _, isNodeProfile := nodeProfiles[profile.Name]; isNodeProfile {
			r.Fail(ProfileField(i), "%s: leave out %s", reason, profile.Name)
		}
	}
}
