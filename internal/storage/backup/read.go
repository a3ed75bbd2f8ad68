package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/seal"
)

// Check reads a backup to its end, verifies its checksum, and returns its header. It needs no token, so it finds
// damage but not forgery.
func Check(in io.Reader) (Header, error) {
	return readFile(in, func(_, _ []byte) error { return nil })
}

// Read decrypts a backup and calls each with every record, in the order in which the records were added. The records
// are the complete backup only if Read returns nil.
func Read(in io.Reader, key *seal.Key, each func(Record) error) error {
	index := 0
	complete := false
	_, err := readFile(in, func(header, sealed []byte) error {
		var c chunk
		plain, err := key.Open(label(header, index), sealed)
		if err != nil || json.Unmarshal(plain, &c) != nil {
			return unusable("was changed after it was made")
		}
		index++
		complete = c.Last

		for _, record := range c.Records {
			if err := each(record); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil && !complete {
		return truncated()
	}
	return err
}

// readFile reads the parts of a backup in order. It calls eachChunk with the header's JSON and each encrypted chunk.
func readFile(in io.Reader, eachChunk func(header, sealed []byte) error) (Header, error) {
	sum := sha256.New()
	summed := io.TeeReader(in, sum)
	if err := readMagic(summed); err != nil {
		return Header{}, err
	}

	headerJSON, err := readFrame(summed)
	if err != nil {
		return Header{}, err
	}
	header, err := parseHeader(headerJSON)
	if err != nil {
		return header, err
	}

	for {
		sealed, err := readFrame(summed)
		if err != nil {
			return header, err
		}
		if len(sealed) == 0 {
			return header, readChecksum(in, sum.Sum(nil))
		}
		if err := eachChunk(headerJSON, sealed); err != nil {
			return header, err
		}
	}
}

// readMagic accepts a file that ends within the first line. The next read reports such a file as truncated.
func readMagic(in io.Reader) error {
	start, err := io.ReadAll(io.LimitReader(in, int64(len(magic))))
	if err != nil {
		return err
	}
	if !bytes.HasPrefix([]byte(magic), start) {
		return api.Errorf(api.CodeInvalid, "the file is not a backup of muster").
			WithHint("give a file that `muster backup` wrote, without any change")
	}
	return nil
}

func parseHeader(headerJSON []byte) (Header, error) {
	var header Header
	err := json.Unmarshal(headerJSON, &header)

	// The version is checked before the error, because the header of a newer format may not decode completely.
	if header.Format > format {
		const message = "the backup has format %d, and this muster reads format %d"
		return header, api.Errorf(api.CodeInvalid, message, header.Format, format).
			WithHint("use the newer muster that wrote it")
	}
	if err != nil || header.Format < 1 {
		return header, unusable("is damaged")
	}
	return header, nil
}

// readChecksum checks that the rest of the file is exactly the wanted checksum.
func readChecksum(in io.Reader, want []byte) error {
	// Reading one byte more finds data after the checksum.
	rest, err := io.ReadAll(io.LimitReader(in, sha256.Size+1))
	switch {
	case err != nil:
		return err
	case len(rest) < sha256.Size:
		return truncated()
	case !bytes.Equal(rest, want):
		return unusable("is damaged: its checksum differs")
	}
	return nil
}

func readFrame(in io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(in, binary.BigEndian, &size); err != nil {
		return nil, explainEOF(err)
	}
	if size > maxFrameBytes {
		return nil, unusable("is damaged")
	}

	content := make([]byte, size)
	if _, err := io.ReadFull(in, content); err != nil {
		return nil, explainEOF(err)
	}
	return content, nil
}

// explainEOF reports an early end of the file as a truncated backup. It returns other errors unchanged.
func explainEOF(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return truncated()
	}
	return err
}

func truncated() error { return unusable("is cut short") }

func unusable(reason string) error {
	return api.Errorf(api.CodeInvalid, "the backup %s", reason).WithHint("use another copy of it, or an earlier backup")
}
