// Package backup reads and writes the file format of a backup: every record of a store, encrypted under the store's
// data key. docs/reference/backups.md describes the bytes.
//
// A file has these parts, in order. A frame is a four-byte length followed by that many bytes.
//
//   - A fixed first line.
//   - A frame with the [Header], in plain JSON.
//   - One frame for each chunk of records. Each chunk is encrypted and authenticated separately, so that a backup of
//     any size can be streamed.
//   - An empty frame.
//   - The SHA-256 of everything before it.
//
// The checksum lets [Check] find accidental damage without the server token, but anyone can recompute a checksum.
// Forgery is found by [Read]. Each chunk is bound to the header and to its own position, and the last chunk is marked
// inside its encryption. So nobody without the data key can drop chunks, reorder them, or mix those of two backups.
package backup

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/storage/datakey"
)

const (
	magic = "muster backup\n"
	// format is the version of the file format. The records have a version of their own, [Header.StoreFormat].
	format = 1

	// chunkBytes is the size at which a chunk is complete. The chunk's last record may take it past this size.
	chunkBytes    = 1 << 20
	maxFrameBytes = 8 << 20
)

// Header is the part of a backup that can be read without the server token.
type Header struct {
	// Format is the version of the file format. [NewWriter] sets it.
	Format int `json:"format"`
	// StoreFormat is the version of the records.
	StoreFormat int       `json:"storeFormat"`
	Pin         api.Pin   `json:"pin"`
	CreatedAt   time.Time `json:"createdAt"`
	// Envelope holds the key of the chunks, encrypted under the server token or the seal key.
	datakey.Envelope
}

// Record is one key of the store and its value.
type Record struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

// chunk is the plaintext of one frame.
type chunk struct {
	Records []Record `json:"records"`
	// Last is encrypted with the records, so that nobody can truncate a backup and then correct its checksum.
	Last bool `json:"last,omitempty"`
}

// label returns the associated data of a chunk, which binds the chunk to its backup and to its position.
func label(header []byte, index int) string {
	return fmt.Sprintf("backup %x %d", sha256.Sum256(header), index)
}
