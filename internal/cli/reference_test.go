package cli

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/test/must"
)

var update = flag.Bool("update", false, "write docs/reference.md")

func describeCommands(b *strings.Builder, cmd *cobra.Command) {
	// A command that has its parent's flags names only its own.
	var flags []string
	inherits := false
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if f.Hidden || f.Name == "output" {
			return
		} else if cmd.HasParent() && cmd.Parent().LocalFlags().Lookup(f.Name) != nil && cmd.Parent().LocalFlags().Lookup(f.Name).Usage == f.Usage {
			inherits = true
			return
		}
		kind, usage := pflag.UnquoteUsage(f)
		if value := strings.Trim(f.DefValue, "[]"); value != "" && value != "0" && value != "false" {
			usage += " (default: " + strings.NewReplacer(defaultDir("server"), "/var/lib/muster/server", defaultDir("agent"), "/var/lib/muster/agent").Replace(value) + ")"
		}
		flags = append(flags, fmt.Sprintf("| `%s` | %s |", strings.TrimSpace("--"+f.Name+" "+strings.ToUpper(kind)), strings.ReplaceAll(usage, "|", `\|`)))
	})
	if !cmd.HasSubCommands() || flags != nil {
		fmt.Fprintf(b, "\n## %s\n\n%s.", strings.TrimSuffix(cmd.UseLine(), " [flags]"), cmd.Short)
		if inherits {
			fmt.Fprintf(b, " It takes flags of `%s`.", cmd.Parent().CommandPath())
		}
		if b.WriteString("\n"); flags != nil {
			fmt.Fprintf(b, "\n| flag | meaning |\n| --- | --- |\n%s\n", strings.Join(flags, "\n"))
		}
	}
	for _, child := range cmd.Commands() {
		describeCommands(b, child)
	}
}

func TestReferenceIsCurrent(t *testing.T) {
	const path, command = "../../docs/reference.md", "go test ./internal/cli -update"
	var b strings.Builder
	b.WriteString("# Commands\n\n`" + command + "` writes this page from the code. Commands that print a result take `-o json` and `-o yaml`.\n" +
		"`muster completion SHELL` prints a script that completes commands, flags and names.\n")
	if describeCommands(&b, newRoot()); *update {
		must.Do(os.WriteFile(path, []byte(b.String()), 0o600))
	} else if string(must.Get(os.ReadFile(path))) != b.String() {
		t.Error("docs/reference.md is out of date: run " + command)
	}
}
