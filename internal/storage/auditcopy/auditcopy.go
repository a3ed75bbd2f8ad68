// Package auditcopy keeps a copy of the audit log in a directory, and finds the entries that are newer than a backup.
// docs/reference/audit-log.md describes the files.
//
// A [Copier] appends the links of every server's chain to files of its own, so several servers can share a directory.
// Each line holds one link together with the hash of the link before it, and can be verified without any other line.
//
// After a restore, a chain continues from the backup's head, and the copy then has two links with the same sequence
// number. The copy is therefore a set of trees, and not a set of lists. A link may also appear more than once.
//
// A [Baseline] knows the links that a backup contains. [Since] reads copies, or the output of `muster audit log`, and
// returns the links that the backup does not contain. No clock takes part in that decision.
package auditcopy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"

	"github.com/muster-k8s/muster/internal/storage/audit"
)

const (
	// format is the version of the files.
	format = 1
	// fileBytes is the size at which a copier starts a new file. A starting server reads only its last file.
	fileBytes = 16 << 20
	// maxFileBytes is far more than fileBytes and the one page of links that can follow.
	maxFileBytes = 256 << 20
)

var byteOrderMark = []byte("\ufeff")

// fileHeader is the first line of a file.
type fileHeader struct {
	Format int `json:"musterAuditCopy"`
	// Writer is the ID of the server that wrote the file.
	Writer string `json:"writer"`
}

// line is every other line of a file. A line without an entry is a marker. It says that the chain has reached this
// link, and that the file continues from there.
type line struct {
	Server string `json:"server"`
	audit.Head
	Previous string          `json:"previous,omitempty"`
	Entry    json.RawMessage `json:"entry,omitempty"`
}

func (l line) isMarker() bool { return l.Entry == nil }

func (l line) isIntact() bool {
	if l.Server == "" || l.Sequence == 0 || l.Hash == "" {
		return false
	}
	if l.isMarker() {
		return l.Previous == ""
	}
	previous := audit.Head{Sequence: l.Sequence - 1, Hash: l.Previous}
	return previous.Append(l.Entry).Head == l.Head
}

var fileNamePattern = regexp.MustCompile(`^audit-([a-z0-9-]+)-([0-9]{6,9})\.jsonl$`)

func fileName(writer string, number int) string {
	return fmt.Sprintf("audit-%s-%06d.jsonl", writer, number)
}

// parseFileName returns an empty writer for the name of any other file.
func parseFileName(name string) (writer string, number int) {
	match := fileNamePattern.FindStringSubmatch(name)
	if match == nil {
		return "", 0
	}
	number, _ = strconv.Atoi(match[2]) // The pattern allows only a few digits.
	return match[1], number
}

// errTorn reports that the last line of a file was not written completely. The lines before it are intact.
var errTorn = errors.New("its last line is incomplete")

// errDamaged is wrapped by the error for a file that was changed after it was written.
var errDamaged = errors.New("damaged")

// readFile verifies the lines of a file, and calls each with them in order.
func readFile(path string, each func(line) error) error {
	content, err := readLimited(path)
	if err != nil {
		return err
	}

	first, rest, _ := bytes.Cut(bytes.TrimPrefix(content, byteOrderMark), []byte("\n"))
	var header fileHeader
	if json.Unmarshal(first, &header) != nil || header.Format < 1 {
		return fmt.Errorf("line 1 is %w", errDamaged)
	}
	if header.Format > format {
		return fmt.Errorf("it has format %d, and this muster reads format %d", header.Format, format)
	}

	number := 1
	for text := range bytes.Lines(rest) {
		number++
		if len(bytes.TrimSpace(text)) == 0 {
			continue
		}

		var l line
		parsed := json.Unmarshal(text, &l) == nil
		if !parsed && !bytes.HasSuffix(text, []byte("\n")) {
			return errTorn
		}
		if !parsed || !l.isIntact() {
			return fmt.Errorf("line %d is %w", number, errDamaged)
		}
		if err := each(l); err != nil {
			return err
		}
	}
	if !bytes.HasSuffix(content, []byte("\n")) {
		return errTorn // Only the line break is missing, but nothing can be appended.
	}
	return nil
}

func readLimited(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("it is %w: no server writes such a large file", errDamaged)
	}
	return content, err
}
