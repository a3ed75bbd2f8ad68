package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/doctor"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/server"
)

// flagsHiddenFromDoctor are the agent's flags that doctor's help leaves out. Doctor still accepts them, so that it can
// read the agent's --config file.
var flagsHiddenFromDoctor = []string{
	"setup-kubelet", "retry-refusals", "no-hole-punching",
	"name", "forward", "expose", "once", "timeout", "kubelet-config", "kubelet-patch", "restart-kubelet",
	"on-change", "controlplane-dir", "metrics-listen", "log-level", "log-format",
}

type doctorFlags struct {
	agent   agentFlags
	dataDir string
}

func newDoctor(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a server or a node, and say how to fix each problem",
		Long: `The command checks the server if it finds an administrator's credentials. It
checks the node if it finds an agent's state, or if you give a ticket. To test
the node's evidence too, add the agent's evidence flags.

The exit status is 1 if a check fails. The command fixes nothing. To check the
cluster, the server issues a test certificate, which adds an entry to the audit
log.

Guide: docs/how-to/troubleshoot.md`,
		Example: `# Check the server or the node on this machine.
muster doctor

# Before you join, check that this machine reaches the server and has a TPM.
muster doctor --ticket-file ticket --tpm /dev/tpmrm0`,
		Args: cobra.NoArgs,
	}

	var f doctorFlags
	f.agent.register(cmd.Flags())
	for _, name := range flagsHiddenFromDoctor {
		cmd.Flags().Lookup(name).Hidden = true
	}
	cmd.Flags().Lookup("ticket").Usage = "check that this machine can reach the server of this `ticket`"
	cmd.Flags().Lookup("tpm").Usage = "check the TPM at this device or socket `file`"
	cmd.Flags().StringVar(&f.dataDir, "data-dir", "",
		"check the server that has this data `directory`; an alternative to --admin")
	p := newPrinter(cmd)

	cmd.RunE = func(*cobra.Command, []string) error { return f.run(p, a) }
	return cmd
}

func (f *doctorFlags) run(p *printer, a *admin) error {
	ctx := p.cmd.Context()
	stateDir, log, err := f.agent.load(p.cmd)
	if err != nil {
		return err
	}

	// --data-dir asks for the server to be checked. MUSTER_DATA_DIR, which load also copies into the flag, only says
	// where to look for credentials, as it does for every other command.
	if f.dataDir != "" && f.dataDir != os.Getenv("MUSTER_DATA_DIR") && a.file == "" {
		a.file = filepath.Join(f.dataDir, server.AdminFile)
	}

	var checks []api.Check
	if a.hasCredentials() {
		checks = append(checks, examineServer(ctx, a)...)
	}

	// State that cannot be loaded is a problem of the node, which the node's checks report.
	saved, loadErr := stateDir.Load()
	hasTicket := f.agent.ticket != "" || f.agent.ticketFile != ""
	if saved != nil || loadErr != nil || hasTicket {
		checks = append(checks, f.agent.examineNode(ctx, stateDir, log)...)
	}

	if len(checks) == 0 {
		return usageError("there is neither an admin.yaml at %s, nor an agent's state in %s", a.path(), stateDir).
			WithHint("name one with --admin or --state-dir, or give a --ticket-file")
	}
	return showChecks(p, checks)
}

// hasCredentials reports whether the user named a credentials file, or the default file exists.
func (a *admin) hasCredentials() bool {
	_, err := os.Stat(a.path())
	return err == nil || a.file != "" || os.Getenv("MUSTER_ADMIN") != ""
}

// showChecks prints the checks, and returns an error if any of them failed.
func showChecks(p *printer, checks []api.Check) error {
	if err := show(p, api.List[api.Check]{Items: checks}, func(p *page) { describeChecks(p, checks) }); err != nil {
		return err
	}

	failed := 0
	for _, check := range checks {
		if check.Verdict == api.VerdictFail {
			failed++
		}
	}
	if failed > 0 {
		return fmt.Errorf("%s failed", display.Count(failed, "check"))
	}
	return nil
}

func describeChecks(p *page, checks []api.Check) {
	for i, check := range checks {
		startsGroup := i == 0 || check.Group != checks[i-1].Group
		if startsGroup {
			if i > 0 {
				p.blank()
			}
			p.line("%s", check.Group)
		}

		p.row("  "+string(check.Verdict), check.Name, check.Detail)
		if check.Fix != "" {
			p.row(" ", " ", "fix: "+check.Fix)
		}
	}
}

// examineServer checks that the server can be reached from this machine, and then has the server run its own checks.
func examineServer(ctx context.Context, a *admin) []api.Check {
	results := &findings.List{Group: "server"}
	c, err := a.open()
	if err != nil {
		results.Fail("credentials", err,
			"delete the server's admin.yaml and restart the server, or get new credentials with `muster admin add`")
		return results.Checks
	}
	defer c.Close()

	if dir := filepath.Dir(a.path()); server.IsDataDir(dir) {
		doctor.CheckFileModes(results, dir)
	}

	credentials := a.credentials.refresh(ctx, c)
	var otherServers []string
	for _, other := range credentials.Others {
		otherServers = append(otherServers, other.Addresses...)
	}
	if !doctor.CheckAddresses(ctx, results, credentials.Addresses, api.OnlyPin(credentials.Pin), otherServers...) {
		return results.Checks
	}

	status, err := c.Status(ctx)
	if err != nil {
		recordFailedAdminCall(results, err)
		return results.Checks
	}
	doctor.CheckClock(results, status.Time, time.Now())

	serverChecks, err := c.Doctor(ctx)
	if api.CodeOf(err) == api.CodeForbidden {
		// The credentials work, since the status call succeeded, but their role may not run the checks.
		const fix = "use credentials with the role admin, so that the server runs its own checks"
		results.Warn("credentials", err.Error(), fix)
	} else if err != nil {
		recordFailedAdminCall(results, err)
	}
	return append(results.Checks, serverChecks...)
}

// recordFailedAdminCall records the error of a call to a server that is known to be reachable.
func recordFailedAdminCall(results *findings.List, err error) {
	if api.CodeOf(err) != api.CodeUnavailable {
		results.Fail("credentials", err, "see the server's log")
		return
	}

	// Only the message is kept, because the error's own hint would replace the fix.
	results.Fail("store", errors.New(err.Error()), "see the server's log; check its disk, or that etcd has a quorum")
}
