package cluster

import (
	"cmp"
	"path/filepath"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/controlplane"
)

// ReadBundle returns the files that a member of role controlplane gets. It reads the directory each time, so the store
// never holds these keys, and a new machine gets what the other control-plane machines have now.
func (s *Setup) ReadBundle() (*api.Bundle, error) {
	if s.flags.ControlPlaneDir == "" && (s.flags.CAKey == "" || s.HasOutsideKey()) {
		return nil, noBundle("the server has no --controlplane-dir to take the control plane's keys from")
	}
	dir := cmp.Or(s.flags.ControlPlaneDir, filepath.Dir(s.flags.CAKey))

	var files controlplane.Bundle
	layout, err := controlplane.Detect(dir)
	if err == nil {
		files, err = layout.Read(dir)
	}
	if err != nil {
		return nil, noBundle("the server cannot read the control plane's keys: %v", err)
	}
	return &api.Bundle{Layout: layout.Name(), Files: files}, nil
}

func noBundle(format string, args ...any) error {
	return api.Errorf(api.CodeUnavailable, format, args...).
		WithHint("run a server on a control-plane machine, " +
			"with --controlplane-dir set to kubeadm's pki directory or k3s's server directory")
}
