package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/backoff"
)

const statusPoll = 100 * time.Millisecond

func newStatus(a *admin) *cobra.Command {
	var timeout duration
	cmd := &cobra.Command{Use: "status", Short: "Check that the server answers, and describe it", Args: cobra.NoArgs}
	cmd.Flags().Var(&timeout, "timeout", "keep trying for this long, as for a server that is starting")
	p := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ask := a.status
		if timeout > 0 {
			ask = func(ctx context.Context) (*api.Status, error) { return a.awaitStatus(ctx, time.Duration(timeout)) }
		}
		status, err := ask(cmd.Context())
		if err != nil {
			return err
		}
		return show(p, status, func(p *page) {
			p.field("Version", status.Version)
			p.field("Addresses", joined(status.Addresses))
			p.field("Pin", status.Pin.String())
			p.field("Signer", describeSigner(status.Signer))
			p.field("Datastore", joined(status.Datastore))
			for _, server := range status.Servers {
				p.field("Server", describeServer(server, status.ID))
			}
			p.field("API server", status.APIServer)
			p.field("Vault", status.Vault)
			p.field("Vault prefix", status.VaultPrefix)
			p.field("Webhook", status.Webhook)
			if status.Webhook != "" {
				p.field("Last asked", cmp.Or(relative(status.AskedAt), "never"))
			}
			for _, warning := range status.Warnings {
				p.field("Warning", warning)
			}
		})
	}
	return cmd
}

func (a *admin) status(ctx context.Context) (*api.Status, error) {
	c, err := a.open()
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Status(ctx)
}

// awaitStatus reads the credentials anew for each try, since a starting server writes them.
func (a *admin) awaitStatus(parent context.Context, timeout time.Duration) (*api.Status, error) {
	ctx, cancel := context.WithTimeout(parent, timeout)
	defer cancel()
	var last error
	for {
		status, err := a.status(ctx)
		if err == nil || exitStatus(err) == exitRefused || parent.Err() != nil {
			return status, err
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-time.After(statusPoll):
		case <-ctx.Done():
			return nil, &backoff.TimeoutError{After: timeout, Waiting: last}
		}
	}
}

func describeServer(server api.ServerStatus, self string) string {
	about := fmt.Sprintf("%s at %s, %s, seen %s", server.ID, joined(server.Addresses), server.Version, relative(server.SeenAt))
	if server.Leader {
		about += ", the leader"
	}
	if server.ID == self {
		about += " (this one)"
	}
	return about
}

func describeSigner(signer api.Signer) string {
	switch signer {
	case api.SignerGenerated:
		return "the server, with a CA that it generated"
	case api.SignerImported:
		return "the server, with a CA that it was given"
	case api.SignerCluster:
		return "the cluster, through its CSR API"
	}
	return string(signer)
}
