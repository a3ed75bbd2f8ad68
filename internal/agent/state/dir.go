package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/dirlock"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const (
	stateFile     = "state.json"
	maxStateBytes = 16 << 20
)

// Dir is an agent's state directory, as an absolute path.
type Dir string

func (d Dir) path(file string) string { return filepath.Join(string(d), file) }

// Lock creates the directory, and keeps other agents out until unlock is
// called or the process ends.
func (d Dir) Lock() (unlock func(), err error) {
	if err := atomicfile.MkdirAll(string(d)); err != nil {
		return nil, fmt.Errorf("cannot create the state directory: %w; choose another with --state-dir", err)
	}
	if unlock, err = dirlock.Lock(string(d)); errors.Is(err, dirlock.ErrHeld) {
		return nil, fmt.Errorf("the state directory %s is in use by another muster agent; stop that one, or choose another with --state-dir", d)
	}
	return unlock, err
}

// Running reports whether an agent holds the lock.
func (d Dir) Running() bool { return dirlock.Held(string(d)) }

// Load returns the saved state, or nil if there is none.
func (d Dir) Load() (*State, error) {
	content, err := textfile.ReadFile(d.path(stateFile), maxStateBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return nil, err
	} else if err != nil {
		return nil, Damaged(d.path(stateFile))
	}
	return Decode([]byte(content), d.path(stateFile))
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

// Note is something that a running agent leaves for `muster agent status`.
type Note string

// The notes: what the agent waits for, and the JSON of its link.
const (
	Waiting Note = ".waiting"
	Link    Note = ".link"
)

// Leave leaves a note, or with "" takes it away. It is a courtesy, so failing to is no error.
func (d Dir) Leave(note Note, content string) {
	if content == "" {
		_ = os.Remove(d.path(string(note)))
	} else {
		_ = os.WriteFile(d.path(string(note)), []byte(content), 0o600)
	}
}

// Read returns a note, or "".
func (d Dir) Read(note Note) string {
	content, _ := textfile.ReadFile(d.path(string(note)), maxStateBytes)
	return content
}

// Remove deletes the state, the output that it lists and the named files, and
// then the directory, unless something else is in it.
func (d Dir) Remove(s *State, more ...string) error {
	unlock, err := d.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	for _, f := range s.Files {
		more = append(more, f.Path)
	}
	for _, file := range append(more, string(Waiting), string(Link), stateFile) {
		if !filepath.IsLocal(file) {
			continue
		}
		if _, err := atomicfile.Remove(d.path(file)); err != nil {
			return err
		}
		_ = os.Remove(filepath.Dir(d.path(file))) // it goes with its last file
	}
	return nil
}
