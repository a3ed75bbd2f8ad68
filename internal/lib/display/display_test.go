package display

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestPrintableDisarmsTerminals(t *testing.T) {
	if got, want := Printable("é\x1b[2J\n\u202e'"), `é\x1b[2J\n\u202e'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzPrintable(f *testing.F) {
	f.Add("é\x1b[2J\n\u202e'\xff")
	f.Fuzz(func(t *testing.T, s string) {
		if got := Printable(s); !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return !unicode.IsPrint(r) }) || Printable(got) != got {
			t.Fatalf("got %q", got)
		}
	})
}
