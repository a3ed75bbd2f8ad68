package cli

import (
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/cloudinit"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/names"
)

type cloudInitFlags struct {
	admin    *admin
	ticket   mintFlags
	url      string
	checksum string
	format   cloudInitFormat
}

// cloudInitResult is the result of `muster cloud-init`.
type cloudInitResult struct {
	UserData string `json:"userData"`
	// Manifest is the Secret of --format cluster-api, as YAML.
	Manifest string `json:"manifest,omitempty"`
}

func newCloudInit(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cloud-init GRANT [-- AGENT-FLAG...]",
		Short: "Print cloud-init user data that installs muster and joins",
		Long: `The new machine downloads the binary from the muster server, or from --url. It
verifies the binary against a checksum in the user data. The flags after -- are
passed to "muster agent install" on that machine.

After you upgrade the server, make the user data again, or keep the earlier
binary in the server's --binary-dir.

With --format cluster-api, the command prints the user data inside a Secret.
Name that Secret in a MachineDeployment's spec.template.spec.bootstrap, as
dataSecretName. See docs/how-to/join-with-cluster-api-or-karpenter.md.

Guide: docs/how-to/join-cloud-instances.md`,
		Example: `# Make user data for machines that prove their identity with a JWT from GCP.
muster cloud-init workers -- --jwt-source gcp > user-data

# Make the bootstrap Secret for the machines of the Cluster API cluster prod.
muster cloud-init aws --format cluster-api --cluster-name prod > secret.yaml`,
		Args: cobra.MinimumNArgs(1),
	}

	f := cloudInitFlags{admin: a}
	cmd.Flags().StringVar(&f.url, "url", "", "download the binary from this `URL` (default: from the muster server)")
	cmd.Flags().StringVar(&f.checksum, "sha256", "",
		"the binary's SHA-256 `checksum` (default: the checksum of the server's binary or, with --url, of the "+
			"binary that you are running)")
	f.format.register(cmd.Flags())
	f.ticket.register(cmd)
	return a.command(cmd, f.run)
}

// run checks as much as it can before it creates a ticket. A mistake in user data would otherwise show only when a
// machine boots, where nobody is watching.
func (f *cloudInitFlags) run(in invocation) error {
	agentArgs := in.args[1:]
	if len(agentArgs) > 0 && in.cmd.ArgsLenAtDash() != 1 {
		return usageError("cloud-init takes one grant").WithHint("put -- before the agent's flags")
	}
	if err := f.format.complete(objectName(in.args[0])); err != nil {
		return err
	}
	agent, err := parseAgentArgs(agentArgs)
	if err != nil {
		return err
	}
	machine, err := f.chooseDownload(in)
	if err != nil {
		return err
	}

	ticket, err := f.ticket.mint(in)
	if err != nil {
		return err
	}
	warnOfSecretInUserData(in.printer, ticket)

	machine.Ticket = ticket.Ticket
	machine.Flags = withEvidenceSource(in.printer, agentArgs, agent, ticket.Evidence)
	userData, err := machine.UserData()
	if err != nil {
		return err
	}
	return f.format.show(in.printer, userData)
}

func isHTTPURL(s string) bool {
	parsed, err := url.Parse(s)
	return err == nil && parsed.Host != "" && (parsed.Scheme == "https" || parsed.Scheme == "http")
}

// chooseDownload returns a machine with only the fields that say which binary it downloads, and from where.
func (f *cloudInitFlags) chooseDownload(in invocation) (machine cloudinit.Machine, err error) {
	// A key's ID has the same form as a checksum: it is a SHA-256 hash in hex.
	checksum := strings.TrimPrefix(names.Normalize(f.checksum), "sha256:")
	if checksum != "" && !api.KeyID(checksum).Valid() {
		return machine, usageError("--sha256 must be 64 hex digits")
	}

	if in.cmd.Flags().Changed("url") {
		if !isHTTPURL(f.url) {
			return machine, usageError("--url must be an https or http URL")
		}
		if checksum == "" {
			checksum, err = cloudinit.OwnChecksum()
		}
		return cloudinit.Machine{URL: f.url, Checksum: checksum}, err
	}

	offered, err := f.admin.listBinaries(in.ctx)
	if err != nil {
		return machine, err
	}
	if machine.Binaries, err = chooseBinaries(offered, checksum); err != nil {
		return machine, err
	}
	noteBinaries(in.printer, machine.Binaries)
	return machine, nil
}

func noteBinaries(p *printer, binaries []api.Binary) {
	var architectures []string
	for _, binary := range binaries {
		architectures = append(architectures, binary.Arch)
	}
	p.note("Machines will download muster %s for %s from the server.",
		binaries[0].Version, strings.Join(architectures, " or "))
	p.note("After you upgrade the server, make the user data again, or keep this version in its --binary-dir.")
}

// parseAgentArgs checks the arguments after "--" by parsing them as `muster agent install` will on the new machine.
func parseAgentArgs(args []string) (*agentFlags, error) {
	for _, arg := range args {
		if arg != display.Printable(arg) {
			return nil, usageError("the agent's flags must have no control characters")
		}
	}

	agent := new(agentFlags)
	flags := newAgentInstall(agent).Flags()
	if err := flags.Parse(args); err != nil {
		return nil, usageError("the agent's flags: %v", err)
	}
	if flags.NArg() > 0 || flags.Changed("ticket") || flags.Changed("ticket-file") {
		return nil, usageError("only flags of `muster agent install` may follow --, and no ticket")
	}

	if _, err := agent.evidence.sources("", nil); err != nil {
		return nil, err
	}
	return agent, nil
}

func warnOfSecretInUserData(p *printer, ticket *api.TicketResponse) {
	if record := ticket.Record; record != nil {
		const warning = "warning: ticket %s holds a secret, and anything that can read the user data can use it. " +
			"It has %s, and expires %s. For a machine template, use a grant with another kind of evidence."
		p.note(warning, record.Name, display.Count(record.Uses, "use"), display.RelativeTime(record.ExpiresAt))
	}
}

// withEvidenceSource returns the agent's arguments. If they give no source for the grant's kind of evidence, it adds
// the default device for a TPM. Other kinds have no default, so it warns.
func withEvidenceSource(p *printer, args []string, parsed *agentFlags, kind api.EvidenceKind) []string {
	// A configuration file is on the new machine and cannot be read here, so it is trusted to name the source.
	hasConfig := slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--config") })
	if hasConfig || parsed.evidence.canProvide(kind) {
		return args
	}

	needed := kinds.AgentFlags(kind)
	if kind == api.EvidenceTPM {
		return slices.Concat(args, strings.Fields(needed))
	}
	p.note("warning: the agent needs a source for its %s evidence: add its flags after --, as in `-- %s`", kind, needed)
	return args
}
