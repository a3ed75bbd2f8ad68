package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// statusRetryDelay is the pause between the attempts of `muster status --timeout`.
const statusRetryDelay = 100 * time.Millisecond

// newStatus does not use admin.command, because with --timeout the credentials may not exist yet.
func newStatus(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the server's version, addresses, pin and warnings",
		Example: `# Check that the server answers.
muster status

# In a script, wait up to 30 seconds for a server that is starting.
muster status --timeout 30s`,
		Args: cobra.NoArgs,
	}
	p := newPrinter(cmd)

	var timeout duration
	cmd.Flags().Var(&timeout, "timeout", "keep trying for this long, for example while the server starts")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := a.awaitStatus(cmd.Context(), time.Duration(timeout))
		if err != nil {
			return err
		}
		return show(p, status, func(p *page) { describeStatus(p, status) })
	}
	return cmd
}

// awaitStatus asks for the server's status until it gets an answer or a refusal, or until the timeout. Without a
// timeout, it asks once.
func (a *admin) awaitStatus(parent context.Context, timeout time.Duration) (*api.Status, error) {
	if timeout <= 0 {
		return a.fetchStatus(parent)
	}

	ctx, cancel := context.WithTimeout(parent, timeout)
	defer cancel()

	var lastErr error
	for {
		status, err := a.fetchStatus(ctx)
		if err == nil || exitStatus(err) == exitRefused || parent.Err() != nil {
			return status, err
		}

		// An attempt that the deadline interrupted says less about the cause than the attempt before it.
		if lastErr == nil || ctx.Err() == nil {
			lastErr = err
		}

		select {
		case <-time.After(statusRetryDelay):
		case <-ctx.Done():
			return nil, &backoff.TimeoutError{After: timeout, Waiting: lastErr}
		}
	}
}

// fetchStatus reads the credentials again at each call, because a server writes them when it first starts.
func (a *admin) fetchStatus(ctx context.Context) (*api.Status, error) {
	c, err := a.open()
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Status(ctx)
}

func describeStatus(p *page, status *api.Status) {
	p.field("Version", status.Version)
	p.field("Addresses", commaList(status.Addresses))
	p.field("Pin", status.Pin.String())
	describeOtherPins(p, "Also serves", status.Pins)
	p.field("Signer", describeSigner(status.Signer))
	p.field("Datastore", commaList(status.Datastore))
	p.field("Store", describeStore(status.Store))
	for _, server := range status.Servers {
		p.field("Server", describeServer(server, status.ID))
	}
	p.field("API server", status.APIServer)
	p.field("Vault", status.Vault)
	p.field("Vault prefix", status.VaultPrefix)
	p.field("Webhook", status.Webhook)
	if status.Webhook != "" {
		p.field("Last asked", cmp.Or(display.RelativeTime(status.AskedAt), "never"))
	}
	if status.Rollout != nil {
		p.field("Rollout", string(status.Rollout.State))
	}
	if status.Unhealthy > 0 {
		p.field("Unhealthy", display.Count(status.Unhealthy, "member")+"; see `muster get members --unhealthy`")
	}
	for _, warning := range status.Warnings {
		p.field("Warning", warning)
	}
}

// describeServer returns one line about a server. answeringID is the ID of the server that sent the status.
func describeServer(server api.ServerStatus, answeringID string) string {
	addresses := commaList(server.Addresses)
	seen := display.RelativeTime(server.SeenAt)
	line := fmt.Sprintf("%s at %s, %s, seen %s", server.ID, addresses, server.Version, seen)
	if server.State == api.ServerStopping || server.State == api.ServerStopped {
		line += ", " + string(server.State)
	}
	if server.Leader {
		line += ", the leader"
	}
	if server.ID == answeringID {
		line += " (this one)"
	}
	return line
}

func describeSigner(signer api.Signer) string {
	switch signer {
	case api.SignerGenerated:
		return "the server, with a CA that it generated"
	case api.SignerImported:
		return "the server, with a CA that it was given"
	case api.SignerCluster:
		return "the cluster, through its CSR API"
	default:
		return string(signer)
	}
}

// describeOtherPins adds the second pin of a rotation of the root.
func describeOtherPins(p *page, label string, pins api.Pins) {
	for _, pin := range pins.Preferred()[1:] {
		p.field(label, pin.String())
	}
}
