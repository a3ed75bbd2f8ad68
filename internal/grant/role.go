package grant

import "github.com/muster-k8s/muster/api"

func (g *Grant) checkRole(r *Report) {
	if g.Spec.Role != api.RoleControlPlane {
		return
	}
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
