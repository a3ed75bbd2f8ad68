package k3s

import (
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/must"
)

func FuzzToken(f *testing.F) {
	ca := pki.EncodeCerts(must.Get(pki.NewCA("ca", time.Now())).Cert())
	for _, token := range []string{"word", "a::b:c", "abcdef.0123456789abcdef"} {
		f.Add(token)
		f.Add(must.Get(Pin(token, ca)))
	}
	f.Fuzz(func(t *testing.T, token string) {
		if token == "" {
			return // The code that reads a token's file refuses an empty token.
		}
		password, err := Password(token)
		if err == nil && (password == "" || !strings.HasSuffix(token, password)) {
			t.Fatalf("got %q", password)
		}
		pinned, pinnedErr := Password(must.Get(Pin(token, ca)))
		if pinned != password || (pinnedErr == nil) != (err == nil) {
			t.Fatalf("got %q, %v, and in the full form %q, %v", password, err, pinned, pinnedErr)
		}
	})
}

func FuzzPasswd(f *testing.F) {
	seed := Passwd{{"old", "server", "server", "k3s:server"}, {"own", "node", "node", "k3s:agent"}}
	f.Add(seed.WithServer(`a,"b`), "new")
	f.Fuzz(func(t *testing.T, content []byte, password string) {
		before := ParsePasswd(content)
		if before.Server() == "" || strings.ContainsAny(password, "\r\n") { // a token is one line
			return
		}
		after := ParsePasswd(before.WithServer(password))
		must.Equal(t, "the server's password", after.Server(), password)
		must.Equal(t, "rows", len(after), len(before))
	})
}

func FuzzRecord(f *testing.F) {
	const passphrase, plaintext = "the token", "the files"
	f.Add(must.Get(SealRecord(passphrase, []byte(plaintext))))
	f.Fuzz(func(t *testing.T, value []byte) {
		if got, err := OpenRecord(passphrase, value); err == nil {
			must.Equal(t, "plaintext", string(got), plaintext)
		}
	})
}
