package outsidekey

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const maxRegistrationBytes = 64 << 10

// p11KitRegistries are the directories in which packages and the machine's owner register modules with p11-kit.
var p11KitRegistries = []string{"/etc/pkcs11/modules", "/usr/share/p11-kit/modules"}

// p11KitModuleDirs match the directories to which a registration's path may be relative, on the usual distributions.
var p11KitModuleDirs = []string{"/usr/lib/pkcs11", "/usr/lib64/pkcs11", "/usr/lib/*-linux-*/pkcs11"}

// modulePolicy decides which PKCS #11 modules may be loaded.
//
// Loading a module runs its code with the server's rights, and gives it the PIN. A URI can come from an administrator's
// request, and access to the API must not become control of the machine. So a module is loaded only if the machine's
// owner has chosen it: it is named in the server's own flags, or it is registered with p11-kit.
type modulePolicy struct {
	registries []string

	mu        sync.Mutex
	fromFlags []string
}

func (p *modulePolicy) allow(path string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fromFlags = append(p.fromFlags, path)
}

// resolve returns the file to load for a module-path. The result has no symbolic links, so a link that is changed after
// this check has no effect.
func (p *modulePolicy) resolve(path string) (string, error) {
	p.mu.Lock()
	fromFlags := slices.Clone(p.fromFlags)
	p.mu.Unlock()

	resolved, err := filepath.EvalSymlinks(path)
	if err != nil && slices.Contains(fromFlags, path) {
		return "", wrong("its module-path cannot be read: %v", err)
	}
	if err == nil {
		for _, allowed := range slices.Concat(fromFlags, p.registered()) {
			if target, _ := filepath.EvalSymlinks(allowed); target == resolved {
				return resolved, nil
			}
		}
	}

	// The same error covers a missing file, so that a request cannot find out which files the machine has.
	return "", wrong("its module-path is not a registered PKCS #11 module on the server").
		WithHint("check the path; to register the module, write the line `module: %s` "+
			"into a file %s/NAME.module on each server", path, p.registries[0])
}

// registered returns the possible paths of all registered modules. It skips the files that it cannot read.
func (p *modulePolicy) registered() []string {
	var modules []string
	for _, dir := range p.registries {
		files, _ := filepath.Glob(filepath.Join(dir, "*.module"))
		for _, file := range files {
			content, _ := textfile.ReadFile(file, maxRegistrationBytes)
			for _, line := range textfile.Lines(content) {
				if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == "module" {
					modules = append(modules, possiblePaths(strings.TrimSpace(value))...)
				}
			}
		}
	}
	return modules
}

func possiblePaths(module string) []string {
	if filepath.IsAbs(module) {
		return []string{module}
	}

	var paths []string
	for _, pattern := range p11KitModuleDirs {
		dirs, _ := filepath.Glob(pattern)
		for _, dir := range dirs {
			paths = append(paths, filepath.Join(dir, module))
		}
	}
	return paths
}
