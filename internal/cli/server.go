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
	"github.com/muster-k8s/muster/internal/wire/proxyheader"
)

// serverFlags are the flags of `muster server`, and of the commands that work on its data directory.
type serverFlags struct {
	daemonFlags
	server.Config
	services      []string
	loadBalancers []string
	auditAge      duration
	auditMiB      uint32
	backupEvery   duration
	// ignoresRestored keeps load from using the settings that a restore has left in the data directory.
	ignoresRestored bool
	// restored has the names of the flags that load has taken from those settings.
	restored []string
}

func (f *serverFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	f.daemonFlags.register(flags)
	f.registerStoreFlags(flags)
	f.registerRecoveryFlags(flags)
	f.registerNetworkFlags(flags)
	f.registerClusterFlags(flags)
	f.registerVaultFlags(flags)
}

func (f *serverFlags) registerStoreFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.DataDir, "data-dir", defaultDir("server"),
		"keep the store, the server token and admin.yaml in this `directory`")
	flags.StringVar(&f.TokenFile, "token-file", "",
		"read the server token, which encrypts the keys and secrets in the store, from this `file` (default: "+
			"generate a token in the data directory)")
	flags.StringVar(&f.SealKey, "seal-key", "",
		"unwrap the store's data key with the key at this `URI` (vault:MOUNT/KEY or pkcs11:...) instead of a token")
	datastoreFlags(flags, &f.Datastore,
		"an etcd for the store, which several servers can share (default: a file in the data directory)")
	f.auditAge = duration(400 * 24 * time.Hour)
	flags.Var(&f.auditAge, "audit-max-age", "delete audit entries that are older than this; 0 means no limit")
	flags.Uint32Var(&f.auditMiB, "audit-max-mib", 256,
		"delete the oldest audit entries when the log exceeds this `size` in MiB; 0 means no limit")
}

func (f *serverFlags) registerNetworkFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.Listen, "listen", ":7443", "listen on this `HOST:PORT` for agents and administrators")
	flags.StringSliceVar(&f.Advertise, "advertise", nil,
		"put this `HOST:PORT` in tickets, for agents to connect to (repeatable) (default: the listen "+
			"address, or this host's addresses)")
	flags.StringSliceVar(&f.loadBalancers, "proxy-protocol-from", nil,
		"trust the PROXY protocol header of the load balancers in this `CIDR` range (repeatable)")
	flags.StringVar(&f.WebhookListen, "webhook-listen", "",
		"serve the revocation webhook for the API server on this `HOST:PORT`; see 'muster kube setup'")
	flags.StringVar(&f.MetricsListen, "metrics-listen", "", metricsUsage)
	flags.StringSliceVar(&f.services, "service", nil,
		"offer a service, given as `NAME=HOST:PORT`, to the members whose grant allows it (repeatable)")
	flags.StringVar(&f.EgressSocket, "egress-socket", "",
		"create this Unix socket `file`, through which the API server reaches nodes behind NAT; see 'muster "+
			"kube setup'")
	flags.StringSliceVar(&f.Relays, "relay", nil,
		"register at the relay at this `HOST:PORT`, and put its address in tickets (repeatable)")
	flags.BoolVar(&f.NoHolePunching, "no-hole-punching", false, noHolePunchingUsage)
	flags.StringVar(&f.BinaryDir, "binary-dir", "",
		"also offer the builds of muster in this `directory` to new machines; see 'muster cloud-init'")
}

func (f *serverFlags) registerClusterFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.ControlPlaneDir, "controlplane-dir", "",
		"give members of role controlplane the cluster's keys from this `directory`, such as "+
			"/etc/kubernetes/pki (default: the directory of --kube-ca-key)")
	flags.StringVar(&f.Kubeconfig, "kubeconfig", "", "the kubeconfig `file` for the cluster that nodes join")
	flags.StringVar(&f.KubeCACert, "kube-ca-cert", "", "read the cluster's CA certificate from this `file`")
	flags.StringVar(&f.KubeCAKey, "kube-ca-key", "",
		"read the cluster's CA key from this `file`, or use the key at a vault: or pkcs11: URI")
	flags.StringVar(&f.KubeServer, "kube-server", "",
		"tell nodes to reach the API server at this `URL` (default: the URL in the kubeconfig)")
	flags.StringVar(&f.KubeServerCA, "kube-server-ca", "",
		"make nodes also trust the CAs in this `file`; needed if another CA signs the API server's certificate")
	flags.StringVar(&f.KubeClientCA, "kube-client-ca", "",
		"the `file` with the CAs from which the API server accepts clients; only their nodes can be adopted "+
			"(default: ask the cluster)")
	flags.IntVar(&f.MaxRestarts, "max-restarts", server.DefaultMaxRestarts,
		"restart at most this `number` of kubelets at a time, when a CA or their configuration changes")
}

func (f *serverFlags) registerVaultFlags(flags *pflag.FlagSet) {
	outsideKeyFlags(flags, &f.Config)
	flags.Lookup("vault-addr").Usage = "keep secrets in the Vault or OpenBao at this `URL`, and reach vault: keys " +
		"there (default: keep secrets encrypted in the store)"
	flags.BoolVar(&f.VaultKeysOnly, "vault-keys-only", false,
		"use Vault only for vault: keys, and keep secrets encrypted in the store")
	flags.StringVar(&f.Vault.Mount, "vault-mount", "", "use this KV version 2 `mount` of Vault (default: secret)")
}

// registerForStore is for the commands that open a server's store. They accept all of the server's flags, so that the
// server's --config file works for them too, but their help shows only the flags that matter.
func (f *serverFlags) registerForStore(cmd *cobra.Command) {
	f.register(cmd)
	shown := []string{
		"config", "data-dir", "token-file", "seal-key", "datastore", "datastore-ca", "datastore-cert", "datastore-key",
	}
	hideFlagsExcept(cmd, append(shown, outsideKeyFlagNames...)...)
	cmd.Flags().Lookup("token-file").Usage = "read the server token from this `file` " +
		"(default: the file named token in the data directory)"
}

// load reads the --config file, and completes the fields of Config that no flag sets directly.
func (f *serverFlags) load(cmd *cobra.Command) (err error) {
	if f.Log, err = f.daemonFlags.load(cmd); err != nil {
		return err
	}
	if f.DataDir, err = f.dir(cmd, "data-dir", "server"); err != nil {
		return err
	}
	if err := f.loadRestored(cmd); err != nil {
		return err
	}
	if err := f.loadRecoveryFlags(cmd.Flags()); err != nil {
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
	if f.ProxyProtocolFrom, err = proxyheader.ParseNetworks(f.loadBalancers); err != nil {
		return usageError("--proxy-protocol-from: %v", err)
	}

	f.AuditRetention = ledger.Retention{MaxAge: time.Duration(f.auditAge), MaxBytes: int64(f.auditMiB) << 20}
	return nil
}

func newServer() *cobra.Command {
	var f serverFlags
	cmd := &cobra.Command{
		Use:   "server",
		Short: "Run the muster server",
		Long: `The server runs in the foreground. To run it as a systemd service, use "muster
server install". At its first start, the server creates its keys, its store, and
admin.yaml, which holds the first administrator's credentials.

The flags decide who signs the certificates of nodes:

  --kube-ca-cert and --kube-ca-key   the server, with the cluster's CA
  only --kubeconfig                  the cluster, through its CSR API
  none of these                      the server, with a CA that it generates

Guide: docs/how-to/plan-for-production.md`,
		Example: `# Try muster without a cluster. The server generates its own CA.
muster server --data-dir ./data --listen 127.0.0.1:7443

# Serve a cluster, which signs the certificates through its CSR API.
muster server --kubeconfig muster.kubeconfig --advertise muster.example.com:7443`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.load(cmd); err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd)
			defer stop()

			f.Flags = settingsForBackup(cmd)
			f.dropUnusableMetricsAddress()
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
		Short: "Create the data directory and print the pin, without starting the server",
		Example: `# Learn the server's pin in advance, for example to set up a relay.
muster server init`,
		Args: cobra.NoArgs,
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

// notifySystemd tells systemd of a state, if systemd started this process.
func notifySystemd(log *slog.Logger, state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		log.Warn("cannot notify systemd", "error", err)
	}
}
