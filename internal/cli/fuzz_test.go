package cli

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/textfile"
	"github.com/muster-k8s/muster/test/must"
)

// seedWith adds a kind's sample in every form, and returns the kind.
func seedWith(f *testing.F, name string) fileKind {
	kind := fileKinds(f)[name]
	for _, how := range slices.Sorted(maps.Keys(forms)) {
		f.Add(forms[how](kind.sample))
	}
	return kind
}

func FuzzConfiguration(f *testing.F) {
	seedWith(f, "configuration")
	f.Add(`{"dataDir": "/d", "max_restarts": 2, "log-level": "warn", ` +
		`"service": ["a=b:1"], "relay": &a ["r:1"], "advertise": *a}`)
	f.Fuzz(func(t *testing.T, content string) {
		path := tempFile(t, content)
		var flags serverFlags
		cmd := new(cobra.Command)
		flags.register(cmd)
		must.Do(cmd.Flags().Parse([]string{"--listen", "given"}))
		if err := loadConfig(cmd.Flags(), path); err != nil {
			must.Fail(t, err, "", path)
		}
		must.Equal(t, "what the command line said", flags.Listen, "given")
		must.Equal(t, "another configuration", flags.config, "")
		must.Equal(t, "a negative age", flags.auditAge < 0, false)
	})
}

// If a name in a keep-list is misread, prune forgets that member.
func FuzzKeepList(f *testing.F) {
	seedWith(f, "keep-list")
	f.Add("NAME   STATUS\n\"a\"\n")
	f.Fuzz(func(t *testing.T, content string) {
		read := func(content string) (map[string]bool, error) {
			cmd := new(cobra.Command)
			cmd.SetIn(strings.NewReader(content))
			return readKeepList(cmd, "-")
		}
		keep, err := read(content)
		if err != nil {
			must.Fail(t, err, "", "standard input")
			return
		}
		for _, line := range textfile.Lines(must.Get(textfile.Read(strings.NewReader(content), "", len(content)))) {
			if name := names.Normalize(line); names.CheckDNS(name) == nil && !keep[name] {
				t.Errorf("%s is not kept", name)
			}
		}
		again := must.Get(read(strings.Join(slices.Collect(maps.Keys(keep)), "\n")))
		must.Equal(t, "written out and read again", maps.Equal(again, keep), true)
	})
}

func FuzzClaims(f *testing.F) {
	claims := seedWith(f, "claims")
	f.Add(fileKinds(f)["JWT"].sample)
	f.Add(string(must.Get(json.Marshal(api.Member{ID: "i", Claims: json.RawMessage(`{"a": [1.5, {"b": null}]}`)}))))
	f.Fuzz(func(t *testing.T, content string) {
		path := tempFile(t, content)
		if object, err := claims.read(path); err != nil {
			must.Fail(t, err, "", path)
		} else {
			must.Equal(t, "there are claims", len(must.Get(rule.ParseClaims([]byte(object))).Names()) > 0, true)
		}
	})
}

func FuzzAdminFile(f *testing.F) {
	seedWith(f, "admin.yaml")
	f.Fuzz(func(t *testing.T, content string) {
		path := tempFile(t, content)
		c, err := client.ReadCredentials(path)
		if err != nil {
			must.Fail(t, err, "", path)
			must.Equal(t, "the error quotes the key", strings.Contains(err.Error(), "PRIVATE KEY"), false)
			return
		}
		must.Equal(t, "it is whole", c.Kind == client.CredentialsKind && c.Pin != api.Pin{}, true)
	})
}

func FuzzAuditHeads(f *testing.F) {
	seedWith(f, "audit heads")
	head := api.AuditHead{Server: "a", Sequence: 1, Hash: string(api.KeyIDOf(nil))}
	f.Add(string(must.Get(json.Marshal(api.List[api.AuditHead]{Items: []api.AuditHead{head}}))))
	f.Fuzz(func(t *testing.T, content string) {
		// With no head, `audit verify` would accept a truncated log.
		if heads, err := readHeads(tempFile(t, content)); (err == nil) != (len(heads) > 0) {
			t.Fatalf("got %v, %v", heads, err)
		}
	})
}
