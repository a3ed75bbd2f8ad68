package cli

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/internal/integration/kubeadm"
)

// defaultRestartTimeout allows for the old API server's shutdown, and for the 4 minutes that kubeadm gives a new one.
const defaultRestartTimeout = 5 * time.Minute

// kubeApplyFlags holds the flags of `muster kube setup` that work only with --apply.
type kubeApplyFlags struct {
	dryRun     bool
	yes        bool
	root       string
	kubeconfig string
	timeout    duration
}

var flagsThatNeedApply = []string{"dry-run", "yes", "root", "kubeconfig", "timeout"}

func (f *kubeApplyFlags) register(flags *pflag.FlagSet) {
	flags.BoolVar(&f.dryRun, "dry-run", false, "with --apply, show the plan, and change nothing")
	flags.BoolVar(&f.yes, "yes", false, "with --apply, do not ask for confirmation")
	flags.StringVar(&f.root, "root", "", "with --apply, treat this `directory` as / in every default path")
	flags.StringVar(&f.kubeconfig, "kubeconfig", "",
		"with --apply, a cluster administrator's kubeconfig `file` (default: "+kubeadm.AdminKubeconfig+")")
	f.timeout = duration(defaultRestartTimeout)
	flags.Var(&f.timeout, "timeout", "with --apply, how long to wait for the API server before rolling back")
}

// kubeApplyResult is the result of `muster kube setup --apply`.
type kubeApplyResult struct {
	// Changed is whether anything has changed or, in a dry run, would change.
	Changed bool `json:"changed"`
	DryRun  bool `json:"dryRun"`
	kubeadm.Summary
	// WebhookKey is the name of the API server's key. A dry run has none.
	WebhookKey string `json:"webhookKey,omitempty"`
}

func (f *kubeSetupFlags) runApply(in invocation) error {
	options, err := f.applyOptions(in)
	if err != nil {
		return err
	}
	plan, err := kubeadm.NewPlan(in.ctx, options)
	if err != nil {
		return err
	}
	defer plan.Close()

	in.warn(plan.Warnings)
	if f.dryRun {
		in.note("This is a dry run, so nothing is changed.")
		result := kubeApplyResult{Changed: plan.Changed(), DryRun: true, Summary: plan.Summary}
		return show(in.printer, result, func(p *page) { p.lines(describeKubePlan(plan.Summary)) })
	}
	if err := f.presentPlan(in, plan.Summary); err != nil {
		return err
	}

	ctx, stop := untilSignal(in.cmd)
	defer stop()
	if err := plan.Apply(ctx, time.Duration(f.timeout), in.note); err != nil {
		return err
	}

	result := kubeApplyResult{Changed: plan.Changed(), Summary: plan.Summary, WebhookKey: plan.Key()}
	err = show(in.printer, result, func(p *page) {
		p.line("This machine's API server enforces revocation, with webhook key %s.", plan.Key())
	})
	adviseAfterKubeApply(in.printer, plan)
	return err
}

func (f *kubeSetupFlags) applyOptions(in invocation) (kubeadm.Options, error) {
	if f.timeout <= 0 {
		return kubeadm.Options{}, usageError("--timeout must be more than 0, because it starts the rollback")
	}
	root, err := parseRoot(f.root)
	if err != nil {
		return kubeadm.Options{}, err
	}

	options := kubeadm.Options{
		Muster:     in.client,
		Root:       string(root),
		Kubeconfig: f.kubeconfig,
		Address:    f.address,
		NewKey:     f.newKey,
	}
	if in.cmd.Flags().Changed("fail-closed") {
		options.FailClosed = &f.failClosed
	}
	if f.out != "" {
		options.Dir, err = absolutePath("--out", f.out)
	}
	return options, err
}

// presentPlan prints the plan, and asks a user at a terminal to confirm it.
func (f *kubeSetupFlags) presentPlan(in invocation, plan kubeadm.Summary) error {
	description := describeKubePlan(plan)
	mustConfirm := plan.Changed() && !f.yes && isTerminalInput(in.cmd.InOrStdin())

	if in.format == formatText {
		if err := show(in.printer, plan, func(p *page) { p.lines(description) }); err != nil {
			return err
		}
	} else if mustConfirm {
		// Standard output is kept for the one JSON or YAML document.
		for line := range strings.Lines(description) {
			in.note("%s", strings.TrimSuffix(line, "\n"))
		}
	}
	if !mustConfirm {
		return nil
	}

	in.note("Apply this plan? [y/N]")
	if !readConfirmation(in.cmd.InOrStdin()) {
		return errors.New("the plan was not confirmed, so nothing was changed")
	}
	return nil
}

func describeKubePlan(plan kubeadm.Summary) string {
	if !plan.Changed() {
		return "nothing to change\n"
	}

	var text strings.Builder
	for _, change := range plan.Changes {
		text.WriteString(string(change.Action) + " " + change.Target + "\n")
		for line := range strings.Lines(change.Diff) {
			text.WriteString("    " + line)
		}
	}

	text.WriteString("\nThe API server will ask muster at " + plan.Webhook + ".\n")
	if plan.FailClosed {
		text.WriteString("While muster does not answer, the API server will refuse all nodes.\n")
	}
	if plan.EgressSocket != "" {
		text.WriteString("The API server will reach nodes through " + plan.EgressSocket + ".\n")
	}
	if plan.Restart {
		text.WriteString("This machine's API server will restart. Running pods are not affected.\n")
	}
	return text.String()
}

// adviseAfterKubeApply says what is left to do, here and on other machines.
func adviseAfterKubeApply(p *printer, plan *kubeadm.Plan) {
	if plan.OldKey() != "" {
		p.note("If no other machine uses the old key, run `muster delete webhook-key %s --force`.", plan.OldKey())
	}

	flags := ""
	if plan.FailClosed {
		flags = " --fail-closed"
	}
	p.note("")
	p.note("Important: kubeadm-config names files in %s. A control-plane machine", plan.Dir)
	p.note("that lacks them cannot start its API server after `kubeadm upgrade` or `kubeadm join`.")
	p.note("  On every other control-plane machine, run:   muster kube setup --apply%s", flags)
	p.note("  Before `kubeadm join --control-plane`, run:  muster kube setup --out %s%s", plan.Dir, flags)
	p.note("See docs/how-to/add-a-control-plane-machine.md.")
}
