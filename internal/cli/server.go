package cli

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/gctuning"
	"github.com/muster-k8s/muster/internal/server"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// serverFlags are the flags of `muster server`, and of the commands that work on its data directory.
type serverFlags struct {
	daemonFlags
	server.Config
	services []string
	auditAge duration
	auditMiB uint32
}

func (f *serverFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	f.daemonFlags.register(flags)
	f.registerStoreFlags(flags)
	f.registerNetworkFlags(flags)
	f.registerClusterFlags(flags)
	f.registerVaultFlags(flags)
}

func (f *serverFlags) registerStoreFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.DataDir, "data-dir", defaultDir("server"), "`directory` for the store, the token and admin.yaml")
	flags.StringVar(&f.TokenFile, "token-file", "",
		"`file` with the token that seals the store (default: one is generated in the data directory)")
	datastoreFlags(flags, &f.Datastore,
		"an etcd to keep the store in, which several servers can share (default: a file in the data directory)")
	f.auditAge = duration(400 * 24 * time.Hour)
	flags.Var(&f.auditAge, "audit-max-age", "how long the audit log keeps an entry; 0 is no limit")
	flags.Uint32Var(&f.auditMiB, "audit-max-mib", 256,
		"`size` in MiB above which the oldest audit entries are deleted; 0 is no limit")
}

func (f *serverFlags) registerNetworkFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.Listen, "listen", ":7443", "`HOST:PORT` to listen on")
	flags.StringSliceVar(&f.Advertise, "advertise", nil,
		"`HOST:PORT` to put in tickets; may be repeated (default: the listen address, or this host's addresses)")
	flags.StringVar(&f.WebhookListen, "webhook-listen", "",
		"`HOST:PORT` at which the API server asks whether a member is revoked; see muster kube setup")
	flags.StringVar(&f.MetricsListen, "metrics-listen", "", metricsUsage)
	flags.StringSliceVar(&f.services, "service", nil,
		"`NAME=HOST:PORT` that grants may let members reach; may be repeated")
	flags.StringVar(&f.EgressSocket, "egress-socket", "",
		"Unix socket `file` through which the API server reaches nodes; see muster kube setup")
	flags.StringSliceVar(&f.Relays, "relay", nil,
		"`HOST:PORT` of a relay to register at, and to put in tickets; may be repeated")
	flags.BoolVar(&f.NoHolePunching, "no-hole-punching", false, noHolePunchingUsage)
	flags.StringVar(&f.BinaryDir, "binary-dir", "",
		"`directory` with more builds of muster for new machines to download; see muster cloud-init")
}

func (f *serverFlags) registerClusterFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.ControlPlaneDir, "controlplane-dir", "",
		"`directory` with the keys for members of role controlplane: kubeadm's pki, or k3s's server "+
			"(default: the directory of --kube-ca-key)")
	flags.StringVar(&f.Kubeconfig, "kubeconfig", "", "kubeconfig `file` of the cluster that nodes join")
	flags.StringVar(&f.KubeCACert, "kube-ca-cert", "", "`file` with the cluster's CA certificate")
	flags.StringVar(&f.KubeCAKey, "kube-ca-key", "", "`file` with the cluster's CA key")
	flags.StringVar(&f.KubeServer, "kube-server", "", "the API server's `URL` for nodes (default: the kubeconfig's)")
	flags.StringVar(&f.KubeServerCA, "kube-server-ca", "",
		"`file` with more CAs for nodes to trust, if another CA signs the API server's certificates")
	flags.StringVar(&f.KubeClientCA, "kube-client-ca", "",
		"`file` with the only CAs whose nodes can be adopted (default: ask the cluster)")
	flags.IntVar(&f.MaxRestarts, "max-restarts", server.DefaultMaxRestarts,
		"how many kubelets may restart at a time for a new bundle or configuration")
}

func (f *serverFlags) registerVaultFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.Vault.URL, "vault-addr", "",
		"`URL` of the Vault or OpenBao to keep secrets in (default: they are sealed in the store)")
	flags.StringVar(&f.Vault.TokenFile, "vault-token-file", "", "`file` with the server's Vault token")
	flags.StringVar(&f.Vault.CAFile, "vault-ca", "",
		"`file` with the CA of Vault's certificate (default: the system's)")
	flags.StringVar(&f.Vault.Namespace, "vault-namespace", "", "`name` of the Vault namespace, if any")
	flags.StringVar(&f.Vault.Mount, "vault-mount", "", "`name` of Vault's KV version 2 mount (default: secret)")
}

// registerForStore is for the commands that open a server's store. They accept all of the server's flags, so that the
// server's --config file works for them too, but their help shows only the flags that matter.
func (f *serverFlags) registerForStore(cmd *cobra.Command) {
	f.register(cmd)
	hideFlagsExcept(cmd, "config", "data-dir", "token-file",
		"datastore", "datastore-ca", "datastore-cert", "datastore-key")
	cmd.Flags().Lookup("token-file").Usage = "`file` with the server token (default: token, in the data directory)"
}

// load reads the --config file, and completes the fields of Config that no flag sets directly.
func (f *serverFlags) load(cmd *cobra.Command) (err error) {
	if f.Log, err = f.daemonFlags.load(cmd); err != nil {
		return err
	}
	if f.DataDir, err = f.dir(cmd, "data-dir", "server"); err != nil {
		return err
	}
	if f.EgressSocket != "" {
		if f.EgressSocket, err = absolutePath("--egress-socket", f.EgressSocket); err != nil {
			return err
		}
	}
	if f.Services, err = parseServices("--service", f.services); err != nil {
		return err
	}

	f.AuditRetention = ledger.Retention{MaxAge: time.Duration(f.auditAge), MaxBytes: int64(f.auditMiB) << 20}
	return nil
}

func newServer() *cobra.Command {
	var f serverFlags
	cmd := &cobra.Command{
		Use:   "server",
		Short: "Run the server",
		Long: `Run the server. The first start creates its keys, its store and admin.yaml.

Who signs the certificates of nodes depends on the flags:

  --kube-ca-cert and --kube-ca-key   the server, with the cluster's CA
  --kubeconfig alone                 the cluster, through its CSR API
  neither                            the server, with a CA that it generates`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.load(cmd); err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd)
			defer stop()

			s, err := server.Open(ctx, f.Config)
			if errors.Is(err, context.Canceled) {
				return nil // a signal came while the server waited for the datastore
			}
			if err != nil {
				return err
			}

			gctuning.Start()
			notifySystemd(f.Log, daemon.SdNotifyReady)
			return errors.Join(s.Serve(ctx), s.Close())
		},
	}
	f.register(cmd)
	cmd.AddCommand(newServerInit(), newServerInstall(), newServerUninstall(), newServerRotateToken())
	return cmd
}

func newServerInit() *cobra.Command {
	var f serverFlags
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create the data directory and print the pin, without serving",
		Args:  cobra.NoArgs,
	}
	f.register(cmd)
	p := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := f.load(cmd); err != nil {
			return err
		}
		pin, err := server.Init(cmd.Context(), f.Config)
		if err != nil {
			return err
		}

		result := struct {
			Pin api.Pin `json:"pin"`
		}{pin}
		return show(p, result, func(p *page) { p.line("%s", pin) })
	}
	return cmd
}

func newServerRotateToken() *cobra.Command {
	var f serverFlags
	cmd := &cobra.Command{
		Use:   "rotate-token --new-token-file FILE",
		Short: "Change the token that seals the store",
		Long: `Change the token that seals the store. It can be repeated.

Servers on etcd keep running, and need the new token at their next start. A
server that has its store in its data directory must be stopped first.`,
		Args: cobra.NoArgs,
	}
	f.registerForStore(cmd)
	newTokenFile := cmd.Flags().String("new-token-file", "", "`file` with the new token")
	p := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := f.load(cmd); err != nil {
			return err
		}
		if *newTokenFile == "" {
			return usageError("--new-token-file is missing").
				WithHint("make a token with `head -c 32 /dev/urandom | base64`")
		}
		changed, err := server.RotateToken(cmd.Context(), f.Config, *newTokenFile)
		if err != nil {
			return err
		}

		if f.TokenFile != "" {
			p.note("Put the new token in each server's --token-file before its next start.")
		}
		p.note("Earlier backups open only with the old token, so make a new backup.")
		result := struct {
			Changed bool `json:"changed"`
		}{changed}
		return show(p, result, func(p *page) { p.line("the new token opens the store") })
	}
	return cmd
}

// notifySystemd tells systemd of a state, if systemd started this process.
func notifySystemd(log *slog.Logger, state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		log.Warn("cannot notify systemd", "error", err)
	}
}
