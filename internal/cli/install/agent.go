package install

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/muster-k8s/muster/api"
)

// Agent describes an agent that has joined, and is ready to be installed as a service.
type Agent struct {
	// Output says whether the node runs a kubelet or k3s.
	Output api.Output
	// Node is the result of [Root.CheckNode]. It is not used for k3s.
	Node Node
	// StateDir is the absolute path of the agent's state directory.
	StateDir string
	// Ticket, if set, is saved so that the agent can join again after the server forgets the member.
	Ticket *api.Ticket
	// DropTicket removes the ticket that an earlier installation saved.
	DropTicket bool
	// NewFiles reports that the join changed the agent's files, so a running kubelet must be restarted.
	NewFiles bool
	// Flags are the service's flags, except those for the state directory, the root and the ticket.
	Flags  Flags
	Access Access
}

// BeforeJoin makes a rollback restore the configuration files that a join may change. It does not cover the member key
// and the certificates, because the server has a record of them.
func (t *Transaction) BeforeJoin(stateDir string) error {
	var paths []string
	for _, path := range k3sFiles {
		paths = append(paths, t.root.Path(path))
	}
	if config := filepath.Join(stateDir, agentKubeletConfig); fileExists(config) {
		paths = append(paths, config)
	}

	for _, path := range paths {
		if err := t.rememberFile(path); err != nil {
			return err
		}
	}
	return nil
}

// InstallAgent installs the agent as a service and starts it. It then makes the kubelet, or k3s, use the agent's files.
func (t *Transaction) InstallAgent(ctx context.Context, a Agent) error {
	if err := t.installAgentService(ctx, a); err != nil {
		return err
	}
	if a.Output == api.OutputK3s {
		return t.connectK3s(ctx)
	}
	return t.connectKubelet(ctx, a.Node, a.StateDir, a.NewFiles)
}

func (t *Transaction) installAgentService(ctx context.Context, a Agent) error {
	args := []string{"--state-dir=" + a.StateDir, "--restart-kubelet"}
	if !t.root.isHost() {
		args = append(args, "--root="+string(t.root))
	}

	// Without a new ticket, the ticket from an earlier installation stays in use.
	var err error
	ticketPath := filepath.Join(a.StateDir, ticketFile)
	switch {
	case a.Ticket != nil:
		err = t.writePrivate(ticketPath, a.Ticket.Encode()+"\n")
	case a.DropTicket:
		err = t.remove(ticketPath)
	}
	if err != nil {
		return err
	}
	if fileExists(ticketPath) {
		args = append(args, "--ticket-file="+ticketPath)
	}

	access := a.Access
	access.home = a.StateDir
	if a.Output == api.OutputK3s {
		access.Write = append(slices.Clone(access.Write), t.root.Path(k3sDir))
	}
	flags := Flags{Service: append(args, a.Flags.Service...), Install: a.Flags.Install}
	return t.installService(ctx, AgentService, flags, access)
}

// connectK3s makes k3s wait for the agent. K3s may be installed before or after the agent.
func (t *Transaction) connectK3s(ctx context.Context) error {
	r := t.root
	if hasContent(r.Path(k3sDropIn), waitForAgent) {
		return nil
	}
	if err := t.writePublic(r.Path(k3sDropIn), waitForAgent); err != nil {
		return err
	}
	if err := r.systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}

	if !r.isEnabled(ctx, k3sService) {
		return nil
	}
	return r.systemctl(ctx, "restart", "--no-block", k3sService)
}
