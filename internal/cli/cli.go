// Package cli is the muster command. Each file is one command, which parses
// its flags, calls the package that does the work, and prints the result.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/text"
	"github.com/muster-k8s/muster/internal/version"
)

// The exit statuses.
const (
	exitFailed  = 1
	exitUsage   = 2
	exitRefused = 3
	exitTimeout = 4
)

// Main runs the command that the process was given, and returns its exit status.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	root := newRoot()
	started := false
	markStart(root, &started)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !started {
		err = usage("%v", err).WithHint("see `%s --help`", cmd.CommandPath())
	}
	printError(os.Stderr, err)
	return exitStatus(err)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "muster",
		Short: "Admit machines to Kubernetes without a shared secret",
		Long: `muster admits machines to Kubernetes without a shared secret.

  muster server                      on a machine that nodes can reach
  muster apply -f grant.yaml         say which machines may join
  muster ticket GRANT                print the line to give them
  muster agent --ticket-file FILE    on each node`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	a := new(admin)
	a.register(root)
	root.AddCommand(
		newServer(), newAgent(), newStatus(a), newApply(a), newGet(a), newDescribe(a), newDelete(a),
		newTicket(a), newInspect(), newCA(a),
	)
	return root
}

// markStart has every command note that it got past cobra's checks, whose
// errors have no type to know them by.
func markStart(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, child := range cmd.Commands() {
		markStart(child, started)
	}
}

// group returns a command that only holds others.
func group(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, RunE: func(cmd *cobra.Command, args []string) error {
		var choices []string
		for _, child := range cmd.Commands() {
			choices = append(choices, child.Name())
		}
		problem := fmt.Sprintf("`%s` needs one more word", cmd.CommandPath())
		if len(args) > 0 {
			problem = fmt.Sprintf("`%s` does not know %s", cmd.CommandPath(), quoteArgument(args[0]))
		}
		return usage("%s", problem).WithHint("use one of: %s", strings.Join(choices, ", "))
	}}
	cmd.AddCommand(children...)
	return cmd
}

// noArgs is [cobra.NoArgs], but does not repeat a ticket that lacks its flag.
func noArgs(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s is not expected here", quoteArgument(args[0]))
	}
	return nil
}

// quoteArgument cuts an argument off before a ticket's secret could start.
func quoteArgument(arg string) string {
	if len(arg) > 40 {
		return fmt.Sprintf("%.20q…", arg)
	}
	return fmt.Sprintf("%q", arg)
}

func usage(format string, args ...any) *api.Error {
	return api.Errorf(api.CodeInvalid, format, args...)
}

func exitStatus(err error) int {
	if _, ok := errors.AsType[*agent.TimeoutError](err); ok {
		return exitTimeout
	}
	switch code := api.CodeOf(err); {
	case code == "" || code == api.CodeNotFound || code.Temporary():
		return exitFailed
	case code == api.CodeInvalid || code == api.CodeTooLarge:
		return exitUsage
	}
	return exitRefused
}

func printError(w io.Writer, err error) {
	for i, line := range strings.Split(strings.TrimSpace(err.Error()), "\n") {
		prefix := "  "
		if i == 0 {
			prefix = "muster: "
		}
		fmt.Fprintln(w, prefix+text.Printable(strings.ReplaceAll(line, "\t", "  ")))
	}
	if timeout, ok := errors.AsType[*agent.TimeoutError](err); ok {
		err = timeout.Waiting
	}
	if e, ok := errors.AsType[*api.Error](err); ok && e.Hint != "" {
		fmt.Fprintln(w, "hint:", text.Printable(e.Hint))
	}
}
