package output

import (
	"os"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/names"
)

// Secrets returns the secrets that the directory holds. The agent's state has no copy of them. A secret that cannot be
// read is left out, which makes the server send it again.
func (d Dir) Secrets() api.Secrets {
	secrets := api.Secrets{}
	entries, _ := os.ReadDir(d.abs(secretsDir))
	for _, entry := range entries {
		key := entry.Name()
		if !entry.Type().IsRegular() || names.CheckSecretKey(key) != nil {
			continue
		}
		if value, err := os.ReadFile(d.abs(secretsDir + key)); err == nil {
			secrets[key] = value
		}
	}
	return secrets
}

func isSecret(path string) bool { return strings.HasPrefix(path, secretsDir) }

func secretFiles(secrets api.Secrets) []file {
	var files []file
	for _, key := range secrets.Keys() {
		files = append(files, file{secretsDir + key, string(secrets[key])})
	}
	return files
}

// withUnlistedSecrets extends a list of files with the secrets that are on disk but not in the list. A secret that was
// written just before a crash is not listed, and must still be removed when the server deletes it.
func (d Dir) withUnlistedSecrets(listed []state.File) []state.File {
	all := slices.Clone(listed)
	for _, key := range d.Secrets().Keys() {
		path := secretsDir + key
		if !slices.ContainsFunc(listed, func(f state.File) bool { return f.Path == path }) {
			all = append(all, state.File{Path: path})
		}
	}
	return all
}
