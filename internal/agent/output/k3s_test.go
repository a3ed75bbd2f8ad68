package output

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/k3s"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// writeK3sNode writes the files of a k3s node whose token is a secret.
func writeK3sNode(t *testing.T) (Machine, Content, Written) {
	m := Machine{Dir: Dir(t.TempDir()), Root: t.TempDir()}
	ca := pki.EncodeCerts(must.Get(pki.NewCA("k3s", time.Now())).Cert())
	content := Content{
		Member:  "a",
		Node:    api.Node{Output: api.OutputK3s, APIServer: "https://k3s.example:6443", ServerCA: ca},
		Secrets: api.Secrets{k3s.TokenKey: []byte("first")},
	}
	return m, content, must.Get(m.Write(content, nil))
}

func exists(m Machine, path string) bool {
	_, err := os.Stat(filepath.Join(m.Root, path))
	return err == nil
}

func TestNewK3sTokenAsksForARestartAndKeepsTheNodePassword(t *testing.T) {
	m, content, first := writeK3sNode(t)
	password := lab.ReadFile(t, filepath.Join(m.Root, k3sPasswordPath))
	must.Equal(t, "restart after the first write", first.NeedsRestart, false)

	content.Secrets[k3s.TokenKey] = []byte("second")
	second := must.Get(m.Write(content, first.Files))
	must.Equal(t, "restart after the change", second.NeedsRestart, true)
	must.Contain(t, lab.ReadFile(t, filepath.Join(m.Root, k3sTokenPath)), "second")
	must.Equal(t, "password", lab.ReadFile(t, filepath.Join(m.Root, k3sPasswordPath)), password)
}

func TestDeletedK3sTokenIsRemovedAndTheOtherFilesStay(t *testing.T) {
	m, content, first := writeK3sNode(t)

	content.Secrets = nil
	second := must.Get(m.Write(content, first.Files))
	must.Equal(t, "what is missing", second.Missing, errNoToken)
	must.Equal(t, "the token exists", exists(m, k3sTokenPath), false)
	must.Equal(t, "the drop-in exists", exists(m, k3sDropInPath), true)
	must.Equal(t, "the CA", lab.ReadFile(t, m.abs(k3sServerCAPath)), content.Node.ServerCA)
}
