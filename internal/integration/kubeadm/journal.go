package kubeadm

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/manifest"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const (
	maxFileBytes    = manifest.MaxBytes
	maxJournalBytes = 16 * maxFileBytes
)

// snapshot is the state of a file. The zero value is a file that does not exist.
type snapshot struct {
	Exists  bool        `json:"exists"`
	Content []byte      `json:"content,omitempty"`
	Mode    fs.FileMode `json:"mode,omitempty"`
}

func readSnapshot(path string, limit int) (snapshot, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return snapshot{}, nil
	}
	if err != nil {
		return snapshot{}, err
	}
	defer file.Close()

	info, err := file.Stat()
	if err != nil {
		return snapshot{}, err
	}
	content, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if err != nil {
		return snapshot{}, err
	}
	if len(content) > limit {
		return snapshot{}, api.Errorf(api.CodeTooLarge, "%s is larger than %s", path, display.Size(limit))
	}
	return snapshot{Exists: true, Content: content, Mode: info.Mode().Perm()}, nil
}

// privateFile returns the snapshot of a file that only its owner can read.
func privateFile(content []byte) snapshot {
	return snapshot{Exists: true, Content: content, Mode: 0o600}
}

// equal compares contents, and ignores modes.
func (s snapshot) equal(other snapshot) bool {
	return s.Exists == other.Exists && bytes.Equal(s.Content, other.Content)
}

// text returns the content without a byte order mark, and with "\n" for each line end.
func (s snapshot) text(path string) (string, error) {
	text, err := textfile.Read(bytes.NewReader(s.Content), path, maxFileBytes)
	if err != nil {
		return "", api.Errorf(api.CodeInvalid, "%v", err)
	}
	return text, nil
}

// writeTo gives the file at path this state.
func (s snapshot) writeTo(path string) error {
	if !s.Exists {
		_, err := atomicfile.Remove(path)
		return err
	}
	if err := atomicfile.Write(path, s.Content); err != nil {
		return err
	}
	return os.Chmod(path, s.Mode)
}

// fileEdit is the change of one file.
type fileEdit struct {
	Path string `json:"path"`
	// Original is the state that a rollback restores.
	Original snapshot `json:"original"`
	Wanted   snapshot `json:"wanted"`

	// found is the file's state when the plan was made. It differs from Original only after a run was killed.
	found snapshot
}

func (e fileEdit) changes() bool    { return !e.Wanted.equal(e.Original) }
func (e fileEdit) needsWrite() bool { return !e.Wanted.equal(e.found) }

// restore undoes the edit. It does not overwrite a change that another program has made in the meantime.
func (e fileEdit) restore() error {
	current, err := readSnapshot(e.Path, maxFileBytes)
	switch {
	case err != nil || current.equal(e.Original):
		return err
	case current.equal(e.Wanted) || current.equal(e.found):
		return e.Original.writeTo(e.Path)
	}
	return fmt.Errorf("another program has changed %s in the meantime", e.Path)
}

// journal is saved before the first file changes, and removed when the change is verified or rolled back. It holds
// private keys.
type journal struct {
	// Edits are in the order of writing, so the manifest is last.
	Edits []fileEdit `json:"edits"`
	// OldProcess is the API server process that must end before the edits are in force.
	OldProcess processID `json:"oldProcess,omitempty"`
	// NewDir is the directory of muster's files, if it did not exist before.
	NewDir string `json:"newDir,omitempty"`
}

// readJournal returns the journal of a run that was killed, or an empty journal.
func readJournal(path string) (journal, error) {
	saved, err := readSnapshot(path, maxJournalBytes)
	if err != nil || !saved.Exists {
		return journal{}, err
	}

	var j journal
	if err := json.Unmarshal(saved.Content, &j); err != nil || len(j.Edits) == 0 {
		return journal{}, api.Errorf(api.CodeInvalid, "%s, the record of an interrupted run, is damaged", path).
			WithHint("check that the API server works, remove that file, and run the command again")
	}

	// If something else has rewritten the manifest since, such as `kubeadm upgrade`, the originals are out of date.
	pod := j.manifest()
	current, err := readSnapshot(pod.Path, maxFileBytes)
	if err != nil || (!current.equal(pod.Original) && !current.equal(pod.Wanted)) {
		return journal{}, err
	}
	return j, nil
}

func (j journal) manifest() fileEdit { return j.Edits[len(j.Edits)-1] }

func (j journal) save(path string) error {
	content, err := json.Marshal(j)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, content)
}

// beginEdit reads a file, and returns an edit that changes nothing yet. If the journal's run wrote the file, the edit
// starts from the state before that run.
func (j journal) beginEdit(path string) (fileEdit, error) {
	found, err := readSnapshot(path, maxFileBytes)
	if err != nil {
		return fileEdit{}, err
	}

	original := found
	for _, earlier := range j.Edits {
		if earlier.Path == path && earlier.Wanted.equal(found) {
			original = earlier.Original
		}
	}
	return fileEdit{Path: path, Original: original, Wanted: original, found: found}, nil
}

// checkUnchanged fails if a file has changed since the plan was made, for example while the user was reading the plan.
func (j journal) checkUnchanged() error {
	for _, edit := range j.Edits {
		current, err := readSnapshot(edit.Path, maxFileBytes)
		if err != nil {
			return err
		}
		if !current.equal(edit.found) {
			return fmt.Errorf("%s has changed since the plan was made. Nothing was changed; run the command again",
				edit.Path)
		}
	}
	return nil
}

func (j journal) write() error {
	for _, edit := range j.Edits {
		if !edit.needsWrite() {
			continue
		}
		if err := edit.Wanted.writeTo(edit.Path); err != nil {
			return err
		}
	}
	return nil
}

// restore undoes the edits, starting with the manifest. It stops at the first failure, so that it never removes a file
// that the manifest still names.
func (j journal) restore() error {
	for _, edit := range slices.Backward(j.Edits) {
		if !edit.changes() && !edit.needsWrite() {
			continue
		}
		if err := edit.restore(); err != nil {
			return err
		}
	}

	j.removeNewDir()
	return nil
}

func (j journal) removeNewDir() {
	if j.NewDir != "" {
		_ = os.Remove(j.NewDir) // The directory stays if something else has been put there.
	}
}
