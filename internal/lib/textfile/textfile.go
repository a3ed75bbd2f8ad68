// Package textfile reads files as people save them.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// ErrTooLarge is wrapped by the error for input over its limit.
var ErrTooLarge = errors.New("too large")

// ErrNotText is wrapped by that for input in no encoding that is known here.
var ErrNotText = errors.New("not text")

// ReadFile is [Read] on the named file.
func ReadFile(path string, limit int) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return Read(f, path, limit)
}

// Read returns up to limit bytes of UTF-8 or UTF-16 as UTF-8, with no byte
// order mark and with "\n" for each line end. Errors call the source name.
func Read(r io.Reader, name string, limit int) (string, error) {
	raw, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return "", err
	}
	if len(raw) > limit {
		return "", fmt.Errorf("%s is %w: the limit is %s", name, ErrTooLarge, display.Size(limit))
	}
	raw, _, err = transform.Bytes(xunicode.BOMOverride(guessEncoding(raw)), raw)
	if err != nil || !utf8.Valid(raw) || bytes.IndexByte(raw, 0) >= 0 {
		return "", fmt.Errorf("%s is %w: save it as UTF-8", name, ErrNotText)
	}
	return innerMarks.ReplaceAllString(lineEnds.Replace(string(raw)), ""), nil
}

// ReadToken returns the one line of a file of up to 4 KiB.
func ReadToken(path string) (string, error) {
	content, err := ReadFile(path, 4<<10)
	if err != nil {
		return "", err
	}
	// One word is the token, even if it starts as a comment does.
	lines := []string{strings.TrimSpace(content)}
	if strings.ContainsFunc(lines[0], unicode.IsSpace) {
		lines = Lines(content)
	}
	if len(lines) != 1 || lines[0] == "" {
		return "", fmt.Errorf("%s is empty or has several lines: it must hold the token on one line", path)
	}
	return lines[0], nil
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// innerMarks are the byte order marks that files bring along when they are joined into one.
var innerMarks = regexp.MustCompile(`(?m)^\x{feff}+`)

// guessEncoding knows UTF-16 without a byte order mark by its first
// character, which is ASCII in every file that muster reads.
func guessEncoding(raw []byte) transform.Transformer {
	switch {
	case len(raw) >= 2 && raw[0] != 0 && raw[1] == 0:
		return xunicode.UTF16(xunicode.LittleEndian, xunicode.IgnoreBOM).NewDecoder()
	case len(raw) >= 2 && raw[0] == 0 && raw[1] != 0:
		return xunicode.UTF16(xunicode.BigEndian, xunicode.IgnoreBOM).NewDecoder()
	}
	return transform.Nop
}

// Lines returns the lines of s, trimmed, without blank ones and "#" comments.
func Lines(s string) []string {
	var lines []string
	for line := range strings.Lines(s) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		}
	}
	return lines
}

// Word returns the one long word that s holds, such as a ticket or a JWT,
// without the comments, wrapping and quotes around it.
func Word(s string) string {
	return strings.Trim(strings.Join(Lines(s), ""), `"'`)
}
