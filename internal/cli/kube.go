package cli

import (
	"cmp"
	"crypto"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

func newKube(a *admin) *cobra.Command {
	return group("kube", "Set up the Kubernetes API server to work with muster", newKubeSetup(a))
}

// kubeSetup is what `muster kube setup` reports.
type kubeSetup struct {
	Changed bool     `json:"changed"`
	Files   []string `json:"files"`
	// WebhookKey is the name of the API server's key, as `muster get webhook-keys` lists it.
	WebhookKey string `json:"webhookKey,omitempty"`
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
	newKey := flags.Bool("new-key", false,
		"replace the API server's webhook key; the old key works until it is deleted")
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
			key, webhook, err := chooseWebhookKey(in, setup, *newKey)
			if err != nil {
				return err
			}
			webhook.Address = cmp.Or(*address, webhook.Address)
			if result.Changed, err = setup.Write(*webhook, key, *failClosed); err != nil {
				return err
			}
			result.WebhookKey = webhookKeyName(key)
			in.note("The API server's webhook key is %s.", result.WebhookKey)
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

// chooseWebhookKey returns a key that the webhook accepts. It is the key that is
// already set up, unless that key was deleted or the user has asked for a new one.
func chooseWebhookKey(in invocation, setup kube.Setup, replace bool) (crypto.Signer, *api.WebhookResponse, error) {
	var advice string
	if old := setup.Key(); old != nil && replace {
		advice = fmt.Sprintf("Restart the API server, and then delete its old key with `muster delete webhook-key %s`.",
			webhookKeyName(old))
	} else if old != nil {
		webhook, err := allowWebhookKey(in, old)
		if api.CodeOf(err) != api.CodeRevoked {
			return old, webhook, err
		}
		advice = fmt.Sprintf("Webhook key %s was deleted, so a new key replaces it. Restart the API server.",
			webhookKeyName(old))
	}

	key, err := pki.NewKey()
	if err != nil {
		return nil, nil, err
	}
	webhook, err := allowWebhookKey(in, key)
	if err == nil && advice != "" {
		in.note("%s", advice)
	}
	return key, webhook, err
}

func allowWebhookKey(in invocation, key crypto.Signer) (*api.WebhookResponse, error) {
	id, err := pki.KeyID(key.Public())
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // the name is optional
	webhook, err := in.client.AllowWebhook(in.ctx, api.WebhookRequest{Key: id, Host: host})
	if api.CodeOf(err) == api.CodeInvalid {
		// An older server refuses the field host. Any other fault is reported again.
		return in.client.AllowWebhook(in.ctx, api.WebhookRequest{Key: id})
	}
	return webhook, err
}

func webhookKeyName(key crypto.Signer) string {
	id, _ := pki.KeyID(key.Public()) // every key that was parsed or made here has one
	return id.Short()
}
