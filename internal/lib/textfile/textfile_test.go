package textfile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

func TestReadGivesTheSameTextHoweverItWasSaved(t *testing.T) {
	for name, raw := range map[string]string{
		"plain":             "a\né\n",
		"BOM and CRLF":      "\xef\xbb\xbfa\r\né\r\n",
		"CR":                "a\ré\r",
		"UTF-16 LE":         "\xff\xfea\x00\r\x00\n\x00\xe9\x00\n\x00",
		"UTF-16 BE":         "\xfe\xff\x00a\x00\n\x00\xe9\x00\n",
		"UTF-16 LE, no BOM": "a\x00\n\x00\xe9\x00\n\x00",
		"UTF-16 BE, no BOM": "\x00a\x00\n\x00\xe9\x00\n",
		"two files joined":  "\ufeffa\n\ufeffé\n",
	} {
		if got, err := Read(strings.NewReader(raw), "f", 100); got != "a\né\n" || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestReadRefusesWhatIsTooLargeOrNotText(t *testing.T) {
	if _, err := Read(strings.NewReader("12345"), "f", 4); !errors.Is(err, ErrTooLarge) {
		t.Errorf("one byte too many: got %v", err)
	}
	if _, err := Read(strings.NewReader("1234"), "f", 4); err != nil {
		t.Errorf("at the limit: got %v", err)
	}
	if _, err := Read(strings.NewReader("ab\xff\x00c"), "f", 100); err == nil {
		t.Error("binary was accepted")
	}
}

func TestTokenFileHoldsOneLine(t *testing.T) {
	read := func(content string) (string, error) {
		path := filepath.Join(t.TempDir(), "token")
		must.Do(os.WriteFile(path, []byte(content), 0o600))
		return ReadToken(path)
	}
	for content, want := range map[string]string{
		" token \n":               "token",
		"#token\n":                "#token",
		"'token'":                 "'token'",
		"# a note\n\ntwo words\n": "two words",
	} {
		must.Equal(t, content, must.Get(read(content)), want)
	}
	for _, content := range []string{"", " \n", "# a note\n", "one\ntwo\n"} {
		_, err := read(content)
		must.Fail(t, err, "", "the token on one line")
	}
}

func TestWordDropsCommentsWrappingAndQuotes(t *testing.T) {
	if got := Word("# from the admin\n\n  \"abc\n  def\"  \n"); got != "abcdef" {
		t.Errorf("got %q", got)
	}
}
