package client

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/test/must"
)

func writeAdminFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "admin.yaml")
	must.Do(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func asYAML(credentials Credentials) string { return string(must.Get(yaml.Marshal(credentials))) }

func TestOpenAcceptsAFileWithFieldsOfALaterVersion(t *testing.T) {
	root := newRoot()
	server := startServer(t, root, answerEmpty)
	path := writeAdminFile(t, asYAML(newCredentials(root, server.address))+"later: field\n")

	c := must.Get(Open(path))
	defer c.Close()

	must.Get(c.Status(t.Context()))
	must.Equal(t, "requests", len(server.received()), 1)
}

func TestErrorForABadFileNamesTheFileAndQuotesNoValue(t *testing.T) {
	valid := newCredentials(newRoot(), "127.0.0.1:1") // Open does not connect
	changed := func(change func(*Credentials)) string {
		credentials := valid
		change(&credentials)
		return asYAML(credentials)
	}
	const header = "apiVersion: muster/v1\nkind: AdminCredentials\n"

	for content, want := range map[string]string{
		"":                        "is empty",
		header:                    "has no pin",
		header + "pin: topsecret": "is damaged",
		asYAML(valid) + "#" + strings.Repeat("a", 64<<10):     "64 KiB",
		changed(func(c *Credentials) { c.Kind = "Config" }):   "not a muster server's admin.yaml",
		changed(func(c *Credentials) { c.APIVersion = "v1" }): "not a muster server's admin.yaml",
		changed(func(c *Credentials) { c.Key = "topsecret" }): "no private key",
		changed(func(c *Credentials) { c.Addresses = nil }):   "no address",
	} {
		path := writeAdminFile(t, content)
		_, err := Open(path)
		must.Fail(t, err, "", path, want)
		must.Equal(t, "the error quotes a value", strings.Contains(err.Error(), "topsecret"), false)
	}
}
