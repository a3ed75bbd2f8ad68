package kubeconfig

import (
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

func FuzzParse(f *testing.F) {
	f.Add(must.Get(Config{Server: "https://api.example", ServerName: "kubernetes", CAs: "CA", Cert: "cert", Key: "key"}.Encode()))
	f.Add(must.Get(Config{Server: "https://api.example", Token: "token", File: "/etc/shadow"}.Encode()))
	f.Fuzz(func(t *testing.T, content []byte) {
		c, err := Parse(content)
		if err == nil && (!strings.HasPrefix(c.Host, "https://") || c.Insecure || c.ExecProvider != nil || c.AuthProvider != nil || c.CAFile+c.CertFile+c.KeyFile+c.BearerTokenFile != "") {
			t.Fatalf("got %v", c)
		}
	})
}
