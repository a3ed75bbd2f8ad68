package agent

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/controlplane"
)

// bundleInstaller gives a member with role controlplane the CAs and keys that all control-plane machines share. It
// never replaces a file. Once a file exists, it belongs to kubeadm or k3s.
type bundleInstaller struct {
	dir    string
	log    *slog.Logger
	state  *savedState
	conn   *connection
	files  *fileWriter
	joiner *joiner
}

// isMissing reports whether the member needs the bundle, and lacks at least one of its files.
func (b *bundleInstaller) isMissing() bool {
	if b.state.Plan.Role != api.RoleControlPlane {
		return false
	}
	if len(b.state.Bundle) == 0 {
		return true
	}

	return slices.ContainsFunc(b.state.Bundle, func(path string) bool {
		_, err := os.Stat(filepath.Join(b.dir, path))
		return err != nil
	})
}

func (b *bundleInstaller) installIfMissing(ctx context.Context) error {
	if !b.isMissing() {
		return nil
	}

	bundle, err := b.fetch(ctx)
	if err != nil {
		return err
	}
	layout, err := controlplane.LayoutNamed(bundle.Layout)
	if err != nil {
		return err
	}
	written, err := layout.Install(b.dir, bundle.Files)
	if err != nil {
		return err
	}
	for i, path := range written {
		written[i] = filepath.Join(b.dir, path)
	}

	next := b.state.draft()
	next.Bundle = slices.Sorted(maps.Keys(bundle.Files))
	b.files.recordChanges(next, written)
	b.log.Info("got the control plane's keys", "layout", bundle.Layout, "dir", b.dir)
	return b.state.commit(next)
}

// fetch asks for the bundle. If the grant requires fresh evidence first, fetch presents the evidence and asks again.
func (b *bundleInstaller) fetch(ctx context.Context) (*api.Bundle, error) {
	bundle, err := b.conn.server.Bundle(ctx, b.state.syncProof())
	if api.CodeOf(err) != api.CodeReattest {
		return bundle, err
	}

	if err := b.joiner.reattest(ctx, nil); err != nil {
		return nil, err
	}
	return b.conn.server.Bundle(ctx, b.state.syncProof())
}
