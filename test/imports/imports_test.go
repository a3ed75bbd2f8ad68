// Package imports keeps the project's imports running one way.
package imports

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/must"

	_ "github.com/muster-k8s/muster/internal/cli" // so that go test's cache sees every change
)

const module = "github.com/muster-k8s/muster/"

// layers runs from the top down. A package may import only from the layers
// below its own, and from its own directory.
var layers = [][]string{
	{"cmd/muster"},
	{"internal/cli"},
	{"internal/console"},
	{"internal/install", "internal/cloudinit", "internal/spoke"},
	{"internal/server", "internal/agent"},
	{"internal/bootstrap", "internal/hub", "internal/doctor", "internal/metrics"},
	{"client", "internal/roster", "internal/kube", "internal/relay", "internal/vault"},
	{"internal/grant", "internal/keyset", "internal/secret", "internal/transport", "internal/link", "internal/callback", "internal/controlplane", "internal/peers"},
	{"internal/evidence", "internal/ledger", "internal/k3s", "internal/datastore", "internal/backup"},
	{"internal/pki", "internal/rule", "internal/manifest", "internal/command", "internal/store", "internal/audit", "internal/seal", "internal/host", "internal/kubeconfig"},
	{"api", "internal/names", "internal/text", "internal/atomicfile", "internal/dirlock", "internal/gcpace", "internal/backoff", "internal/load", "internal/stagger", "internal/clock", "internal/version"},
}

func list(format string, packages ...string) []string {
	out := must.Get(exec.Command("go", append([]string{"list", "-f", format}, packages...)...).Output())
	return strings.Split(strings.TrimSpace(strings.ReplaceAll(string(out), module, "./")), "\n")
}

func place(t *testing.T, pkg string) (layer int, root string) {
	for i, roots := range layers {
		for _, root := range roots {
			if strings.HasPrefix(pkg+"/", "./"+root+"/") {
				return i, root
			}
		}
	}
	t.Fatalf("%s is in no layer", pkg)
	return 0, ""
}

func TestImportsRunDownward(t *testing.T) {
	for _, line := range list(`{{.ImportPath}} {{join .Imports " "}}`, "-deps", module+"cmd/muster") {
		pkg, imports, _ := strings.Cut(line, " ")
		for imported := range strings.FieldsSeq(imports) {
			if !strings.HasPrefix(imported, "./") {
				continue
			}
			from, fromRoot := place(t, pkg)
			if to, toRoot := place(t, imported); to <= from && toRoot != fromRoot {
				t.Errorf("%s imports %s, which is not below it", pkg, imported)
			}
		}
	}
}

func TestRosterHasNoNetwork(t *testing.T) {
	for _, line := range list(`{{.ImportPath}} {{join .Imports " "}}`, "-deps", module+"internal/roster") {
		words := strings.Fields(line)
		if strings.HasPrefix(words[0], "./internal/") && slices.Contains(words, "net/http") || strings.HasPrefix(words[0], "k8s.io/") {
			t.Errorf("the roster depends on %s", words[0])
		}
	}
}
