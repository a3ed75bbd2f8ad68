package backup

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash"
	"io"

	"github.com/muster-k8s/muster/internal/lib/seal"
)

// Writer writes a backup. The backup is complete only after [Writer.Close] has succeeded.
type Writer struct {
	// out writes to both the file and sum.
	out    io.Writer
	sum    hash.Hash
	key    *seal.Key
	header []byte

	// chunk holds the records that have not been written yet.
	chunk      chunk
	chunkIndex int
	chunkSize  int
}

// NewWriter starts a backup. key must be the key that [Header.Envelope] holds.
func NewWriter(out io.Writer, header Header, key *seal.Key) (*Writer, error) {
	header.Format = format
	headerJSON, err := json.Marshal(header)
	if err != nil {
		return nil, err
	}

	sum := sha256.New()
	w := &Writer{out: io.MultiWriter(out, sum), sum: sum, key: key, header: headerJSON}
	_, err = io.WriteString(w.out, magic)
	return w, errors.Join(err, w.writeFrame(headerJSON))
}

// Add appends a record.
func (w *Writer) Add(r Record) error {
	const framing = 32

	w.chunk.Records = append(w.chunk.Records, r)
	w.chunkSize += len(r.Key) + len(r.Value) + framing
	if w.chunkSize < chunkBytes {
		return nil
	}
	return w.flush()
}

// Close writes the last chunk and the checksum. It does not close the underlying writer.
func (w *Writer) Close() error {
	w.chunk.Last = true
	if err := errors.Join(w.flush(), w.writeFrame(nil)); err != nil {
		return err
	}

	_, err := w.out.Write(w.sum.Sum(nil))
	return err
}

// flush encrypts and writes the current chunk, and starts the next chunk.
func (w *Writer) flush() error {
	plain, err := json.Marshal(w.chunk)
	if err != nil {
		return err
	}
	sealed := w.key.Seal(label(w.header, w.chunkIndex), plain)

	w.chunk = chunk{}
	w.chunkIndex++
	w.chunkSize = 0
	return w.writeFrame(sealed)
}

func (w *Writer) writeFrame(content []byte) error {
	size := len(content)
	if size > maxFrameBytes {
		return errors.New("a record is too large for a backup")
	}

	frame := binary.BigEndian.AppendUint32(nil, uint32(size))
	frame = append(frame, content...)
	_, err := w.out.Write(frame)
	return err
}
