package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/internal/cli/describe"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/server"
	"github.com/muster-k8s/muster/internal/server/datadir"
	"github.com/muster-k8s/muster/internal/server/replay"
)

// restoreOnlyFlags are the flags of `muster restore` that `muster server` does not have.
var restoreOnlyFlags = []string{"from", "replay", "allow-gaps"}

// restoreCommand is the command `muster restore`.
type restoreCommand struct {
	flags   serverFlags
	from    string
	replay  replay.Input
	printer *printer
}

// restoreResult is what `muster restore` reports.
type restoreResult struct {
	server.Restored
	// Settings is nil for a backup that has none.
	Settings *restoredSettings `json:"settings,omitempty"`
}

func newRestore() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore --from FILE [--replay DIR|FILE]",
		Short: "Restore a backup into an empty store",
		Long: `The command restores into --data-dir, or into etcd if you give --datastore. It
refuses a store that already has data. It needs the server token from the time
of the backup. Afterwards, the server starts with the flags that it had before.

A backup does not know what happened after it was made. With --replay, the
command repeats every later revocation and removal from a copy of the audit log.
Without --replay, revoked members and removed administrators get access again.

Guide: docs/how-to/recover-a-lost-server.md`,
		Example: `# Restore a backup, and repeat the revocations since it was made.
muster restore --from muster.backup --token-file token --replay /mnt/muster/audit`,
		Args: cobra.NoArgs,
	}

	r := &restoreCommand{flags: serverFlags{ignoresRestored: true}}
	r.flags.registerForStore(cmd)
	cmd.Flags().StringVar(&r.from, "from", "", "read the backup from this `file`")
	cmd.Flags().StringArrayVar(&r.replay.Paths, "replay", nil,
		"repeat the revocations and removals in this `DIR|FILE`: a server's --audit-dir, or the output of "+
			"'muster audit log -o json' (repeatable)")
	cmd.Flags().BoolVar(&r.replay.AllowGaps, "allow-gaps", false,
		"replay an audit log even though some entries after the backup are missing")
	r.printer = newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return r.run(cmd) }
	return cmd
}

func (r *restoreCommand) run(cmd *cobra.Command) (err error) {
	if err := r.flags.load(cmd); err != nil {
		return err
	}
	if r.from == "" {
		return usageError("--from is missing").WithHint("name a file that `muster backup` wrote")
	}
	if r.replay.AllowGaps && len(r.replay.Paths) == 0 {
		return usageError("--allow-gaps needs --replay")
	}

	var result restoreResult
	saveSettings := func(saved *datadir.Settings, isOtherServer bool) (err error) {
		result.Settings, err = saveRestoredSettings(cmd, &r.flags, saved, isOtherServer)
		return err
	}
	options := server.RestoreOptions{Replay: r.replay, SaveSettings: saveSettings}
	if result.Restored, err = server.RestoreWith(cmd.Context(), r.flags.Config, r.from, options); err != nil {
		return err
	}

	if err := show(r.printer, result, result.describe); err != nil {
		return err
	}
	result.noteNextSteps(r.printer)
	return nil
}

func (r restoreResult) describe(p *page) {
	p.line("restored %d records from the backup of %s, with pin %s", r.Records, display.Timestamp(r.CreatedAt), r.Pin)

	if r.Replay != nil {
		p.blank()
		p.line("Audit entries after the backup: %d. Changes that were repeated: %d.",
			r.Replay.Entries, len(r.Replay.Changes))
		if len(r.Replay.Changes) > 0 {
			p.row("TIME", "ACTOR", "OBJECT", "RESULT")
		}
		for _, change := range r.Replay.Changes {
			p.row(display.Timestamp(change.Time), describe.Actor(change.Actor), change.Object, change.Result)
		}
	}

	p.blank()
	if len(r.Administrators) == 0 {
		p.line("No administrator's key was restored. The server writes a new admin.yaml when it starts.")
	} else {
		p.line("These administrators have access:")
		p.row("NAME", "ROLE", "FINGERPRINT", "SERVER")
	}
	for _, admin := range r.Administrators {
		if !admin.Expired {
			p.row(admin.Name, string(admin.Role), admin.Key.Short(), admin.Server)
		}
	}

	if r.Settings != nil && len(r.Settings.Flags) > 0 {
		p.blank()
		p.line("The server's flags:")
		for _, arg := range r.Settings.Flags.args() {
			p.line("  %s", display.ShellQuote(arg))
		}
	}
}

// noteNextSteps tells the administrator what the restore could not know.
func (r restoreResult) noteNextSteps(p *printer) {
	p.note("")
	if r.Replay == nil {
		r.noteLostRevocations(p)
	} else {
		r.noteLimitsOfReplay(p)
	}

	switch {
	case r.Settings == nil:
		p.note("The backup does not have the server's flags, so start the server with the flags that it had.")
	case r.Settings.File != "":
		p.note("`muster server` and `muster server install` take these flags from %s, "+
			"unless you give them other values.", r.Settings.File)
		p.note("If this restore is only a test, delete that file before you start the server. " +
			"Otherwise the test can change the real server's backups, audit log and cluster.")
	}
	if r.Settings != nil {
		p.warn(r.Settings.Warnings)
	}
	p.note("Start the server at an address that the agents know. See docs/how-to/recover-a-lost-server.md.")
}

const adoptionAdvice = "Their nodes come back by adoption: " +
	"apply a grant with `kubelet` evidence, and give their agents its ticket and --kubelet-kubeconfig."

func (r restoreResult) noteLostRevocations(p *printer) {
	p.note("Whatever happened after %s is lost, because there was no --replay:", display.Timestamp(r.CreatedAt))
	p.note("- Later revocations must be repeated, with `muster revoke`. Until then, those members are let in again.")
	p.note("- Administrators and webhook keys that were removed later work again. " +
		"Remove them with `muster admin remove` and `muster delete webhook-key`.")
	p.note("- A server's admin.yaml that was replaced later works again. " +
		"Remove its key with `muster admin remove FINGERPRINT`.")
	p.note("- Machines that joined later are unknown. " + adoptionAdvice)
	p.note("- Tickets have the uses that they had then. " +
		"Cancel those that were spent or cancelled since, with `muster delete ticket`.")
}

func (r restoreResult) noteLimitsOfReplay(p *printer) {
	p.warn(r.Replay.Warnings)
	until := r.Replay.Until
	if until.IsZero() {
		until = r.CreatedAt
	}
	p.note("The audit log ends at %s. A log cannot prove that nothing came after its end, "+
		"so repeat any later revocation or removal yourself.", display.Timestamp(until))
	if unknown := r.Replay.UnknownMembers; len(unknown) > 0 {
		p.note("These machines were admitted after the backup, and are not active members now: %s. %s",
			strings.Join(unknown, ", "), adoptionAdvice)
	}
}
