package controlplane_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/controlplane"
	"github.com/muster-k8s/muster/test/must"
)

// A server's bundle is installed whole and in its directory, or not at all.
func FuzzBundle(f *testing.F) {
	b := generate(controlplane.Kubeadm)
	f.Add("ca.crt", b["ca.crt"], "ca.key", b["ca.key"])
	f.Add("sa.pub", b["ca.crt"], "sa.key", b["ca.key"])
	f.Add("ca.crt", b["ca.crt"], "../ca.key", b["ca.key"])
	f.Fuzz(func(t *testing.T, path string, content []byte, otherPath string, other []byte) {
		given, parent := Bundle{path: content, otherPath: other}, t.TempDir()
		dir := filepath.Join(parent, "pki")
		if _, err := controlplane.Kubeadm.Install(dir, given); err != nil {
			must.Fail(t, err, api.CodeInvalid)
			must.Equal(t, "files", len(must.Get(os.ReadDir(parent))), 0)
		} else {
			sameFiles(t, must.Get(controlplane.Kubeadm.Read(dir)), given)
		}
	})
}
