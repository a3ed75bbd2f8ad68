package textfile

import (
	"encoding/binary"
	"errors"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/muster-k8s/muster/test/must"
)

func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		"a\né\n", "\ufeffa\r\n\ufeffb\r", "\xff\xfea\x00\r\x00\n\x00", "\x00a\x00\n", "\xff\xfe\x00\xd8", "a\xff",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		got, err := Read(strings.NewReader(raw), "f", len(raw))
		if err != nil {
			must.Equal(t, "the error is ErrNotText", errors.Is(err, ErrNotText), true)
			return
		}
		if !utf8.ValidString(got) || strings.ContainsAny(got, "\r\x00") || strings.Contains("\n"+got, "\n\ufeff") {
			t.Fatalf("got %q", got)
		}
		windows := []byte{0xff, 0xfe}
		for _, unit := range utf16.Encode([]rune(strings.ReplaceAll(got, "\n", "\r\n"))) {
			windows = binary.LittleEndian.AppendUint16(windows, unit)
		}
		for _, saved := range []string{got, "\ufeff" + got, string(windows)} {
			must.Equal(t, "saved again", must.Get(Read(strings.NewReader(saved), "f", len(saved))), got)
		}
		must.Equal(t, "the word, among comments", Word("# a\n\n"+got+"\n  # b"), Word(got))
	})
}
