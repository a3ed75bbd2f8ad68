package controlplane

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func generated(l Layout) Bundle {
	b := Bundle{}
	for _, p := range l.parts {
		must.Do(p.complete(b, time.Now()))
	}
	return b
}

func dirWith(t *testing.T, b Bundle) string {
	dir := t.TempDir()
	must.Do(b.write(dir))
	return dir
}

// filesIn returns all that is under dir, the layout's or not.
func filesIn(dir string) Bundle {
	b := Bundle{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error { // a missing dir has no files
		if err == nil && !entry.IsDir() {
			b[path] = must.Get(os.ReadFile(filepath.Join(dir, path)))
		}
		return err
	})
	return b
}

func sameFiles(t *testing.T, got, want Bundle) {
	t.Helper()
	if wrong := got.without(want).with(want.without(got)).with(got.unlike(want)); len(wrong) > 0 {
		t.Fatalf("these are extra, missing or different: %s", wrong.paths())
	}
}

func TestBundleReadFromOneDirectoryInstallsInAnother(t *testing.T) {
	for _, l := range layouts {
		want := generated(l)
		from, to := dirWith(t, want.with(Bundle{"apiserver.key": []byte("its own")})), filepath.Join(t.TempDir(), "new")
		must.Equal(t, "layout", must.Get(Detect(from)).Name(), l.Name())
		b := must.Get(l.Read(from))
		must.Equal(t, "written", fmt.Sprint(must.Get(l.Install(to, b))), fmt.Sprint(want.paths()))
		sameFiles(t, filesIn(to), want)
		must.Equal(t, "mode", must.Get(os.Stat(filepath.Join(to, l.paths()[1]))).Mode(), 0o600)
		must.Equal(t, "written again", len(must.Get(l.Install(to, b))), 0)
	}
	_, err := Detect(t.TempDir())
	must.Fail(t, err, api.CodeInvalid, "neither")
}

func TestInstallChangesNothingUnlessEveryFileFits(t *testing.T) {
	b, other := generated(kubeadmLayout), generated(kubeadmLayout)
	for says, c := range map[string]struct{ disk, bundle Bundle }{
		"control plane's in sa.pub":  {Bundle{"sa.pub": other["sa.pub"]}, b},
		`"../ca.crt" is no file`:     {nil, b.with(Bundle{"../ca.crt": b["ca.crt"]})},
		"larger than 32 KiB":         {nil, b.with(Bundle{"encryption-config.yaml": make([]byte, MaxFileBytes+1)})},
		"ca.key is not the key of c": {Bundle{"ca.key": other["ca.key"]}, Bundle{"ca.crt": b["ca.crt"]}},
	} {
		dir := dirWith(t, c.disk)
		_, err := kubeadmLayout.Install(dir, c.bundle)
		must.Fail(t, err, api.CodeInvalid, says)
		sameFiles(t, filesIn(dir), c.disk)
	}
}

func TestDirectoryHasOneWriterAtATime(t *testing.T) {
	dir := t.TempDir()
	defer must.Get(lockDir(dir))()
	_, err := kubeadmLayout.Install(dir, generated(kubeadmLayout))
	must.Fail(t, err, api.CodeBusy, dir)
}

func TestFilesThatCannotWorkAreRefused(t *testing.T) {
	b, other := generated(kubeadmLayout), generated(kubeadmLayout)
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
		"sa.key is not a file of up to 32 KiB": {"sa.key": []byte(strings.Repeat("a", MaxFileBytes+1))},
		"ca.crt is not a file":                 {"ca.crt/file": nil},
		"etcd is not a directory":              {"etcd": nil},
	} {
		_, err := kubeadmLayout.Read(dirWith(t, files))
		must.Fail(t, err, api.CodeInvalid, says)
	}
	_, err := k3sLayout.Read(dirWith(t, Bundle{"tls/server-ca.crt": b["ca.crt"]}))
	must.Fail(t, err, api.CodeInvalid, "without tls/server-ca.key")

	rotating := b.with(Bundle{"sa.pub": []byte(string(other["sa.pub"]) + string(b["sa.pub"]))})
	sameFiles(t, must.Get(kubeadmLayout.Read(dirWith(t, rotating))), rotating)
}
