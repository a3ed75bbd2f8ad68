// Package backup is the format of a backup: every record of a store, sealed
// under its data key. docs/backup.md describes the bytes.
package backup

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/seal"
)

const (
	magic = "muster backup\n"
	// format is the version of the file, apart from the records in it.
	format = 1

	// A chunk is closed once it has chunkBytes, and a record may take it past that.
	chunkBytes    = 1 << 20
	maxFrameBytes = 8 << 20
)

// Header is the part that can be read without the token.
type Header struct {
	Format int `json:"format"`
	// StoreFormat is the version of the records.
	StoreFormat int          `json:"storeFormat"`
	Pin         api.Pin      `json:"pin"`
	CreatedAt   time.Time    `json:"createdAt"`
	DataKey     seal.Wrapped `json:"dataKey"`
}

// Record is one key of the store.
type Record struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

type chunk struct {
	Records []Record `json:"records"`
	// Last is sealed with the rest, so that nobody can cut a backup and mend its checksum.
	Last bool `json:"last,omitempty"`
}

// label ties a chunk to its backup, and to its place there.
func label(header []byte, index int) string {
	return fmt.Sprintf("backup %x %d", sha256.Sum256(header), index)
}

// Writer writes a backup, which is whole only after [Writer.Close].
type Writer struct {
	out    io.Writer
	sum    hash.Hash
	key    *seal.Key
	header []byte

	chunk       chunk
	index, size int
}

// NewWriter starts a backup. The key is the one that the header wraps.
func NewWriter(out io.Writer, header Header, key *seal.Key) (_ *Writer, err error) {
	w := &Writer{sum: sha256.New(), key: key}
	w.out, header.Format = io.MultiWriter(out, w.sum), format
	if w.header, err = json.Marshal(header); err != nil {
		return nil, err
	}
	_, err = io.WriteString(w.out, magic)
	return w, errors.Join(err, w.frame(w.header))
}

// Add appends a record.
func (w *Writer) Add(r Record) error {
	const framing = 32
	w.chunk.Records = append(w.chunk.Records, r)
	if w.size += len(r.Key) + len(r.Value) + framing; w.size < chunkBytes {
		return nil
	}
	return w.flush()
}

// Close ends the backup.
func (w *Writer) Close() error {
	w.chunk.Last = true
	if err := errors.Join(w.flush(), w.frame(nil)); err != nil {
		return err
	}
	_, err := w.out.Write(w.sum.Sum(nil))
	return err
}

func (w *Writer) flush() error {
	plain, err := json.Marshal(w.chunk)
	if err != nil {
		return err
	}
	sealed := w.key.Seal(label(w.header, w.index), plain)
	w.chunk, w.index, w.size = chunk{}, w.index+1, 0
	return w.frame(sealed)
}

func (w *Writer) frame(content []byte) error {
	size := len(content)
	if size > maxFrameBytes {
		return errors.New("a record is too large for a backup")
	}
	_, err := w.out.Write(append(binary.BigEndian.AppendUint32(nil, uint32(size)), content...))
	return err
}
