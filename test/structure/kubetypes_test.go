package structure

import (
	"slices"
	"testing"
)

// client-go's generated clients register every Kubernetes type, which makes the binary much larger.
func TestBinaryLinksOnlyTheKubernetesTypesInUse(t *testing.T) {
	for pkg, imports := range importGraph("cmd/muster") {
		if slices.Contains(imports, "k8s.io/client-go/kubernetes/scheme") {
			t.Errorf("the binary links %s; use internal/lib/kubeclient instead", pkg)
		}
	}
}
