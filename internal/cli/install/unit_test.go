package install

import (
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

func TestSystemdPassesEachArgumentOnUnchanged(t *testing.T) {
	tests := []struct{ name, arg, want string }{
		{"plain", "--name=a", `--name=a`},
		{"empty", "", `""`},
		{"space", "a b", `"a b"`},
		{"quotes and a backslash", `"a\n"`, `"\"a\\n\""`},
		{"variable", "$HOME", `"$$HOME"`},
		{"specifier", "100%", `"100%%"`},
		{"command separator", ";", `";"`},
		{"line break", "a\nExecStart=b", `"a\nExecStart=b"`},
	}
	for _, test := range tests {
		must.Equal(t, test.name, quoteArgs("/bin/muster", test.arg), "/bin/muster "+test.want)
	}
}
