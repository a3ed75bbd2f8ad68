package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/cli/doctor"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/server"
)

func newDoctor(a *admin) *cobra.Command {
	var f agentFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a server or a node, and say how to mend what is wrong",
		Long: `Check a server or a node, and say how to mend what is wrong.

It checks the server if it finds an administrator's credentials, and the node if
it finds an agent's state or is given a ticket. Give it the agent's evidence
flags to have those tried too. It exits 1 if a check fails. It mends nothing,
but has a trial certificate signed, which leaves an audit entry.`,
		Args: cobra.NoArgs,
	}
	f.register(cmd.Flags())
	for _, name := range []string{"name", "forward", "expose", "once", "timeout", "kubelet-config", "restart-kubelet", "on-change", "controlplane-dir", "metrics-listen", "log-level"} {
		cmd.Flags().Lookup(name).Hidden = true // they are taken, so that the agent's --config serves here
	}
	dataDir := cmd.Flags().String("data-dir", "", "the server's data `directory`, in place of --admin")
	p := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, log, err := f.load(cmd)
		if err != nil {
			return err
		}
		// One from the environment is only where to look, as for other commands.
		if *dataDir != "" && *dataDir != os.Getenv("MUSTER_DATA_DIR") && a.file == "" {
			a.file = filepath.Join(*dataDir, server.AdminFile)
		}
		checks := []api.Check{}
		if _, err := os.Stat(a.path()); err == nil || a.file != "" || os.Getenv("MUSTER_ADMIN") != "" {
			checks = append(checks, examineServer(cmd.Context(), a)...)
		}
		if saved, err := dir.Load(); saved != nil || err != nil || f.ticket+f.ticketFile != "" {
			checks = append(checks, f.examineNode(cmd.Context(), dir, log)...)
		}
		if len(checks) == 0 {
			return usage("there is neither an admin.yaml at %s, nor an agent's state in %s", a.path(), dir).WithHint("name one with --admin or --state-dir, or give a --ticket-file")
		}
		if err := show(p, api.List[api.Check]{Items: checks}, func(p *page) { describeChecks(p, checks) }); err != nil {
			return err
		}
		if failed := slices.DeleteFunc(checks, func(c api.Check) bool { return c.Verdict != api.VerdictFail }); len(failed) > 0 {
			return fmt.Errorf("%s failed", display.Count(len(failed), "check"))
		}
		return nil
	}
	return cmd
}

func describeChecks(p *page, checks []api.Check) {
	for i, c := range checks {
		if i == 0 || c.Group != checks[i-1].Group {
			if i > 0 {
				p.blank()
			}
			p.line("%s", c.Group)
		}
		if p.row("  "+string(c.Verdict), c.Name, c.Detail); c.Fix != "" {
			p.row(" ", " ", "fix: "+c.Fix)
		}
	}
}

func examineServer(ctx context.Context, a *admin) []api.Check {
	f := &findings.List{Group: "server"}
	c, err := a.open()
	if err != nil {
		f.Fail("credentials", err, "delete the server's admin.yaml and restart it, or get others from `muster admin add`")
		return f.Checks
	}
	defer c.Close()
	if dir := filepath.Dir(a.path()); server.IsDataDir(dir) {
		doctor.Modes(f, dir)
	}
	credentials, _ := client.ReadCredentials(a.path()) // it was just opened
	var others []string
	for _, other := range credentials.Others {
		others = append(others, other.Addresses...)
	}
	if !doctor.Reach(ctx, f, credentials.Addresses, credentials.Pin, others...) {
		return f.Checks
	}
	status, err := c.Status(ctx)
	var more []api.Check
	if err == nil {
		doctor.Clock(f, status.Time, time.Now())
		more, err = c.Doctor(ctx)
	}
	switch code := api.CodeOf(err); {
	case code == api.CodeUnavailable:
		f.Fail("store", errors.New(err.Error()), "see the server's log; check its disk, or that etcd has a quorum")
	case code == api.CodeForbidden && status != nil:
		f.Warn("credentials", err.Error(), "use those of role admin, to have the server run its own checks")
	case err != nil:
		f.Fail("credentials", err, "see the server's log")
	}
	return append(f.Checks, more...)
}
