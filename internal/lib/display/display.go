// Package display formats values for messages and logs.
//
// [Size], [Count] and [ShortList] make every message write sizes, counts and lists in the same way. [Printable],
// [Redact] and [ShellQuote] make text safe to show when it comes from a user or from another machine.
package display

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// Printable escapes every character in s that is not printable, so that s cannot send commands to a terminal.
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

// Size formats a number of bytes in the largest unit that divides the number exactly, as in "64 KiB".
func Size(n int) string {
	switch {
	case n%(1<<20) == 0:
		return fmt.Sprintf("%d MiB", n>>20)
	case n%(1<<10) == 0:
		return fmt.Sprintf("%d KiB", n>>10)
	}
	return fmt.Sprintf("%d bytes", n)
}

// Count formats a number with its noun, as in "1 member" and "2 members".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// ShortList joins the first 50 names with commas, and says how many more there are.
func ShortList(names []string) string {
	const shown = 50
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// secretPattern matches tickets and JWTs, even if their end is missing, and the PIN in a PKCS #11 URI.
var secretPattern = regexp.MustCompile(
	`(?i:muster\d+_[a-z2-7]{16,})|eyJ[\w-]{8,}(?:\.[\w-]*){1,2}|(?i:pin-value=[^\s&;"]+)`)

// Redact hides each ticket, JWT and PIN in s. Any error may contain such a secret, because a user can paste the secret
// into the wrong flag, and libraries quote the values that they cannot parse.
func Redact(s string) string { return secretPattern.ReplaceAllString(s, "[secret]") }

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// ShellQuote quotes s if necessary, so that a shell reads it as one word. It is for commands that a user may paste.
func ShellQuote(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
