package seal

import (
	"bytes"
	"errors"
	"testing"
)

func TestOnlyTheTokenAndLabelOpenAValue(t *testing.T) {
	key := NewKey()
	sealed, wrapped := key.Seal("a", []byte("secret")), key.Wrap("token")
	if bytes.Contains(sealed, []byte("secret")) || bytes.Contains(wrapped.Key, key.raw) {
		t.Fatal("the plaintext shows")
	}
	if _, err := wrapped.Unwrap("Token"); !errors.Is(err, ErrWrongToken) {
		t.Errorf("another token: got %v", err)
	}
	key, err := wrapped.Unwrap("token")
	if err != nil {
		t.Fatal(err)
	}
	if got, err := key.Open("a", sealed); err != nil || string(got) != "secret" {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := key.Open("b", sealed); err == nil {
		t.Error("it opened under another label")
	}
	if _, err := key.Open("a", sealed[:5]); err == nil {
		t.Error("a cut value opened")
	}
}

func TestDamagedCostIsRefused(t *testing.T) {
	for _, w := range []Wrapped{{}, {Passes: 1, MemoryKiB: 1 << 31}, {Passes: 1 << 31}} {
		if _, err := w.Unwrap("token"); err == nil || errors.Is(err, ErrWrongToken) {
			t.Errorf("%+v: got %v", w, err)
		}
	}
}
