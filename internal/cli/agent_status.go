package cli

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/machineid"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/cli/describe"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// agentStatus is what `muster agent status` reports. It holds no secret.
type agentStatus struct {
	api.Identity
	Fingerprint  string            `json:"fingerprint"`
	Joined       bool              `json:"joined"`
	Running      bool              `json:"running"`
	Waiting      string            `json:"waiting,omitempty"`
	Link         *api.Link         `json:"link,omitempty"`
	Addresses    []string          `json:"addresses"`
	Pin          api.Pin           `json:"pin"`
	Pins         api.Pins          `json:"pins"`
	SyncedAt     time.Time         `json:"syncedAt,omitzero"`
	SkewSeconds  int               `json:"skewSeconds"`
	Certificates []heldCertificate `json:"certificates"`
	Warnings     []string          `json:"warnings,omitempty"`
}

// heldCertificate is a certificate that the agent holds, with the time at which the agent will renew it.
type heldCertificate struct {
	api.Certificate
	RenewAt time.Time `json:"renewAt"`
}

func newAgentStatus() *cobra.Command {
	var f agentFlags
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show this machine's membership, link and certificates",
		Long:  `The command reads the agent's state directory, and does not contact the server.`,
		Example: `# Show the agent's state, and what the agent is waiting for.
muster agent status`,
		Args: cobra.NoArgs,
	}
	p := newPrinter(cmd)

	// The command accepts all of the agent's flags, so that it can read the agent's --config file.
	f.register(cmd.Flags())
	hideFlagsExcept(cmd, "state-dir", "config", "output")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, _, err := f.load(cmd)
		if err != nil {
			return err
		}
		saved, err := dir.Load()
		if err != nil {
			return err
		}
		if saved == nil {
			return fmt.Errorf("this machine has not joined: there is no agent state in %s; "+
				"name another directory with --state-dir", dir)
		}

		status := readAgentStatus(dir, saved)
		machine := agent.MachineConfig{ID: machineid.Read(string(f.root), dir), IgnoreID: f.ignoreMachineID}
		if err := machine.CheckNotCloned(saved); err != nil {
			status.Warnings = append(status.Warnings, err.Error()+"; "+err.Hint)
		}
		return show(p, status, status.describe)
	}
	return cmd
}

func readAgentStatus(dir state.Dir, saved *state.State) agentStatus {
	status := agentStatus{
		Identity:     saved.Member,
		Fingerprint:  saved.KeyID.Short(),
		Joined:       saved.Joined(),
		Running:      dir.Running(),
		Addresses:    saved.Addresses,
		Pin:          saved.Pin,
		Pins:         saved.TrustedPins(),
		SyncedAt:     saved.SyncedAt,
		SkewSeconds:  int(-saved.Skew / time.Second),
		Certificates: []heldCertificate{},
		Warnings:     saved.Plan.Warnings,
	}
	if !saved.Joined() {
		status.Name = saved.Name
		status.Grant = saved.Grant
	}

	// An agent that was killed leaves its notes behind, so they count only while an agent is running.
	if status.Running {
		status.Waiting = dir.ReadNote(state.WaitingNote)
		status.Link = readLinkNote(dir)
	}

	if saved.BootRefused {
		status.Warnings = append(status.Warnings, "the grant did not accept what this machine booted; "+
			"`muster describe member "+saved.Member.Name+"` shows what differs")
	}
	for _, file := range saved.Unwritten {
		status.Warnings = append(status.Warnings, file.Error())
	}

	for _, held := range saved.Held {
		cert := held.Certificate
		status.Certificates = append(status.Certificates, heldCertificate{cert, agent.RenewAt(cert)})

		var problem string
		switch {
		case !credentialFileIsIntact(dir, held):
			problem = "the file of certificate " + cert.Profile + " is missing or damaged"
		case time.Now().After(cert.NotAfter):
			problem = "certificate " + cert.Profile + " has expired, by this machine's clock"
		default:
			continue
		}
		status.Warnings = append(status.Warnings, problem+"; the next sync replaces it")
	}
	return status
}

// readLinkNote returns the link that a running agent has last reported, or nil.
func readLinkNote(dir state.Dir) (link *api.Link) {
	_ = json.Unmarshal([]byte(dir.ReadNote(state.LinkNote)), &link) // Without the note, there is no link.
	return link
}

// credentialFileIsIntact reports whether the file of a held certificate still has the content that the agent wrote.
func credentialFileIsIntact(dir state.Dir, held state.Held) bool {
	credential := output.Dir(dir).Credential(held.Certificate.Profile)
	return output.Digest(credential) == held.Digest
}

func (s agentStatus) describe(p *page) {
	if s.Joined {
		p.field("Member", s.Name)
		p.field("State", string(s.State))
	} else {
		p.field("State", "not joined")
	}
	p.field("Fingerprint", s.Fingerprint)
	p.field("Grant", s.Grant)
	p.field("Server", commaList(s.Addresses))
	p.field("Pin", s.Pin.String())
	describeOtherPins(p, "Also trusts", s.Pins)
	p.field("Agent running", yesNo(s.Running))
	p.field("Link", describe.Link(s.Link))
	p.field("Relayed because", describe.WhyRelayed(s.Link))
	p.field("Waiting", s.Waiting)
	p.field("Last sync", display.TimeWithAge(s.SyncedAt))
	if s.SkewSeconds != 0 {
		p.field("Clock skew", (time.Duration(s.SkewSeconds) * time.Second).String())
	}
	for _, warning := range s.Warnings {
		p.field("Warning", warning)
	}

	if len(s.Certificates) > 0 {
		p.blank()
		p.row("PROFILE", "KEYPAIR", "RENEWS", "EXPIRES")
	}
	for _, cert := range s.Certificates {
		p.row(cert.Profile, cert.Keypair, display.RelativeTime(cert.RenewAt), display.RelativeTime(cert.NotAfter))
	}
}
