package agent

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/controlplane"
)

// fetchBundle gives a control-plane machine the files that its kind share, if
// it lacks any. It never replaces one: from then on they are the installer's.
func (a *agent) fetchBundle(ctx context.Context) error {
	if !a.lacksBundle() {
		return nil
	}
	bundle, err := a.server.Bundle(ctx, *a.proof.Load())
	if api.CodeOf(err) == api.CodeReattest {
		if err = a.reattest(ctx, nil); err == nil {
			bundle, err = a.server.Bundle(ctx, *a.proof.Load())
		}
	}
	if err != nil {
		return err
	}
	layout, err := controlplane.LayoutNamed(bundle.Layout)
	if err != nil {
		return err
	}
	written, err := layout.Install(a.ControlPlaneDir, bundle.Files)
	if err != nil {
		return err
	}
	for i, path := range written {
		written[i] = filepath.Join(a.ControlPlaneDir, path)
	}
	next := *a.state
	if next.Bundle, a.changed = nil, union(a.changed, written); a.OnChange != nil {
		next.Unannounced = union(next.Unannounced, written)
	}
	for path := range bundle.Files {
		next.Bundle = union(next.Bundle, []string{path})
	}
	a.Log.Info("got the control plane's keys", "layout", bundle.Layout, "dir", a.ControlPlaneDir)
	return a.commit(&next)
}

func (a *agent) lacksBundle() bool {
	if a.state.Plan.Role != api.RoleControlPlane {
		return false
	}
	return len(a.state.Bundle) == 0 || slices.ContainsFunc(a.state.Bundle, func(path string) bool {
		_, err := os.Stat(filepath.Join(a.ControlPlaneDir, path))
		return err != nil
	})
}
