package controlplane_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/controlplane"
	"github.com/muster-k8s/muster/internal/integration/controlplane/controlplanetest"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// Short names for what most tests use.
type Bundle = controlplane.Bundle

var (
	generate  = controlplanetest.Generate
	dirWith   = controlplanetest.DirWith
	filesIn   = controlplanetest.FilesIn
	sameFiles = controlplanetest.SameFiles
)

func TestBundleReadFromOneDirectoryInstallsInAnother(t *testing.T) {
	for _, l := range controlplane.Layouts {
		want := generate(l)
		from := dirWith(t, want.With(Bundle{"apiserver.key": []byte("its own")}))
		to := filepath.Join(t.TempDir(), "new")
		must.Equal(t, "layout", must.Get(controlplane.Detect(from)).Name(), l.Name())
		b := must.Get(l.Read(from))
		must.Equal(t, "written", fmt.Sprint(must.Get(l.Install(to, b))), fmt.Sprint(want.Paths()))
		sameFiles(t, filesIn(to), want)
		must.Equal(t, "mode", must.Get(os.Stat(filepath.Join(to, l.Paths()[1]))).Mode(), 0o600)
		must.Equal(t, "written again", len(must.Get(l.Install(to, b))), 0)
	}
	_, err := controlplane.Detect(t.TempDir())
	must.Fail(t, err, api.CodeInvalid, "neither")
}

func TestInstallChangesNothingUnlessEveryFileFits(t *testing.T) {
	b, other := generate(controlplane.Kubeadm), generate(controlplane.Kubeadm)
	tooLarge := make([]byte, controlplane.MaxFileBytes+1)
	for says, c := range map[string]struct{ disk, bundle Bundle }{
		"control plane's in sa.pub":  {Bundle{"sa.pub": other["sa.pub"]}, b},
		`"../ca.crt" is not a file`:  {nil, b.With(Bundle{"../ca.crt": b["ca.crt"]})},
		"larger than 32 KiB":         {nil, b.With(Bundle{"encryption-config.yaml": tooLarge})},
		"ca.key is not the key of c": {Bundle{"ca.key": other["ca.key"]}, Bundle{"ca.crt": b["ca.crt"]}},
	} {
		dir := dirWith(t, c.disk)
		_, err := controlplane.Kubeadm.Install(dir, c.bundle)
		must.Fail(t, err, api.CodeInvalid, says)
		sameFiles(t, filesIn(dir), c.disk)
	}
}

func TestDirectoryHasOneWriterAtATime(t *testing.T) {
	dir := t.TempDir()
	defer must.Get(controlplane.LockDir(dir))()
	_, err := controlplane.Kubeadm.Install(dir, generate(controlplane.Kubeadm))
	must.Fail(t, err, api.CodeBusy, dir)
}

func TestFilesThatCannotWorkAreRefused(t *testing.T) {
	b, other := generate(controlplane.Kubeadm), generate(controlplane.Kubeadm)
	leaf := pki.EncodeCerts(must.Get(pki.ReadCerts(lab.NewFactory(t).Device(t, "leaf")))...)
	for says, files := range map[string]Bundle{
		"ca.crt: one of its PEM blocks is cut": {"ca.crt": b["ca.crt"][:200]},
		"ca.key: it holds no private key":      {"ca.crt": b["ca.crt"], "ca.key": b["ca.crt"]},
		"ca.key is not the key of ca.crt":      {"ca.crt": b["ca.crt"], "ca.key": other["ca.key"]},
		"ca.key is there without ca.crt":       {"ca.key": b["ca.key"]},
		"ca.crt is not a CA's":                 {"ca.crt": []byte(leaf)},
		"sa.pub is there without sa.key":       {"sa.pub": b["sa.pub"]},
		"sa.pub does not hold the public key":  {"sa.key": b["sa.key"], "sa.pub": other["sa.pub"]},
		"encryption-config.yaml is empty":      {"encryption-config.yaml": nil},
		"sa.key is not a file of up to 32 KiB": {"sa.key": []byte(strings.Repeat("a", controlplane.MaxFileBytes+1))},
		"ca.crt is not a file":                 {"ca.crt/file": nil},
		"etcd is not a directory":              {"etcd": nil},
	} {
		_, err := controlplane.Kubeadm.Read(dirWith(t, files))
		must.Fail(t, err, api.CodeInvalid, says)
	}
	_, err := controlplane.K3s.Read(dirWith(t, Bundle{"tls/server-ca.crt": b["ca.crt"]}))
	must.Fail(t, err, api.CodeInvalid, "without tls/server-ca.key")

	rotating := b.With(Bundle{"sa.pub": []byte(string(other["sa.pub"]) + string(b["sa.pub"]))})
	sameFiles(t, must.Get(controlplane.Kubeadm.Read(dirWith(t, rotating))), rotating)
}
