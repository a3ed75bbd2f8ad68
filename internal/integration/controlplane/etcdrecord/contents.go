package etcdrecord

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/muster-k8s/muster/internal/integration/controlplane"
)

// contents is the plaintext of a record: files, by the names that the format gives them. Both layouts use k3s's JSON.
// Names that the layout does not know are kept, because a newer k3s may have stored them.
type contents map[string]file

type file struct {
	// Timestamp is when this content was stored in the record. k3s replaces an older file on disk, and refuses to
	// start if the file on disk is newer and different.
	Timestamp time.Time
	Content   []byte
}

// UnmarshalJSON also accepts the form that older releases of k3s wrote, which is the content alone.
func (f *file) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		return json.Unmarshal(data, &f.Content)
	}
	type fileWithoutMethods file
	return json.Unmarshal(data, (*fileWithoutMethods)(f))
}

func parseContents(plaintext []byte) (contents, error) {
	var parsed contents
	if err := json.Unmarshal(plaintext, &parsed); err != nil || len(parsed) == 0 {
		// The decoder's error is left out, because it could quote a private key.
		return nil, errors.New("its decrypted content is not a set of files")
	}
	return parsed, nil
}

// bundle returns the files that belong to the layout and are not empty.
func (c contents) bundle(layout controlplane.Layout) controlplane.Bundle {
	files := controlplane.Bundle{}
	for _, path := range layout.Paths() {
		if content := c[formatOf(layout).fileName(path)].Content; len(content) > 0 {
			files[path] = content
		}
	}
	return files
}

// with returns a copy of the contents in which the given files are added or replaced, and have the current time.
func (c contents) with(layout controlplane.Layout, files controlplane.Bundle) contents {
	changed := contents{}
	maps.Copy(changed, c)
	for path, content := range files {
		changed[formatOf(layout).fileName(path)] = file{Timestamp: time.Now().UTC(), Content: content}
	}
	return changed
}

// merge returns c together with the files that only other has. It also returns the names of the files that both have
// with different content.
func (c contents) merge(other contents) (merged contents, differing []string) {
	merged = maps.Clone(other)
	maps.Copy(merged, c)
	for _, name := range slices.Sorted(maps.Keys(other)) {
		if !bytes.Equal(merged[name].Content, other[name].Content) {
			differing = append(differing, name)
		}
	}
	return merged, differing
}
