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

// Check reads a backup to its end, and returns its header if it is whole. It
// needs no token, and so finds damage, but not forgery.
func Check(in io.Reader) (Header, error) {
	return read(in, func(_, _ []byte) error { return nil })
}

// Read calls each with every record, in the order in which they were added.
// They are the whole backup only if it returns nil.
func Read(in io.Reader, key *seal.Key, each func(Record) error) error {
	var last chunk
	index := 0
	_, err := read(in, func(header, sealed []byte) error {
		plain, err := key.Open(label(header, index), sealed)
		if last, index = (chunk{}), index+1; err != nil || json.Unmarshal(plain, &last) != nil {
			return damaged("was changed after it was made")
		}
		for _, record := range last.Records {
			if err := each(record); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil && !last.Last {
		return errCut()
	}
	return err
}

func read(in io.Reader, each func(header, sealed []byte) error) (header Header, err error) {
	sum := sha256.New()
	summed := io.TeeReader(in, sum)
	start, err := io.ReadAll(io.LimitReader(summed, int64(len(magic))))
	if err != nil {
		return header, err
	} else if !bytes.HasPrefix([]byte(magic), start) {
		return header, api.Errorf(api.CodeInvalid, "the file is not a backup of muster").WithHint("give one that `muster backup` wrote, byte for byte")
	}
	raw, err := readFrame(summed)
	switch {
	case err != nil:
		return header, err
	case json.Unmarshal(raw, &header) != nil && header.Format <= format, header.Format < 1:
		return header, damaged("is damaged")
	case header.Format > format:
		return header, api.Errorf(api.CodeInvalid, "the backup has format %d, and this muster reads format %d", header.Format, format).WithHint("use the newer muster that wrote it")
	}
	for {
		sealed, err := readFrame(summed)
		if err != nil {
			return header, err
		} else if len(sealed) == 0 {
			break
		} else if err := each(raw, sealed); err != nil {
			return header, err
		}
	}
	end, err := io.ReadAll(io.LimitReader(in, sha256.Size+1))
	switch {
	case err != nil:
		return header, err
	case len(end) < sha256.Size:
		return header, errCut()
	case !bytes.Equal(end, sum.Sum(nil)):
		return header, damaged("is damaged: its checksum differs")
	}
	return header, nil
}

func readFrame(in io.Reader) (content []byte, err error) {
	var size uint32
	if err = binary.Read(in, binary.BigEndian, &size); err == nil && size > maxFrameBytes {
		return nil, damaged("is damaged")
	} else if err == nil {
		content = make([]byte, size)
		_, err = io.ReadFull(in, content)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errCut()
	}
	return content, err
}

func errCut() error { return damaged("is cut short") }

func damaged(how string) error {
	return api.Errorf(api.CodeInvalid, "the backup %s", how).WithHint("use another copy of it, or an earlier backup")
}
