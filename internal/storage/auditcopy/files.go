package auditcopy

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/storage/audit"
)

// files is the series of files that one server writes. After any error, the caller must open the series again.
type files struct {
	dir, writer string
	// heads has the last link of each chain that is safely on disk.
	heads map[string]audit.Head

	// number is that of the last file, and size is the length of that file.
	number int
	size   int64
	// isAppendable is false if there is no file yet, or if the last file has a defect.
	isAppendable bool
	// damage is set if the last file was changed after it was written.
	damage error
}

// openFiles finds out how far the server's copy has come. It changes no existing line. If the last file has a defect,
// the copy continues in a new file, from the last line before the defect.
func openFiles(dir, writer string) (*files, error) {
	f := &files{dir: dir, writer: writer, heads: map[string]audit.Head{}}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if owner, number := parseFileName(entry.Name()); owner == writer {
			f.number = max(f.number, number)
		}
	}
	if f.number == 0 {
		return f, nil
	}

	err = readFile(f.path(), func(l line) error {
		f.heads[l.Server] = l.Head
		return nil
	})
	switch {
	case errors.Is(err, errDamaged):
		f.damage = err
	case err == nil:
		f.isAppendable = true
	case !errors.Is(err, errTorn):
		return nil, err
	}
	return f, f.syncLast()
}

func (f *files) path() string { return filepath.Join(f.dir, fileName(f.writer, f.number)) }

// syncLast syncs the lines that an earlier process may have written and not synced.
func (f *files) syncLast() error {
	file, err := os.Open(f.path())
	if err != nil {
		return err
	}
	defer file.Close()

	info, err := file.Stat()
	if err != nil {
		return err
	}
	f.size = info.Size()
	return errors.Join(file.Sync(), atomicfile.SyncDir(f.dir))
}

// check returns an error if the last file was removed or changed, for example because its disk was unmounted.
func (f *files) check() error {
	if !f.isAppendable {
		return nil
	}
	info, err := os.Stat(f.path())
	if err == nil && info.Size() != f.size {
		return errors.New("another program has changed " + f.path())
	}
	return err
}

// append returns once the lines are on disk.
func (f *files) append(lines []line) error {
	if !f.isAppendable || f.size >= fileBytes {
		if err := f.startFile(); err != nil {
			return err
		}
	}
	content, err := encodeLines(lines)
	if err != nil {
		return err
	}

	file, err := os.OpenFile(f.path(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	if _, err = file.Write(content); err == nil {
		err = file.Sync()
	}
	if err != nil {
		// After a failed sync, the new lines can be read although they are not on disk. If they cannot be removed
		// either, the next call of openFiles deals with what is left.
		_ = file.Truncate(f.size)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}

	f.size += int64(len(content))
	for _, l := range lines {
		f.heads[l.Server] = l.Head
	}
	return nil
}

// startFile creates the next file, with a marker for the head of each chain.
func (f *files) startFile() error {
	var markers []line
	for _, server := range slices.Sorted(maps.Keys(f.heads)) {
		markers = append(markers, line{Server: server, Head: f.heads[server]})
	}
	header, headerErr := json.Marshal(fileHeader{Format: format, Writer: f.writer})
	body, bodyErr := encodeLines(markers)
	if err := errors.Join(headerErr, bodyErr); err != nil {
		return err
	}

	content := slices.Concat(header, []byte("\n"), body)
	f.number++
	f.size = int64(len(content))
	f.isAppendable = true
	return atomicfile.Write(f.path(), content)
}

func encodeLines(lines []line) ([]byte, error) {
	var content bytes.Buffer
	encoder := json.NewEncoder(&content)
	for _, l := range lines {
		if err := encoder.Encode(l); err != nil {
			return nil, err
		}
	}
	return content.Bytes(), nil
}
