package output

import (
	"os"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/names"
)

const secretsDir = "secrets/"

// Secrets returns those that the directory holds. The state has no copy of them.
func (d Dir) Secrets() api.Secrets {
	all := api.Secrets{}
	entries, _ := os.ReadDir(d.abs(secretsDir)) // what cannot be read is as good as missing: it is sent again
	for _, entry := range entries {
		if key := entry.Name(); entry.Type().IsRegular() && names.CheckSecretKey(key) == nil {
			if value, err := os.ReadFile(d.abs(secretsDir + key)); err == nil {
				all[key] = value
			}
		}
	}
	return all
}

func isSecret(path string) bool { return strings.HasPrefix(path, secretsDir) }

func secretFiles(secrets api.Secrets) (files []file) {
	for _, key := range secrets.Keys() {
		files = append(files, file{secretsDir + key, string(secrets[key])})
	}
	return files
}

// withStraySecrets adds those that were written just ahead of a crash, so that they too can be removed.
func (d Dir) withStraySecrets(files []state.File) []state.File {
	for _, key := range d.Secrets().Keys() {
		if !slices.ContainsFunc(files, func(f state.File) bool { return f.Path == secretsDir+key }) {
			files = append(slices.Clip(files), state.File{Path: secretsDir + key})
		}
	}
	return files
}
