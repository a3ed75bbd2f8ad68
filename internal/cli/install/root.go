package install

import (
	"os/exec"
	"path/filepath"
)

// Root is the absolute path of a directory that is used in place of "/". The empty Root is the machine itself.
type Root string

// Path returns the location under the root of one of the machine's absolute paths.
func (r Root) Path(path string) string { return filepath.Join(string(r), path) }

// isHost reports whether r is the machine itself.
func (r Root) isHost() bool { return r == "" }

// exists reports whether one of the machine's paths exists under the root.
func (r Root) exists(path string) bool { return fileExists(r.Path(path)) }

// findProgram returns the path of a program in the usual directories under the root, or "" if it is not there.
func (r Root) findProgram(name string) string {
	for _, dir := range []string{"/usr/local/bin", "/usr/bin", "/bin", "/opt/bin"} {
		if path, err := exec.LookPath(r.Path(dir + "/" + name)); err == nil {
			return path
		}
	}
	return ""
}

// locate is like Path, for a path that was read from a file under the root, and that may already include the root.
func (r Root) locate(path string) string {
	if r.isHost() || isWithin(path, string(r)) {
		return path
	}
	return r.Path(path)
}
