package kubeconfig

import (
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

func FuzzParse(f *testing.F) {
	selfContained := Config{Server: "https://api.example", ServerName: "kubernetes", CAs: "CA", Cert: "c", Key: "k"}
	f.Add(must.Get(selfContained.Encode()))
	f.Add(must.Get(Config{Server: "https://api.example", Token: "token", File: "/etc/shadow"}.Encode()))
	f.Fuzz(func(t *testing.T, content []byte) {
		c, err := Parse(content)
		if err != nil {
			return
		}
		isInsecure := !strings.HasPrefix(c.Host, "https://") || c.Insecure
		runsProgram := c.ExecProvider != nil || c.AuthProvider != nil
		readsFile := c.CAFile+c.CertFile+c.KeyFile+c.BearerTokenFile != ""
		if isInsecure || runsProgram || readsFile {
			t.Fatalf("got %v", c)
		}
	})
}
