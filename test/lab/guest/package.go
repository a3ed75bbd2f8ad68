package guest

import (
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/muster-k8s/muster/test/lab"
)

// packageMutex lets only one test build the package.
var packageMutex sync.Mutex

// Package returns the path of the .deb that tools/dist makes from this source tree. It builds the package once for all
// tests of the process.
func Package(t lab.T) string {
	t.Helper()
	packageMutex.Lock()
	defer packageMutex.Unlock()

	dir := distDir()
	pattern := filepath.Join(dir, "*.deb")
	if found, _ := filepath.Glob(pattern); found != nil {
		return found[0]
	}

	defer logDuration(t, "building the package", time.Now())
	root, binary := repositoryRoot(t), filepath.Join(dir, "muster")
	build := lab.Cmd("go", "-C", root, "build", "-ldflags", "-s -w", "-o", binary, "./cmd/muster")
	build.Env = []string{"CGO_ENABLED=0"}
	build.Run(t)
	lab.Cmd("go", "-C", root, "run", "./tools/dist", dir, binary).Run(t)

	found, _ := filepath.Glob(pattern)
	if found == nil {
		t.Fatalf("tools/dist wrote no .deb into %s", dir)
	}
	return found[0]
}

// Binary returns the path of the program that is in [Package].
func Binary(t lab.T) string {
	t.Helper()
	Package(t)
	return filepath.Join(distDir(), "muster")
}

// distDir is in the sandbox, which removes it after the last test.
func distDir() string { return filepath.Join(os.TempDir(), "dist") }

// Install copies a .deb to the guest, and installs it with dpkg. It keeps configuration files that a test has changed.
func (g *Guest) Install(t lab.T, deb string) {
	t.Helper()
	defer logDuration(t, "installing the package", time.Now())
	g.WriteFile(t, "/run/package.deb", lab.ReadFile(t, deb))
	g.Run(t, "dpkg --force-confold --install /run/package.deb && rm /run/package.deb")
}
