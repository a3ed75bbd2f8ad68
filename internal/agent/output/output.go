// Package output turns a member's certificates and plan into what its
// programs read: for a node, the files of the kubelet or of k3s.
package output

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
)

// Content is everything that an output is made from. Its names have been checked.
type Content struct {
	// Agent is set for a cluster.
	Member, Agent string
	Services      []string
	Node          api.Node
	Trust         []api.Trust
	// Credentials has one entry for each profile of the plan.
	Credentials    []Credential
	Secrets        api.Secrets
	BootstrapToken string

	// base is the file of the kubelet's configuration, if it is not the cluster's.
	base string
	// root stands for "/".
	root string
}

// Credential is a profile's certificate, then its key. PEM is empty while the
// agent holds none; the output then leaves what it has.
type Credential struct {
	Profile api.Profile
	PEM     string
}

// Complete reports whether there is a certificate for every profile.
func (c Content) Complete() bool {
	return !slices.ContainsFunc(c.Credentials, func(c Credential) bool { return c.PEM == "" })
}

func (c Content) has(profile string) bool {
	return slices.ContainsFunc(c.Credentials, func(c Credential) bool { return c.Profile.Name == profile })
}

// Digest identifies the content of a file.
func Digest(content string) string {
	sum := sha256.Sum256([]byte(content))
	return hex.EncodeToString(sum[:])
}

// Dir writes a node's files into the directory with this absolute path.
type Dir string

type file struct{ path, content string }

func (d Dir) abs(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(string(d), path)
}

func credentialPath(profile string) string { return "pki/" + profile + ".pem" }

func trustPath(keyset string) string {
	if keyset == api.KeysetKubernetes {
		return "pki/ca.crt"
	}
	return "pki/" + keyset + "-ca.crt"
}

// Credential returns what the directory holds for a profile, or "".
func (d Dir) Credential(profile string) string {
	content, _ := os.ReadFile(d.abs(credentialPath(profile))) // unreadable is as good as missing: it is issued anew
	return string(content)
}

// Sweep removes the keys and secrets that a crash left half written. The next
// write of such a file would too, but a revoked member makes none.
func (d Dir) Sweep() error {
	return errors.Join(atomicfile.Sweep(d.abs("pki")), atomicfile.Sweep(d.abs(secretsDir)))
}

// Written is what came of a [Dir.Write].
type Written struct {
	Files []state.File
	// Changed are the paths that differ from the last call's, or had to be mended.
	Changed []string
	// NeedsRestart is set if a file that the kubelet reads only at its start has new content.
	NeedsRestart bool
	// Stale says why the configuration is still the last call's. The
	// certificates are written all the same, or they would expire.
	Stale error
	// Lacks says why there are no files for k3s yet.
	Lacks error
}

// Write makes the directory hold the content, given the files of the last
// call. A file is written after those that it refers to.
func (d Dir) Write(content Content, before []state.File) (w Written, err error) {
	rendered, whole := append(credentialFiles(content), secretFiles(content.Secrets)...), content.Complete()
	if whole {
		var configs []file
		if configs, w.Stale = d.renderConfigs(content); w.Stale != nil && !slices.ContainsFunc(before, isKubeletConfig) {
			return w, w.Stale
		}
		rendered, whole = append(rendered, configs...), w.Stale == nil
	}
	var staleToken string // the file may hold a secret that was deleted
	if content.Node.Output == api.OutputK3s {
		var files []file
		if files, w.Lacks = k3sFiles(content); errors.Is(w.Lacks, errNoToken) {
			staleToken = filepath.Join(content.root, k3sToken)
		}
		rendered, whole = append(rendered, files...), whole && w.Lacks == nil
	}
	for _, f := range rendered {
		written, err := atomicfile.Update(d.abs(f.path), []byte(f.content))
		if err != nil {
			return w, fmt.Errorf("cannot write %s: %w", f.path, err)
		}
		// Comparing with before finds what was written just ahead of a crash.
		now := state.File{Path: f.path, Digest: Digest(f.content)}
		if w.Files = append(w.Files, now); written || !slices.Contains(before, now) {
			w.Changed = append(w.Changed, f.path)
		}
		if f.path == trustPath(api.KeysetKubernetes) || f.path == kubeletConfigPath || f.path == kubeconfigPath(api.ProfileKubelet) || filepath.IsAbs(f.path) {
			w.NeedsRestart = w.NeedsRestart || slices.ContainsFunc(before, func(old state.File) bool { return old.Path == now.Path && old != now })
		}
	}
	for _, old := range slices.Backward(d.withStraySecrets(before)) {
		switch {
		case slices.ContainsFunc(rendered, func(f file) bool { return f.path == old.Path }):
		case !whole && !isSecret(old.Path) && old.Path != staleToken:
			w.Files = append(w.Files, old)
		case filepath.IsLocal(old.Path) || old.Path == staleToken:
			if _, err := atomicfile.Remove(d.abs(old.Path)); err != nil {
				return w, err
			}
			w.Changed = append(w.Changed, old.Path)
		}
	}
	return w, nil
}

// Machine is a [Dir] on a machine that has more to say about it.
type Machine struct {
	Dir
	// Base is the file of the node's own that the kubelet's configuration builds
	// on, if any. An adopted node has its static pods, runtime and patches there.
	Base string
	// Root stands for "/" in the paths of k3s's files.
	Root string
}

// Write is [Dir.Write].
func (m Machine) Write(content Content, before []state.File) (Written, error) {
	content.base, content.root = m.Base, m.Root
	return m.Dir.Write(content, before)
}

func credentialFiles(content Content) (files []file) {
	for _, trust := range content.Trust {
		files = append(files, file{trustPath(trust.Keyset), trust.Bundle})
	}
	for _, c := range content.Credentials {
		if c.PEM != "" {
			files = append(files, file{credentialPath(c.Profile.Name), c.PEM})
		}
	}
	return files
}
