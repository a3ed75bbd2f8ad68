package cli

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/kube"
	"github.com/muster-k8s/muster/internal/names"
	"github.com/muster-k8s/muster/internal/pki"
)

func newKube(a *admin) *cobra.Command {
	return group("kube", "Set up the Kubernetes API server to work with muster", newKubeSetup(a))
}

// kubeSetup is what `muster kube setup` reports.
type kubeSetup struct {
	Changed bool     `json:"changed"`
	Files   []string `json:"files"`
	// Flags are for kube-apiserver.
	Flags []string `json:"flags"`
	// ClusterConfiguration is the same, as YAML to add to kubeadm's.
	ClusterConfiguration string `json:"clusterConfiguration"`
}

func newKubeSetup(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "setup --out DIR",
		Short: "Write the files with which the API server enforces revocation, and reaches nodes behind NAT",
		Args:  cobra.NoArgs,
	}
	flags := cmd.Flags()
	out := flags.String("out", "", "`directory` to write to; the API server must see it at the same path")
	failClosed := flags.Bool("fail-closed", false, "refuse all nodes while muster does not answer")
	address := flags.String("address", "", "`HOST:PORT` at which the API server reaches the webhook (default: from the server's own machine)")
	return a.command(cmd, func(in invocation) error {
		dir, err := filepath.Abs(*out)
		if *out == "" || err != nil {
			return usage("kube setup needs --out DIR").WithHint("such as /etc/kubernetes/muster")
		}
		if err := names.CheckAddress(*address); *address != "" && err != nil {
			return usage("--address: %v", err)
		}
		status, err := in.client.Status(in.ctx)
		if err != nil {
			return err
		}
		setup, socket := kube.Setup(dir), status.EgressSocket
		var result kubeSetup
		if status.Webhook != "" || socket == "" { // with neither, the server says what is missing
			if result.Changed, err = setUpWebhook(in, setup, *address, *failClosed); err != nil {
				return err
			}
			result.Files = []string{setup.Path(kube.AuthorizationFile), setup.Path(kube.WebhookKubeconfig)}
		}
		if socket != "" {
			changed, err := setup.WriteEgress(socket)
			if err != nil {
				return err
			}
			result.Changed, result.Files = result.Changed || changed, append(result.Files, setup.Path(kube.EgressFile))
		}
		result.Flags = setup.Flags(status.Webhook != "", socket)
		result.ClusterConfiguration = setup.ClusterConfiguration(result.Flags, socket)
		in.note("Wrote %s.", joined(result.Files))
		in.note("Each API server (Kubernetes 1.32 or later) needs %s.", strings.Join(result.Flags, " "))
		in.note("With kubeadm, add this to your ClusterConfiguration, so that an upgrade keeps it:")
		return show(in.printer, result, func(p *page) { p.lines(result.ClusterConfiguration) })
	})
}

func setUpWebhook(in invocation, setup kube.Setup, address string, failClosed bool) (changed bool, err error) {
	key, err := setup.Key()
	if err != nil {
		return false, err
	}
	id, err := pki.KeyID(key.Public())
	if err != nil {
		return false, err
	}
	webhook, err := in.client.AllowWebhook(in.ctx, api.WebhookRequest{Key: id})
	if err != nil {
		return false, err
	}
	webhook.Address = cmp.Or(address, webhook.Address)
	return setup.Write(*webhook, key, failClosed)
}
