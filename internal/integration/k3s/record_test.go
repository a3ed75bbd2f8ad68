package k3s

import (
	"regexp"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

func TestRecordVectorOpens(t *testing.T) {
	const value = "0123456789abcdef:AAECAwQFBgcICQoL+EbhyzQ4zKhH9q9eAHeh9dfXd3B6ehNftL0lc9" +
		"whxlb5vxP6Op9Yve4NVP6LF/Wh6fvIbNTG2qkzA6jZ+zrPVNk5D6Sx2e8ZH1d8qfwG308KRReicZUn"
	const plaintext = `{"ServerCA":{"Timestamp":"2024-01-01T00:00:00Z","Content":"aGVsbG8="}}` + "\n"
	must.Equal(t, "key", RecordKey("test-passphrase"), "/bootstrap/7574f01b9ebd")
	must.Equal(t, "plaintext", string(must.Get(OpenRecord("test-passphrase", []byte(value)))), plaintext)
	for cut := range len(value) {
		_, err := OpenRecord("test-passphrase", []byte(value[:cut]))
		must.Fail(t, err, "")
	}
}

func TestSealedRecordHasTheFormOfTheVector(t *testing.T) {
	value := must.Get(SealRecord("", []byte("hello")))
	must.Equal(t, "form", regexp.MustCompile(`^[0-9a-f]{16}:[A-Za-z0-9+/]{44}$`).Match(value), true)
	must.Equal(t, "plaintext", string(must.Get(OpenRecord("", value))), "hello")
}

func TestPasswordIsTheLastPartOfAServerToken(t *testing.T) {
	pinned := "K10" + strings.Repeat("a", 64) + "::"
	for token, want := range map[string]string{
		"word": "word", "a::b:c": "a::b:c", pinned + "server:a:b": "a:b", "K10::server:word": "word",
	} {
		must.Equal(t, token, must.Get(Password(token)), want)
	}
	for token, says := range map[string]string{
		"K10abc::server:word": "64 digits", pinned + "server:": "<password>", pinned[:30]: "<password>",
		"abcdef.0123456789abcdef": "bootstrap token", pinned + "abcdef.0123456789abcdef": "bootstrap token",
	} {
		_, err := Password(token)
		must.Fail(t, err, "", says)
	}
}

func TestAgentsKeepAPasswordOfTheirOwn(t *testing.T) {
	const server = "old,server,server,k3s:server\n"
	shared := ParsePasswd([]byte(server + "old,node,node,k3s:agent\n")).WithServer("a,b")
	must.Equal(t, "shared", string(shared), "\"a,b\",node,node,k3s:agent\n\"a,b\",server,server,k3s:server\n")
	own := ParsePasswd([]byte(server + "own,node,node,k3s:agent\n")).WithServer("new")
	must.Equal(t, "own", string(own), "own,node,node,k3s:agent\nnew,server,server,k3s:server\n")
	must.Equal(t, "damaged", ParsePasswd([]byte(server+"word\n")).Server(), "")
}
