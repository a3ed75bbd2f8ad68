package display

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestPrintableEscapesControlCharacters(t *testing.T) {
	if got, want := Printable("é\x1b[2J\n\u202e'"), `é\x1b[2J\n\u202e'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzPrintable(f *testing.F) {
	f.Add("é\x1b[2J\n\u202e'\xff")
	f.Fuzz(func(t *testing.T, s string) {
		got := Printable(s)
		hasUnprintable := strings.ContainsFunc(got, func(r rune) bool { return !unicode.IsPrint(r) })
		if !utf8.ValidString(got) || hasUnprintable || Printable(got) != got {
			t.Fatalf("got %q", got)
		}
	})
}
