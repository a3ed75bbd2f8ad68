package output

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
)

// These paths are relative to the directory.
const (
	pkiDir            = "pki/"
	secretsDir        = "secrets/"
	nodeEnvPath       = "node.env"
	kubeletConfigPath = "kubelet.yaml"
)

func credentialPath(profile string) string { return pkiDir + profile + ".pem" }

func kubeconfigPath(profile string) string { return profile + ".kubeconfig" }

func trustPath(keyset string) string {
	if keyset == api.KeysetKubernetes {
		return pkiDir + "ca.crt"
	}
	return pkiDir + keyset + "-ca.crt"
}

// Dir is the absolute path of the directory that holds a member's files.
type Dir string

// Credential returns the PEM certificate and key that the directory holds for a profile. It returns "" if the file is
// missing or unreadable. In both cases, the agent orders a new certificate.
func (d Dir) Credential(profile string) string {
	content, _ := os.ReadFile(d.abs(credentialPath(profile)))
	return string(content)
}

// Write calls [Machine.Write] for a machine with the default settings.
func (d Dir) Write(content Content, previous []state.File) (Written, error) {
	return Machine{Dir: d}.Write(content, previous)
}

// Sweep removes the temporary files of keys and secrets that a crash has left behind. The next write of the same file
// would remove them too, but a revoked member never writes again.
func (d Dir) Sweep() error {
	return errors.Join(atomicfile.Sweep(d.abs(pkiDir)), atomicfile.Sweep(d.abs(secretsDir)))
}

// abs resolves a path that is either absolute or relative to the directory.
func (d Dir) abs(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(string(d), path)
}
