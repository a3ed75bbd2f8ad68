package command

import (
	"slices"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/internal/lib/display"
)

func FuzzParse(f *testing.F) {
	f.Add(`get-token --audience {audience} ` + display.ShellQuote("it's one word") + ` "a\"b" # a comment`)
	f.Fuzz(func(t *testing.T, line string) {
		words, err := Parse(line)
		if err != nil {
			return
		}
		var quoted []string
		for _, word := range words {
			quoted = append(quoted, display.ShellQuote(word))
		}
		if again, err := Parse(strings.Join(quoted, " ")); len(words) == 0 || !slices.Equal(again, words) {
			t.Fatalf("got %q, and then %q, %v", words, again, err)
		}
	})
}
