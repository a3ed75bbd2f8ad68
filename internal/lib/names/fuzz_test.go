package names

import (
	"net"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/test/must"
)

func FuzzNames(f *testing.F) {
	for _, seed := range []string{
		Random(), "Node-1.example", "0x7f000001", "10.1", "[2001:db8::1]:7443", "a_b.example.:1", "disk.key", "../x",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		name := Normalize(s)
		if CheckDNS(name) == nil && (validation.IsDNS1123Subdomain(name) != nil || net.ParseIP(name) != nil) {
			t.Errorf("%q is not a valid name for a Node", name)
		}
		must.Equal(t, "it is a label", CheckLabel(s) == nil, validation.IsDNS1123Label(s) == nil)
		if CheckSecretKey(s) == nil && (!filepath.IsLocal(s) || filepath.Base(s) != s || s != display.Printable(s)) {
			t.Errorf("%q is not a safe file name", s)
		}
		// An address goes into a proxy's CONNECT line, and into messages.
		if CheckAddress(s) == nil && (s != display.Printable(s) || strings.ContainsAny(s, " /")) {
			t.Errorf("%q is not a safe address", s)
		}
	})
}
