package controlplane

import (
	"bytes"
	"crypto"
	"fmt"
	"maps"
	"slices"

	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// MaxFileBytes limits each file of a bundle, so that the largest record fits one request to etcd.
const MaxFileBytes = 32 << 10

// Bundle holds files, by their slash-separated paths under the layout's directory.
type Bundle map[string][]byte

func (b Bundle) paths() []string { return slices.Sorted(maps.Keys(b)) }

func (b Bundle) has(path string) bool {
	_, ok := b[path]
	return ok
}

// without returns the files that other lacks.
func (b Bundle) without(other Bundle) Bundle {
	return b.where(func(path string) bool { return !other.has(path) })
}

// unlike returns the files that other has with another content.
func (b Bundle) unlike(other Bundle) Bundle {
	return b.where(func(path string) bool { return other.has(path) && !bytes.Equal(b[path], other[path]) })
}

// with returns the files of both, and other's where they differ.
func (b Bundle) with(other Bundle) Bundle {
	both := Bundle{}
	maps.Copy(both, b)
	maps.Copy(both, other)
	return both
}

func (b Bundle) where(keep func(path string) bool) Bundle {
	kept := Bundle{}
	for path, content := range b {
		if keep(path) {
			kept[path] = content
		}
	}
	return kept
}

func (b Bundle) key(path string) (crypto.Signer, error) {
	key, err := pki.ParseKey(string(b[path]))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// lacks is the error for a missing file, if b has the one that needs it.
func (b Bundle) lacks(missing, neededBy string) error {
	if !b.has(neededBy) {
		return nil
	}
	return fmt.Errorf("%s is there without %s", neededBy, missing)
}

// check refuses added files that cannot work when they are laid over base. It
// passes over the parts that they leave alone, which another program may have written.
func (l Layout) check(base, added Bundle) error {
	for _, path := range added.paths() {
		switch size := len(added[path]); {
		case !slices.Contains(l.paths(), path):
			return fmt.Errorf("%q is no file of layout %s", path, l.name)
		case size == 0:
			return fmt.Errorf("%s is empty", path)
		case size > MaxFileBytes:
			return fmt.Errorf("%s is larger than %s", path, display.Size(MaxFileBytes))
		}
	}
	whole := base.with(added)
	for _, p := range l.parts {
		if !slices.ContainsFunc(p.paths(), added.has) {
			continue
		}
		if err := p.check(whole); err != nil {
			return err
		}
	}
	return nil
}
