package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/dirlock"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const (
	stateFile     = "state.json"
	maxStateBytes = 16 << 20
)

// Dir is the absolute path of an agent's state directory.
type Dir string

func (d Dir) path(file string) string { return filepath.Join(string(d), file) }

// Lock creates the directory, and keeps other agents out until unlock is called or the process ends.
func (d Dir) Lock() (unlock func(), err error) {
	if err := atomicfile.MkdirAll(string(d)); err != nil {
		return nil, fmt.Errorf("cannot create the state directory: %w; choose another with --state-dir", err)
	}

	unlock, err = dirlock.Lock(string(d))
	if errors.Is(err, dirlock.ErrHeld) {
		return nil, fmt.Errorf("the state directory %s is in use by another muster agent; "+
			"stop that agent, or choose another directory with --state-dir", d)
	}
	return unlock, err
}

// Running reports whether an agent holds the lock.
func (d Dir) Running() bool { return dirlock.Held(string(d)) }

// Load returns the saved state, or nil if there is none.
func (d Dir) Load() (*State, error) {
	path := d.path(stateFile)
	content, err := textfile.ReadFile(path, maxStateBytes)
	_, isFileSystemError := errors.AsType[*fs.PathError](err)

	switch {
	case err == nil:
		return Decode([]byte(content), path)
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case isFileSystemError:
		return nil, err
	default: // The file is too large, or is not text.
		return nil, Damaged(path)
	}
}

// Save returns once the state is on disk.
func (d Dir) Save(s *State) error {
	data, err := s.Encode()
	if err == nil {
		err = atomicfile.Write(d.path(stateFile), data)
	}
	if err != nil {
		return fmt.Errorf("cannot save the agent's state: %w", err)
	}
	return nil
}

// Remove deletes the extra files, the output files that the state lists, and the state itself. It also deletes each
// directory that becomes empty, including the state directory. It deletes nothing outside the state directory.
func (d Dir) Remove(s *State, extraFiles ...string) error {
	unlock, err := d.Lock()
	if err != nil {
		return err
	}
	defer unlock()

	// The state is deleted last, so that an interrupted removal can be repeated.
	files := slices.Clone(extraFiles)
	for _, f := range s.Files {
		files = append(files, f.Path)
	}
	files = append(files, string(WaitingNote), string(LinkNote), stateFile)

	for _, file := range files {
		if !filepath.IsLocal(file) {
			continue
		}
		if _, err := atomicfile.Remove(d.path(file)); err != nil {
			return err
		}
		_ = os.Remove(filepath.Dir(d.path(file))) // This fails as long as the directory has other files.
	}
	return nil
}

// FindOutput returns the files in the directory that have the names of an agent's output, whether or not the state
// lists them. The paths are relative to the directory.
func (d Dir) FindOutput() []string {
	var found []string
	for _, pattern := range []string{"pki/*", "secrets/*", "k3s/*", "*.kubeconfig", "kubelet*.yaml", "node.env"} {
		matches, _ := fs.Glob(os.DirFS(string(d)), pattern) // The patterns are valid.
		found = append(found, matches...)
	}
	return found
}

// Note is the name of a small file in which a running agent leaves information for `muster agent status`.
type Note string

const (
	// WaitingNote says what the agent is waiting for.
	WaitingNote Note = ".waiting"
	// LinkNote holds the status of the agent's link, as JSON.
	LinkNote Note = ".link"
)

// WriteNote writes a note, or removes it if the content is "". It ignores errors, because the agent works without
// notes.
func (d Dir) WriteNote(note Note, content string) {
	path := d.path(string(note))
	if content == "" {
		_ = os.Remove(path)
		return
	}
	_ = os.WriteFile(path, []byte(content), 0o600)
}

// ReadNote returns the content of a note, or "" if the note is missing or unreadable.
func (d Dir) ReadNote(note Note) string {
	content, _ := textfile.ReadFile(d.path(string(note)), maxStateBytes)
	return content
}
