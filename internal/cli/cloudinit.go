package cli

import (
	"net/url"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/cloudinit"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/version"
)

type cloudInitFlags struct {
	ticket   mintFlags
	url      string
	checksum string
}

// cloudInitResult is the result of `muster cloud-init`.
type cloudInitResult struct {
	UserData string `json:"userData"`
}

func newCloudInit(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cloud-init GRANT [-- AGENT-FLAG...]",
		Short:   "Print user data that makes a new machine download muster and join",
		Example: "  muster cloud-init workers --url https://files.example.com/muster -- --jwt-source gcp",
		Args:    cobra.MinimumNArgs(1),
	}

	var f cloudInitFlags
	cmd.Flags().StringVar(&f.url, "url", releaseURL(), "`URL` from which machines download the binary")
	cmd.Flags().StringVar(&f.checksum, "sha256", "", "`checksum` of the binary at --url (default: this binary's)")
	f.ticket.register(cmd)
	return a.command(cmd, f.run)
}

// releaseURL returns the address at which this version of muster is published for this architecture.
func releaseURL() string {
	const releases = "https://github.com/muster-k8s/muster/releases/download/"
	return releases + url.PathEscape(version.String()) + "/muster-linux-" + runtime.GOARCH
}

// run checks as much as it can before it creates a ticket. A mistake in user data would otherwise show only when a
// machine boots, where nobody is watching.
func (f *cloudInitFlags) run(in invocation) error {
	agentArgs := in.args[1:]
	if len(agentArgs) > 0 && in.cmd.ArgsLenAtDash() != 1 {
		return usageError("cloud-init takes one grant").WithHint("put -- before the agent's flags")
	}
	if !isHTTPURL(f.url) {
		return usageError("--url must be an https or http URL")
	}
	checksum, err := f.binaryChecksum()
	if err != nil {
		return err
	}
	agent, err := parseAgentArgs(agentArgs)
	if err != nil {
		return err
	}

	ticket, err := f.ticket.mint(in)
	if err != nil {
		return err
	}
	f.warnOfRisks(in.printer, ticket)

	machine := cloudinit.Machine{
		Ticket:   ticket.Ticket,
		URL:      f.url,
		Checksum: checksum,
		Flags:    withEvidenceSource(in.printer, agentArgs, agent, ticket.Evidence),
	}
	userData, err := machine.UserData()
	if err != nil {
		return err
	}
	return show(in.printer, cloudInitResult{UserData: userData}, func(p *page) { p.lines(userData) })
}

func isHTTPURL(s string) bool {
	parsed, err := url.Parse(s)
	return err == nil && parsed.Host != "" && (parsed.Scheme == "https" || parsed.Scheme == "http")
}

// binaryChecksum returns the value of --sha256 in lower case, or else the checksum of the running binary.
func (f *cloudInitFlags) binaryChecksum() (string, error) {
	checksum := strings.TrimPrefix(names.Normalize(f.checksum), "sha256:")
	if checksum == "" {
		return cloudinit.OwnChecksum()
	}

	// A key's ID has the same form as a checksum: it is a SHA-256 hash in hex.
	if !api.KeyID(checksum).Valid() {
		return "", usageError("--sha256 must be 64 hex digits")
	}
	return checksum, nil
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

// warnOfRisks warns if machines may not find the binary, and if the user data holds a secret.
func (f *cloudInitFlags) warnOfRisks(p *printer, ticket *api.TicketResponse) {
	if !p.cmd.Flags().Changed("url") {
		const warning = "warning: machines will fetch %s. If this exact binary is not published there, " +
			"put it where the machines can reach it, and pass --url."
		p.note(warning, f.url)
	}

	if record := ticket.Record; record != nil {
		const warning = "warning: ticket %s holds a secret, and anything that can read the user data can use it. " +
			"It has %s, and expires %s. For a machine template, use a grant with another kind of evidence."
		p.note(warning, record.Name, display.Count(record.Uses, "use"), relativeTime(record.ExpiresAt))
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
