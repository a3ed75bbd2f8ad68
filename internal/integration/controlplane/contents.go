package controlplane

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"
)

// contents is a record's plaintext, in k3s's form for both layouts. It keeps
// the names that the layout does not know.
type contents map[string]file

type file struct {
	// Timestamp is when the record took this content. k3s replaces a file that
	// is older, and refuses to start with a different one that is newer.
	Timestamp time.Time
	Content   []byte
}

// UnmarshalJSON also reads the older form, which is the content alone.
func (f *file) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		return json.Unmarshal(data, &f.Content)
	}
	type fields file
	return json.Unmarshal(data, (*fields)(f))
}

func parseContents(plaintext []byte) (contents, error) {
	var c contents
	if err := json.Unmarshal(plaintext, &c); err != nil || len(c) == 0 {
		return nil, errors.New("what it decrypts to is not a set of files") // err might quote a key
	}
	return c, nil
}

func (c contents) bundle(l Layout) Bundle {
	b := Bundle{}
	for _, path := range l.paths() {
		if content := c[l.format.name(path)].Content; len(content) > 0 {
			b[path] = content
		}
	}
	return b
}

func (c contents) with(l Layout, b Bundle) contents {
	changed := contents{}
	maps.Copy(changed, c)
	for path, content := range b {
		changed[l.format.name(path)] = file{Timestamp: time.Now().UTC(), Content: content}
	}
	return changed
}

// merge returns c with the names that only other has, and those on which the two disagree.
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
