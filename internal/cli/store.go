package cli

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/backoff"
	"github.com/muster-k8s/muster/internal/server"
)

const (
	defaultRewriteTimeout = 30 * time.Minute
	rewritePollInterval   = 200 * time.Millisecond
)

func newStore(a *admin) *cobra.Command {
	return group("store", "Manage the format of the server's store", newStoreUpgrade(a))
}

func newStoreUpgrade(a *admin) *cobra.Command {
	var f serverFlags
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Authenticate the records of a store that an earlier version created",
		Long: `After the upgrade, write access to the store no longer makes anyone an
administrator. Earlier versions of the server cannot open the store any more, so
the command refuses while one of them runs.

The command asks a running server. With --data-dir, --datastore or --config, it
opens the store itself instead. It is safe to interrupt and to repeat.

Guide: docs/how-to/upgrade-muster.md`,
		Example: `# Upgrade the store while the servers run.
muster store upgrade

# Upgrade the store of a server that is stopped.
muster store upgrade --data-dir /var/lib/muster/server`,
		Args: cobra.NoArgs,
	}
	f.registerForStore(cmd)
	wait := newRewriteWait(cmd)
	p := newPrinter(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var status *api.StoreStatus
		if slices.ContainsFunc([]string{"data-dir", "datastore", "config"}, cmd.Flags().Changed) {
			status, err = upgradeOffline(cmd, &f, wait)
		} else {
			status, err = upgradeOnline(invocation{printer: p, ctx: cmd.Context()}, a, wait)
		}
		if err != nil {
			return err
		}

		err = show(p, status, func(p *page) {
			p.line("the store has format %d, and its records are authenticated", status.Format)
		})
		p.note("next: check `muster admin list` for anyone whom you do not know, and make a new backup")
		return err
	}
	return cmd
}

func upgradeOnline(in invocation, a *admin, wait *rewriteWait) (_ *api.StoreStatus, err error) {
	if in.client, err = a.open(); err != nil {
		return nil, err
	}
	defer in.client.Close()
	return wait.run(in, func() (*api.StoreStatus, error) { return in.client.Store.Upgrade(in.ctx) })
}

func upgradeOffline(cmd *cobra.Command, f *serverFlags, wait *rewriteWait) (*api.StoreStatus, error) {
	if err := f.load(cmd); err != nil {
		return nil, err
	}
	ctx, cancel := withTimeoutFlag(cmd.Context(), wait.timeout)
	defer cancel()

	status, err := server.UpgradeStore(ctx, f.Config)
	if err != nil && ctx.Err() != nil {
		return nil, wait.timedOut(errors.New("the upgrade is not complete"))
	}
	if busy, ok := errors.AsType[*api.Error](err); ok && busy.Code == api.CodeBusy {
		return nil, busy.WithHint("stop that server; or, if it runs this version, leave out --data-dir")
	}
	return status, err
}

// rewriteWait waits until the servers have rewritten the store's records.
type rewriteWait struct {
	timeout duration
}

// newRewriteWait adds the flag --timeout to cmd.
func newRewriteWait(cmd *cobra.Command) *rewriteWait {
	w := &rewriteWait{timeout: duration(defaultRewriteTimeout)}
	cmd.Flags().Var(&w.timeout, "timeout", "how long to wait until every record is rewritten; 0 means no limit")
	return w
}

// run calls begin, and returns the store's status once the change is complete. It waits for a server that restarts.
func (w *rewriteWait) run(in invocation, begin func() (*api.StoreStatus, error)) (*api.StoreStatus, error) {
	status, err := begin()
	if api.CodeOf(err) == api.CodeNotFound {
		return nil, api.Errorf(api.CodeBlocked, "the server runs an earlier version of muster").
			WithHint("upgrade every server first; see docs/how-to/upgrade-muster.md")
	}
	if err != nil || status.Rewriting == "" {
		return status, err
	}

	in.note("waiting for the servers to rewrite the records")
	ctx, cancel := withTimeoutFlag(in.ctx, w.timeout)
	defer cancel()

	unfinished := fmt.Errorf("the %s is not complete", status.Rewriting)
	waiting := unfinished
	for {
		select {
		case <-time.After(rewritePollInterval):
		case <-ctx.Done():
			return nil, w.timedOut(waiting)
		}

		status, err = in.client.Store.Status(ctx)
		switch {
		case isPermanent(err):
			return nil, err
		case err == nil && status.Rewriting == "":
			return status, nil
		case err == nil:
			waiting = unfinished
		case ctx.Err() == nil:
			waiting = err
		}
	}
}

func (w *rewriteWait) timedOut(waiting error) error {
	const hint = "nothing is lost, and running servers continue by themselves; see the log of the leader, " +
		"and run the command again to keep waiting"
	cause := api.Errorf(api.CodeUnavailable, "%v", waiting).WithHint(hint)
	return &backoff.TimeoutError{After: time.Duration(w.timeout), Waiting: cause}
}

// describeStore returns the line of `muster status` about the store.
func describeStore(status *api.StoreStatus) string {
	if status == nil {
		return ""
	}

	description := fmt.Sprintf("format %d, data key %s", status.Format, status.DataKey)
	if status.SealKey != "" {
		description += ", sealed by " + status.SealKey
	}
	if status.Rewriting != "" {
		description += fmt.Sprintf(", %s under way", status.Rewriting)
	}
	return description
}
