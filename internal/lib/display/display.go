// Package display formats values for messages, and makes untrusted text safe to show.
package display

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// Printable escapes every character of s that could act on a terminal.
func Printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Size writes a limit in the largest unit that divides it.
func Size(n int) string {
	switch {
	case n%(1<<20) == 0:
		return fmt.Sprintf("%d MiB", n>>20)
	case n%(1<<10) == 0:
		return fmt.Sprintf("%d KiB", n>>10)
	}
	return fmt.Sprintf("%d bytes", n)
}

// Count writes a number with its noun, as in "1 member" and "2 members".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Some lists the first few of names, and counts the rest.
func Some(names []string) string {
	const shown = 50
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// secrets matches tickets and JWTs, whole or cut short.
var secrets = regexp.MustCompile(`(?i:muster\d+_[a-z2-7]{16,})|eyJ[\w-]{8,}(?:\.[\w-]*){1,2}`)

// Redact hides each ticket and JWT in s. A user can put one into any flag by
// mistake, and libraries quote what they cannot parse.
func Redact(s string) string { return secrets.ReplaceAllString(s, "[secret]") }

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// ShellQuote returns s as one word of a command that a user may paste.
func ShellQuote(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
