// Package must has the small helpers that most tests use.
//
// [Get] and [Do] are for set-up steps that are not expected to fail. They panic, so they also work inside an
// expression and in any goroutine. [Equal], [Contain] and [Fail] are assertions, which stop the test with a message.
package must

import (
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
)

// Get returns the value. It panics if err is not nil.
func Get[T any](value T, err error) T {
	Do(err)
	return value
}

// Do panics if err is not nil.
func Do(err error) {
	if err != nil {
		panic(err)
	}
}

// Fail checks that err is an error with the given code, and that its message contains each of the words.
// The code "" stands for an error that has no API code.
func Fail(t testing.TB, err error, code api.Code, words ...string) {
	t.Helper()
	if err == nil || api.CodeOf(err) != code {
		t.Fatalf("got error %v (code %q), want code %q", err, api.CodeOf(err), code)
	}
	Contain(t, err.Error(), words...)
}

// Contain checks that text contains each of the words.
func Contain(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("%q is missing from:\n%s", word, text)
		}
	}
}

// Equal checks that got equals want. The text what names the value in the failure message.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
