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
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/version"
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
	root := newRoot()
	started := false
	markStart(root, &started)
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if !started {
		err = usage("%v", err).WithHint("see `%s --help`", cmd.CommandPath())
	}
	printError(os.Stderr, err)
	return exitStatus(err)
}

// untilSignal is for the commands that stop in good order. A second signal
// ends them at once, as the first does any other.
func untilSignal(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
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
		newTicket(a), newInspect(), newCA(a), newKube(a),
		newInvite(a), newApprove(a), newDeny(a), newRevoke(a), newForget(a), newPrune(a), newRelease(a), newForward(a), newRelay(),
		newTry(a), newTPM(), newBackup(a), newRestore(), newControlPlane(), newCluster(), newSecret(a), newCloudInit(a),
		newDoctor(a), newAudit(a), newAdministrators(a), newVersion(), newUI(a),
	)
	addCompletions(root, a)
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
			problem = fmt.Sprintf("`%s` does not know %q", cmd.CommandPath(), args[0])
		}
		return usage("%s", problem).WithHint("use one of: %s", strings.Join(choices, ", "))
	}}
	cmd.AddCommand(children...)
	return cmd
}

func usage(format string, args ...any) *api.Error {
	return api.Errorf(api.CodeInvalid, format, args...)
}

func exitStatus(err error) int {
	if _, ok := errors.AsType[*backoff.TimeoutError](err); ok {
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
	for i, line := range strings.Split(strings.TrimSpace(display.Redact(err.Error())), "\n") {
		prefix := "  "
		if i == 0 {
			prefix = "muster: "
		}
		fmt.Fprintln(w, prefix+display.Printable(strings.ReplaceAll(line, "\t", "  ")))
	}
	if timeout, ok := errors.AsType[*backoff.TimeoutError](err); ok {
		err = timeout.Waiting
	}
	if e, ok := errors.AsType[*api.Error](err); ok && e.Hint != "" {
		fmt.Fprintln(w, "hint:", display.Printable(display.Redact(e.Hint)))
	}
}
