package cli

import (
	"context"
	"errors"
	"log/slog"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/muster-k8s/muster/internal/server"
)

func newServer() *cobra.Command {
	var settings daemonFlags
	var config server.Config
	cmd := &cobra.Command{
		Use:   "server",
		Short: "Run the server",
		Long: `Run the server. The first start creates its keys, its store and admin.yaml.

Who signs the certificates of nodes depends on the flags:

  --kube-ca-cert and --kube-ca-key   the server, with the cluster's CA
  --kubeconfig alone                 the cluster, through its CSR API
  neither                            the server, with a CA that it generates`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if config.Log, err = settings.load(cmd); err != nil {
				return err
			}
			// Package kube reports what matters of client-go's troubles.
			klog.SetSlogLogger(slog.New(slog.DiscardHandler))
			ctx, stop := untilSignal(cmd)
			defer stop()
			s, err := server.Open(context.WithoutCancel(ctx), config)
			if err != nil {
				return err
			}
			notifySystemd(config.Log, daemon.SdNotifyReady)
			return errors.Join(s.Serve(ctx), s.Close())
		},
	}
	flags := cmd.Flags()
	settings.register(flags)
	flags.StringVar(&config.DataDir, "data-dir", defaultDir("server"), "`directory` for the store, the token and admin.yaml")
	flags.StringVar(&config.Listen, "listen", ":7443", "`HOST:PORT` to listen on")
	flags.StringSliceVar(&config.Advertise, "advertise", nil, "`HOST:PORT` to put in tickets; may be repeated (default: the listen address, or this host's addresses)")
	flags.StringVar(&config.TokenFile, "token-file", "", "`file` with the token that seals the store (default: one is generated in the data directory)")
	flags.StringVar(&config.WebhookListen, "webhook-listen", "", "`HOST:PORT` at which the API server asks whether a member is revoked; see muster kube setup")
	flags.StringVar(&config.Kubeconfig, "kubeconfig", "", "kubeconfig `file` of the cluster that nodes join")
	flags.StringVar(&config.KubeCACert, "kube-ca-cert", "", "`file` with the cluster's CA certificate")
	flags.StringVar(&config.KubeCAKey, "kube-ca-key", "", "`file` with the cluster's CA key")
	flags.StringVar(&config.KubeServer, "kube-server", "", "the API server's `URL` for nodes (default: the kubeconfig's)")
	flags.StringVar(&config.KubeServerCA, "kube-server-ca", "", "`file` with more CAs for nodes to trust, if another CA signs the API server's certificates")
	return cmd
}

// notifySystemd tells systemd of a state, if systemd started this process.
func notifySystemd(log *slog.Logger, state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		log.Warn("cannot notify systemd", "error", err)
	}
}
