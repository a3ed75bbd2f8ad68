package grant

import (
	"reflect"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
)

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
	if g.Spec.Output != "" || g.Spec.ForgetWithNode || !reflect.DeepEqual(g.Spec.Node, api.NodeSpec{}) || g.Spec.Evidence.Kind() == api.EvidenceKubelet {
		r.Fail("spec", "a cluster has no Node, so role cluster takes no output, node, forgetWithNode or kubelet evidence")
	}
	if role := g.Spec.Cluster.ClusterRole; len(role) > maxSubjectPart || role != display.Printable(role) || strings.ContainsAny(role, "/% ") || strings.Trim(role, ".") == "" {
		r.Fail("spec.cluster.clusterRole", "%.70q is not the name of a ClusterRole", role)
	}
	if len(g.Spec.Certificates) != 1 {
		r.Fail("spec.certificates", "role cluster has exactly one: its credential for the hub")
		return
	}
	a, b := g.Profiles("a", "")[0], g.Profiles("b", "")[0]
	if _, nodes := builtIn[a.Name]; nodes || a.Keyset != api.KeysetKubernetes || a.Has(api.UsageServer) {
		r.Fail(ProfileField(0), "it must be %s, or define a client certificate of keyset %s", api.ProfileCluster, api.KeysetKubernetes)
	} else if a.CommonName == b.CommonName {
		r.Fail(ProfileField(0)+".commonName", "it must have %s, or each cluster would have the others' rights", placeholder)
	}
}

func (g *Grant) checkControlPlane(r *Report) {
	if g.Spec.Output != "" {
		r.Fail("spec.output", "role controlplane takes its layout from the server's --controlplane-dir: leave out output")
	}
	for i, profile := range g.Spec.Certificates {
		if _, fixed := builtIn[profile.Name]; fixed {
			r.Fail(ProfileField(i), "a control-plane machine issues its node's certificates itself: leave out %s", profile.Name)
		}
	}
	if g.Spec.Approval == api.ApprovalAuto || g.Spec.Replace == api.ReplaceAuto {
		r.Warn("spec", "whoever has this evidence gets the cluster's CA keys without approval, and no revocation takes them back")
	}
}
