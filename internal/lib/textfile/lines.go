package textfile

import (
	"fmt"
	"strings"
	"unicode"
)

const maxTokenFileBytes = 4 << 10

// Lines returns the lines of s without the spaces around them. It skips blank lines, and lines that start with "#".
func Lines(s string) []string {
	var lines []string
	for line := range strings.Lines(s) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		}
	}
	return lines
}

// Word returns the single long word in s, such as a ticket or a JWT. It joins a word that was wrapped over several
// lines, and removes comments and surrounding quotes.
func Word(s string) string {
	return strings.Trim(strings.Join(Lines(s), ""), `"'`)
}

// ReadToken reads a file of up to 4 KiB that holds a token on one line. Unlike [Word], it keeps quotes, because the
// token may be a passphrase that a person chose.
func ReadToken(path string) (string, error) {
	content, err := ReadFile(path, maxTokenFileBytes)
	if err != nil {
		return "", err
	}

	// If the file has only one word, that word is the token, even if it starts with "#".
	content = strings.TrimSpace(content)
	if content != "" && !strings.ContainsFunc(content, unicode.IsSpace) {
		return content, nil
	}

	lines := Lines(content)
	if len(lines) != 1 {
		return "", fmt.Errorf("%s is empty or has several lines: it must hold the token on one line", path)
	}
	return lines[0], nil
}
