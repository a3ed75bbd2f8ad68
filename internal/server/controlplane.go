package server

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/controlplane"
)

// readBundle reads the directory each time, so the store never holds these
// keys, and a new machine gets what its neighbours have now.
func (s *Server) readBundle() (*api.Bundle, error) {
	const hint = "run a server on a control-plane machine, with --controlplane-dir set to kubeadm's pki directory or k3s's server directory"
	if s.config.ControlPlaneDir == "" && s.config.KubeCAKey == "" {
		return nil, api.Errorf(api.CodeUnavailable, "the server has no --controlplane-dir to take the control plane's keys from").WithHint(hint)
	}
	dir := cmp.Or(s.config.ControlPlaneDir, filepath.Dir(s.config.KubeCAKey))
	layout, err := controlplane.Detect(dir)
	var files controlplane.Bundle
	if err == nil {
		files, err = layout.Read(dir)
	}
	if err != nil {
		return nil, api.Errorf(api.CodeUnavailable, "the server cannot read the control plane's keys: %v", err).WithHint(hint)
	}
	return &api.Bundle{Layout: layout.Name(), Files: files}, nil
}

func (s *Server) bundle(ctx context.Context, c *call) (*api.Bundle, error) {
	return s.roster.Bundle(ctx, c.caller())
}
