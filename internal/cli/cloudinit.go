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

func newCloudInit(a *admin) *cobra.Command {
	var m cloudinit.Machine
	cmd := &cobra.Command{
		Use:     "cloud-init GRANT [-- AGENT-FLAG...]",
		Short:   "Print user data with which a new machine fetches muster, and joins",
		Example: "  muster cloud-init workers --url https://files.example.com/muster -- --jwt-source gcp",
		Args:    cobra.MinimumNArgs(1),
	}
	release := "https://github.com/muster-k8s/muster/releases/download/" + url.PathEscape(version.String()) + "/muster-linux-" + runtime.GOARCH
	cmd.Flags().StringVar(&m.URL, "url", release, "`URL` from which machines fetch the binary")
	cmd.Flags().StringVar(&m.Checksum, "sha256", "", "that binary's `checksum` (default: this one's)")
	mint := ticketFlags(cmd)
	return a.command(cmd, func(in invocation) (err error) {
		if m.Flags = in.args[1:]; len(m.Flags) > 0 && cmd.ArgsLenAtDash() != 1 {
			return usage("cloud-init takes one grant").WithHint("put -- before the agent's flags")
		}
		var f agentFlags
		if err := checkMachine(&m, &f); err != nil {
			return err
		}
		ticket, err := mint(in)
		if err != nil {
			return err
		}
		m.Ticket = ticket.Ticket
		adviseOnUserData(in.printer, &m, f.evidence, ticket)
		userData, err := m.UserData()
		if err != nil {
			return err
		}
		return show(in.printer, struct {
			UserData string `json:"userData"`
		}{userData}, func(p *page) { p.lines(userData) })
	})
}

// checkMachine finds here what would otherwise fail on a machine that nobody watches.
func checkMachine(m *cloudinit.Machine, f *agentFlags) (err error) {
	if u, err := url.Parse(m.URL); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return usage("--url must be an https or http URL")
	}
	if m.Checksum = strings.TrimPrefix(names.Normalize(m.Checksum), "sha256:"); m.Checksum == "" {
		if m.Checksum, err = cloudinit.OwnChecksum(); err != nil {
			return err
		}
	}
	if !api.KeyID(m.Checksum).Valid() {
		return usage("--sha256 must be 64 hex digits")
	}
	if slices.ContainsFunc(m.Flags, func(flag string) bool { return flag != display.Printable(flag) }) {
		return usage("the agent's flags must have no control characters")
	}
	flags := newAgentInstall(f).Flags()
	if err := flags.Parse(m.Flags); err != nil {
		return usage("the agent's flags: %v", err)
	} else if flags.NArg() > 0 || flags.Changed("ticket") || flags.Changed("ticket-file") {
		return usage("after -- come only flags of `muster agent install`, and no ticket")
	}
	_, err = f.evidence.sources("", nil)
	return err
}

func adviseOnUserData(p *printer, m *cloudinit.Machine, given evidenceFlags, ticket *api.TicketResponse) {
	if !p.cmd.Flags().Changed("url") {
		p.note("warning: machines will fetch %s; unless this very binary is published there, put it where they can reach it, and pass --url", m.URL)
	}
	if record := ticket.Record; record != nil {
		p.note("warning: ticket %s holds a secret, which whatever reads the user data can use. It has %s, and expires %s; a template needs a grant with other evidence.",
			record.Name, display.Count(record.Uses, "use"), relative(record.ExpiresAt))
	}
	switch needed := kinds.AgentFlags(ticket.Evidence); {
	case given.serves(ticket.Evidence) || slices.ContainsFunc(m.Flags, func(flag string) bool { return strings.HasPrefix(flag, "--config") }):
	case ticket.Evidence == api.EvidenceTPM:
		m.Flags = append(m.Flags, strings.Fields(needed)...)
	default:
		p.note("warning: the agent needs a source for its %s evidence: add its flags after --, as in `-- %s`", ticket.Evidence, needed)
	}
}
