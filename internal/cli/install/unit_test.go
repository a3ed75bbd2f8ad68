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

func FuzzArgumentsAreReadBackFromAUnit(f *testing.F) {
	for _, seed := range []string{"", "a b", `"a\n"`, "it's", "$$HOME 100%", "a\\", "\xff\u2028é", "a\n#b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, arg string) {
		_, _ = splitArgs(lastValue(arg, "ExecStart")) // No text causes a panic.
		parseMountPoints(arg)

		text := unit{service: AgentService, command: []string{"muster", "agent", arg, "last"}}.text()
		args := must.Get(parseUnit(text, AgentService)).Service
		must.Equal(t, "number of arguments", len(args), 2)
		must.Equal(t, "argument", args[0], arg)
	})
}
