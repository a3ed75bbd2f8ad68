// Package must shortens the steps of a test that are not what it tests.
package must

import (
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
)

// Get returns the value, and panics at an error.
func Get[T any](value T, err error) T {
	Do(err)
	return value
}

// Do panics at an error.
func Do(err error) {
	if err != nil {
		panic(err)
	}
}

// Fail checks that err has the code, which may be "", and says each of the words.
func Fail(t testing.TB, err error, code api.Code, words ...string) {
	t.Helper()
	if err == nil || api.CodeOf(err) != code {
		t.Fatalf("got error %v (code %q), want code %q", err, api.CodeOf(err), code)
	}
	Contain(t, err.Error(), words...)
}

// Contain checks that text has each of the words.
func Contain(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("%q is missing from:\n%s", word, text)
		}
	}
}

// Equal checks that two values are.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
