// Package controlplane gives the servers of one control plane the same CAs and
// keys. A [Layout] says which files those are, a [Bundle] holds them, and a
// [Record] keeps them encrypted in etcd.
package controlplane

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/muster-k8s/muster/api"
)

// Layout is the way in which one distribution keeps the files that its servers share.
type Layout struct {
	name string
	// parts starts with the cluster's CA, by which a directory is known.
	parts  []part
	format format
}

var kubeadmLayout = Layout{
	name: "kubeadm", format: kubeadmFormat{},
	parts: []part{
		authority{base: "ca", commonName: "kubernetes", keyOptional: true},
		authority{base: "front-proxy-ca", commonName: "front-proxy-ca", keyOptional: true},
		authority{base: "etcd/ca", commonName: "etcd-ca", keyOptional: true},
		signingKey{private: "sa.key", public: "sa.pub"},
		optional("encryption-config.yaml"),
	},
}

// No key is optional here: k3s replaces a CA whose key it does not find.
var k3sLayout = Layout{
	name: "k3s", format: k3sFormat{},
	parts: []part{
		authority{base: "tls/server-ca", commonName: "k3s-server-ca", dated: true},
		authority{base: "tls/client-ca", commonName: "k3s-client-ca", dated: true},
		authority{base: "tls/request-header-ca", commonName: "k3s-request-header-ca", dated: true},
		authority{base: "tls/etcd/server-ca", commonName: "etcd-server-ca", dated: true},
		authority{base: "tls/etcd/peer-ca", commonName: "etcd-peer-ca", dated: true},
		signingKey{private: "tls/service.key"},
		presharedKey("cred/ipsec.psk"),
		optional(passwdPath),
		optional("cred/encryption-config.json"),
		optional("cred/encryption-state.json"),
	},
}

var layouts = []Layout{kubeadmLayout, k3sLayout}

// LayoutNamed returns layout "kubeadm" or "k3s".
func LayoutNamed(name string) (Layout, error) {
	i := slices.IndexFunc(layouts, func(l Layout) bool { return l.name == name })
	if i < 0 {
		return Layout{}, invalid("there is no layout %q", name).WithHint("use kubeadm or k3s")
	}
	return layouts[i], nil
}

// Detect returns the layout whose cluster CA is in dir.
func Detect(dir string) (Layout, error) {
	i := slices.IndexFunc(layouts, func(l Layout) bool { return l.foundIn(dir) })
	if i < 0 {
		return Layout{}, invalid("%s has neither kubeadm's ca.crt nor k3s's tls/server-ca.crt", dir).
			WithHint("name kubeadm's pki directory, or k3s's server directory")
	}
	return layouts[i], nil
}

// Name returns what [LayoutNamed] takes.
func (l Layout) Name() string { return l.name }

// TokenFile returns the file in which the distribution keeps the token, or "".
func (l Layout) TokenFile(dir string) string { return l.format.tokenFile(dir) }

func (l Layout) foundIn(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, l.paths()[0]))
	return err == nil
}

func (l Layout) paths() (paths []string) {
	for _, p := range l.parts {
		paths = append(paths, p.paths()...)
	}
	return paths
}

func invalid(format string, args ...any) *api.Error {
	return api.Errorf(api.CodeInvalid, format, args...)
}
