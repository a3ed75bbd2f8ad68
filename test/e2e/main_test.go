// Package e2e runs the built muster binary, alone and together with real Kubernetes programs.
//
// Package lab starts the programs. This file has the helpers that most tests use, and each other file covers one
// topic. matrix_test.go, trial_test.go and writes_test.go together make every write to a disk or a store fail in turn.
package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m.Run)) }

func startIssuer(t testing.TB) *issuer.Issuer {
	i := issuer.Start()
	t.Cleanup(i.Close)
	return i
}

func tempFile(t testing.TB, content string) string {
	return lab.WriteFile(t, filepath.Join(t.TempDir(), "file"), content)
}

// joinCommand returns an agent that joins once with a new ticket, and its state directory.
func joinCommand(t testing.TB, m *lab.Muster, grant, name string) (lab.Command, string) {
	dir := t.TempDir()
	return lab.Agent(dir, "--once", "--name", name, "--ticket-file", m.TicketFile(t, grant)), dir
}

// join joins once, and returns the state directory.
func join(t testing.TB, m *lab.Muster, grant, name string) string {
	t.Helper()
	command, dir := joinCommand(t, m, grant, name)
	command.Run(t)
	return dir
}

func kubeconfig(stateDir string) string { return filepath.Join(stateDir, "kubelet.kubeconfig") }

func certificate(stateDir, profile string) *x509.Certificate {
	path := filepath.Join(stateDir, "pki", profile+".pem")
	return must.Get(tls.LoadX509KeyPair(path, path)).Leaf
}

// fails runs a command, and checks its exit status and that its standard error contains each of says.
func fails(t testing.TB, command lab.Command, status int, says ...string) {
	t.Helper()
	result := command.Try()
	if result.Status != status {
		t.Fatalf("%s: exit status %d, want %d\n%s%s",
			strings.Join(command.Args, " "), result.Status, status, result.Stdout, result.Stderr)
	}
	must.Contain(t, result.Stderr, says...)
}
