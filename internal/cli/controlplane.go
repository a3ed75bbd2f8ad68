package cli

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/internal/integration/controlplane"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/datastore"
)

// recordTimeout is long enough for an etcd that boots with this machine.
const recordTimeout = 5 * time.Minute

func newControlPlane() *cobra.Command {
	return group("controlplane", "Share one set of CAs and keys among a cluster's control-plane servers", newControlPlaneSync(), newControlPlaneRotateToken())
}

// recordFlags are those that find the record and open it.
type recordFlags struct {
	datastore         datastore.Config
	layout, tokenFile string
	timeout           duration
}

func (f *recordFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	datastoreFlags(flags, &f.datastore, "the etcd or kine that holds the record")
	flags.StringVar(&f.layout, "layout", "", "`name` of the distribution: kubeadm or k3s")
	flags.StringVar(&f.tokenFile, "token-file", "", "`file` with the token that the record is encrypted under")
	f.timeout = duration(recordTimeout)
	flags.Var(&f.timeout, "timeout", "how long to wait for the datastore and for other servers; 0 is for ever")
}

// use calls do with the record, while it is connected.
func (f *recordFlags) use(p *printer, do func(controlplane.Record) error) error {
	if f.layout == "" {
		return usage("--layout is missing").WithHint("use kubeadm or k3s")
	}
	layout, err := controlplane.LayoutNamed(f.layout)
	if err != nil {
		return err
	}
	client, err := f.datastore.Dial()
	if err != nil {
		return err
	}
	defer client.Close()
	return do(controlplane.Record{KV: client, Layout: layout, Timeout: time.Duration(f.timeout), Note: p.note})
}

func readRecordToken(layout controlplane.Layout, flag, path string) (controlplane.Token, error) {
	const hint = "give every server a file with the same token, such as one from `openssl rand -hex 32`"
	if path == "" {
		return controlplane.Token{}, usage("%s is missing", flag).WithHint(hint)
	}
	token, err := layout.ReadToken(path)
	if err != nil {
		return token, usage("%s: %v", flag, err).WithHint(hint)
	}
	return token, nil
}

func newControlPlaneSync() *cobra.Command {
	var f recordFlags
	var prefer controlplane.Side
	cmd := &cobra.Command{
		Use:   "sync --datastore URL[,URL] --token-file FILE --dir DIR --layout kubeadm|k3s",
		Short: "Give this server the cluster's CAs and keys, from their encrypted record in etcd",
		Long: `Give this server the cluster's CAs and keys, from their encrypted record in etcd.

Run it on each server before kubeadm or k3s. With no record, one server stores
what its directory holds and generates the rest, and the others wait for it.
If a cluster has its CAs already, run it first on a server that has them.`,
		Args: cobra.NoArgs,
	}
	f.register(cmd)
	dir := cmd.Flags().String("dir", "", "kubeadm's pki `directory`, or k3s's server directory, whose token file is the default --token-file")
	cmd.Flags().Var(&prefer, "prefer", "which wins where a file differs: record or disk; the other is backed up (default: stop)")
	p := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *dir == "" {
			return usage("--dir is missing").WithHint("it is usually /etc/kubernetes/pki for kubeadm, and /var/lib/rancher/k3s/server for k3s")
		}
		return f.use(p, func(record controlplane.Record) error {
			token, err := readRecordToken(record.Layout, "--token-file", cmp.Or(f.tokenFile, record.Layout.TokenFile(*dir)))
			if err != nil {
				return err
			}
			synced, err := record.Sync(cmd.Context(), token, *dir, prefer)
			if err != nil {
				return err
			}
			return show(p, synced, func(p *page) {
				if synced.Created {
					p.line("created the record")
				}
				if synced.Moved {
					p.line("moved the record from an older key")
				}
				p.field("Uploaded", display.Some(synced.Uploaded))
				p.field("Generated", display.Some(synced.Generated))
				p.field("Written", display.Some(synced.Written))
				p.field("Backups", display.Some(synced.Backups))
				p.line("%s matches the record", *dir)
			})
		})
	}
	return cmd
}

func newControlPlaneRotateToken() *cobra.Command {
	var f recordFlags
	cmd := &cobra.Command{
		Use:   "rotate-token --datastore URL[,URL] --token-file FILE --new-token-file FILE --layout kubeadm|k3s",
		Short: "Encrypt the record under a new token",
		Long: `Encrypt the record under a new token. At each instant the old or the new one
opens it. If the command is interrupted, run it again. The CAs do not change.`,
		Args: cobra.NoArgs,
	}
	f.register(cmd)
	newTokenFile := cmd.Flags().String("new-token-file", "", "`file` with the new token")
	p := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return f.use(p, func(record controlplane.Record) error {
			from, err := readRecordToken(record.Layout, "--token-file", f.tokenFile)
			if err != nil {
				return err
			}
			to, err := readRecordToken(record.Layout, "--new-token-file", *newTokenFile)
			if err != nil {
				return err
			}
			rotation, err := record.RotateToken(cmd.Context(), from, to)
			if err != nil {
				return err
			}
			defer p.note("give each server the new token before it next starts")
			return show(p, rotation, func(p *page) {
				if rotation.Changed {
					p.line("the record is now under the new token")
				} else {
					p.line("the record was under the new token already")
				}
			})
		})
	}
	return cmd
}
