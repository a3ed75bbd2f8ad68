// Package binaries lets new machines download the muster program from the server.
//
// The server offers the program that it is running, and the builds of muster in --binary-dir. Those are for other CPU
// architectures, or are earlier versions that existing user data still names.
//
// A new machine has no key, and cannot verify the server's certificate. It therefore asks for a file by the SHA-256
// hash in its user data, and checks the hash itself. An administrator gets the hashes over the admin API.
package binaries

import (
	"cmp"
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/version"
)

const (
	// ownProgram is the running program, even after an upgrade has replaced the file from which it was started.
	ownProgram = "/proc/self/exe"
	// mainPackage identifies a build of muster. No other file is offered, because anyone can download what is.
	mainPackage = "github.com/muster-k8s/muster/cmd/muster"
	// maxFiles limits the entries of the directory.
	maxFiles = 256
)

// Catalog finds the files that the server offers. It notices changes in its directory without a restart.
type Catalog struct {
	// dir is "" if the server offers only its own program.
	dir string

	// mu guards known, and is held while a file is hashed, so that each file is hashed only once.
	mu    sync.Mutex
	known map[string]file
}

// file is what the catalog has learned about one path. It is valid until the file at that path changes.
type file struct {
	path string
	stat os.FileInfo
	// binary is nil if the file is not a build of muster for Linux.
	binary *api.Binary
}

// NewCatalog returns a catalog of the running program and of the builds in dir, which may be "".
func NewCatalog(dir string) (*Catalog, error) {
	c := &Catalog{dir: dir}
	if _, err := c.paths(); err != nil {
		return nil, api.Errorf(api.CodeInvalid, "%v", err).
			WithHint("name a directory that holds builds of muster, or leave out --binary-dir")
	}
	return c, nil
}

// paths returns the path of the running program, and then those of the directory's entries.
func (c *Catalog) paths() ([]string, error) {
	paths := []string{ownProgram}
	if c.dir == "" {
		return paths, nil
	}

	entries, err := os.ReadDir(c.dir)
	if err != nil {
		return paths, fmt.Errorf("cannot read --binary-dir: %w", err)
	}
	if len(entries) > maxFiles {
		return paths, fmt.Errorf("--binary-dir %s has more than %d entries", c.dir, maxFiles)
	}
	for _, entry := range entries {
		paths = append(paths, filepath.Join(c.dir, entry.Name()))
	}
	return paths, nil
}

// offered returns the builds of muster, starting with the running program. If some paths cannot be read, it returns the
// other builds together with an error.
func (c *Catalog) offered() ([]file, error) {
	c.mu.Lock()
	defer c.mu.Unlock()

	paths, err := c.paths()
	errs := []error{err}
	known := map[string]file{}
	var offered []file

	for _, path := range paths {
		f, err := c.examine(path)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		known[path] = f
		if f.binary != nil {
			offered = append(offered, f)
		}
	}

	c.known = known
	return offered, errors.Join(errs...)
}

// examine reads the file at path, unless it is known and has not changed.
func (c *Catalog) examine(path string) (file, error) {
	stat, err := os.Stat(path)
	if err != nil {
		return file{}, err
	}
	if known, ok := c.known[path]; ok && isUnchanged(known.stat, stat) {
		return known, nil
	}

	f := file{path: path, stat: stat}
	if stat.Mode().IsRegular() {
		f.binary, err = describe(path)
	}
	return f, err
}

func isUnchanged(before, now os.FileInfo) bool {
	return os.SameFile(before, now) && before.Size() == now.Size() && before.ModTime().Equal(now.ModTime())
}

// describe returns nil if the file is not a build of muster for Linux.
func describe(path string) (*api.Binary, error) {
	content, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer content.Close()

	binary := &api.Binary{Arch: runtime.GOARCH, Version: version.String()}
	if path != ownProgram {
		binary = readBuildInfo(content)
	}
	if binary == nil {
		return nil, nil
	}

	hash := sha256.New()
	if _, err := io.Copy(hash, content); err != nil {
		return nil, err
	}
	binary.SHA256 = hex.EncodeToString(hash.Sum(nil))
	return binary, nil
}

// readBuildInfo returns the architecture and the version that the Go toolchain recorded in a build of muster for Linux.
// It returns nil for any other file.
func readBuildInfo(content io.ReaderAt) *api.Binary {
	info, err := buildinfo.Read(content)
	if err != nil || info.Path != mainPackage {
		return nil
	}

	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	if settings["GOOS"] != "linux" {
		return nil
	}
	return &api.Binary{Arch: settings["GOARCH"], Version: cmp.Or(strings.Trim(info.Main.Version, "()"), "devel")}
}
