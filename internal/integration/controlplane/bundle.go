package controlplane

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// MaxFileBytes limits each file of a bundle, so that the largest possible record fits in one request to etcd.
const MaxFileBytes = 32 << 10

// Bundle holds the contents of files. The keys are slash-separated paths, relative to the layout's directory.
type Bundle map[string][]byte

// Paths returns the paths of the files, sorted.
func (b Bundle) Paths() []string { return slices.Sorted(maps.Keys(b)) }

// Has reports whether the bundle has a file at the path.
func (b Bundle) Has(path string) bool {
	_, ok := b[path]
	return ok
}

// With returns the files of both bundles. For a path that both have, it takes the content from other.
func (b Bundle) With(other Bundle) Bundle {
	both := Bundle{}
	maps.Copy(both, b)
	maps.Copy(both, other)
	return both
}

// Without returns the files of b whose paths are not in other.
func (b Bundle) Without(other Bundle) Bundle {
	return b.filter(func(path string) bool { return !other.Has(path) })
}

// DifferentIn returns the files of b that other also has, but with different content.
func (b Bundle) DifferentIn(other Bundle) Bundle {
	return b.filter(func(path string) bool { return other.Has(path) && !bytes.Equal(b[path], other[path]) })
}

func (b Bundle) filter(keep func(path string) bool) Bundle {
	kept := Bundle{}
	for path, content := range b {
		if keep(path) {
			kept[path] = content
		}
	}
	return kept
}

// Check returns an error if the added files would not work together with the existing files. It skips each part of the
// layout to which nothing is added, because another program may have written that part in a form of its own.
func (l Layout) Check(existing, added Bundle) error {
	for _, path := range added.Paths() {
		switch size := len(added[path]); {
		case !slices.Contains(l.Paths(), path):
			return fmt.Errorf("%q is not a file of layout %s", path, l.name)
		case size == 0:
			return fmt.Errorf("%s is empty", path)
		case size > MaxFileBytes:
			return fmt.Errorf("%s is larger than %s", path, display.Size(MaxFileBytes))
		}
	}

	combined := existing.With(added)
	for _, part := range l.parts {
		if !slices.ContainsFunc(part.paths(), added.Has) {
			continue
		}
		if err := part.check(combined); err != nil {
			return err
		}
	}
	return nil
}
