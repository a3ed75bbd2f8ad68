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
	"github.com/muster-k8s/muster/internal/integration/k3s"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/integration/kubeadm"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// k3sEgressWarning is for a k3s cluster whose muster server has an egress socket.
const k3sEgressWarning = "k3s has its own tunnel to nodes, so it must not use the server's --egress-socket, " +
	"which would break `kubectl logs`"

func newKube(a *admin) *cobra.Command {
	return group("kube", "Set up the Kubernetes API server to work with muster", newKubeSetup(a))
}

type kubeSetupFlags struct {
	out        string
	failClosed bool
	address    string
	newKey     bool

	apply bool
	kubeApplyFlags
}

// kubeSetupResult is the result of `muster kube setup`.
type kubeSetupResult struct {
	Changed bool     `json:"changed"`
	Files   []string `json:"files"`
	// WebhookKey is the name of the API server's key, as `muster get webhook-keys` lists it.
	WebhookKey string `json:"webhookKey,omitempty"`
	// Flags are the flags to add to kube-apiserver.
	Flags []string `json:"flags"`
	// ClusterConfiguration has the same settings as Flags, as YAML to add to kubeadm's ClusterConfiguration.
	ClusterConfiguration string `json:"clusterConfiguration"`
	// K3sConfiguration has the same settings as Flags, as a file for k3s's config.yaml.d. It is set only for k3s.
	K3sConfiguration string `json:"k3sConfiguration,omitempty"`
}

func newKubeSetup(a *admin) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "setup --apply | --out DIR",
		Short: "Make the API server enforce revocation and reach nodes behind NAT",
		Long: `Run the command with --apply on each kubeadm control-plane machine. It shows a
plan, writes muster's files, and edits the API server's manifest. It then waits
for the API server to restart, and updates the ConfigMap kubeadm-config. If the
API server does not become healthy, the command rolls back. It keeps the
settings of earlier runs.

Without --apply, the command only writes the files to --out, and prints the
flags that the API server needs. Use this form before "kubeadm join
--control-plane", and on a k3s server.

Guide: docs/how-to/enforce-revocation.md
Guide: docs/how-to/add-a-control-plane-machine.md`,
		Example: `# Show what would change on this kubeadm control-plane machine.
muster kube setup --apply --dry-run

# Make the changes, and restart the API server.
muster kube setup --apply

# Only write the files, on a machine that will join the control plane.
muster kube setup --out /etc/kubernetes/muster`,
		Args: cobra.NoArgs,
	}

	var f kubeSetupFlags
	flags := cmd.Flags()
	flags.StringVar(&f.out, "out", "",
		"write the files to this `directory`, which the API server must see at the same path (default with "+
			"--apply: "+kubeadm.DefaultDir+")")
	flags.BoolVar(&f.failClosed, "fail-closed", false,
		"make the API server refuse all nodes while muster is unreachable")
	flags.StringVar(&f.address, "address", "",
		"the `HOST:PORT` at which the API server reaches the webhook (default: the webhook's address "+
			"on the muster server's machine)")
	flags.BoolVar(&f.newKey, "new-key", false,
		"replace the API server's webhook key; the old key works until it is deleted")
	flags.BoolVar(&f.apply, "apply", false, "also configure and restart this machine's kubeadm API server")
	f.register(flags)
	return a.command(cmd, f.run)
}

func (f *kubeSetupFlags) run(in invocation) error {
	if f.address != "" {
		if err := names.CheckAddress(f.address); err != nil {
			return usageError("--address: %v", err)
		}
	}
	if f.apply {
		// If the status cannot be read, runApply reports that itself.
		if status, err := in.client.Status(in.ctx); err == nil && status.K3s {
			return usageError("--apply works only with kubeadm, and this cluster is k3s").
				WithHint("run `muster kube setup --out /etc/rancher/k3s/muster`; see docs/how-to/join-k3s-nodes.md")
		}
		return f.runApply(in)
	}

	for _, name := range flagsThatNeedApply {
		if in.cmd.Flags().Changed(name) {
			return usageError("--%s works only with --apply", name)
		}
	}
	return f.writeFiles(in)
}

// writeFiles writes the API server's files, and prints the settings that the user must give the API server.
func (f *kubeSetupFlags) writeFiles(in invocation) error {
	dir, err := filepath.Abs(f.out)
	if f.out == "" || err != nil {
		return usageError("kube setup needs --out DIR or --apply").
			WithHint("on a kubeadm control-plane machine, use --apply. To only write the files, use --out %s",
				kubeadm.DefaultDir)
	}

	status, err := in.client.Status(in.ctx)
	if err != nil {
		return err
	}
	if status.K3s && status.EgressSocket != "" {
		in.note("warning: %s", k3sEgressWarning)
		status.EgressSocket = ""
	}
	hasWebhook := status.Webhook != ""
	hasEgress := status.EgressSocket != ""

	setup := kube.Setup(dir)
	var result kubeSetupResult
	// If the server has neither feature, the webhook is requested anyway. The server's error then says what is missing.
	if hasWebhook || !hasEgress {
		if err := f.writeWebhookFiles(in, setup, &result); err != nil {
			return err
		}
	}
	if hasEgress {
		changed, err := setup.WriteEgress(status.EgressSocket)
		if err != nil {
			return err
		}
		result.Changed = result.Changed || changed
		result.Files = append(result.Files, setup.Path(kube.EgressFile))
	}
	result.Flags = setup.Flags(hasWebhook, status.EgressSocket)
	result.ClusterConfiguration = setup.ClusterConfiguration(result.Flags, status.EgressSocket)

	in.note("Wrote %s.", commaList(result.Files))
	if status.K3s {
		result.K3sConfiguration = k3s.APIServerConfig(result.Flags)
		in.note("Save this as /etc/rancher/k3s/config.yaml.d/60-muster-webhook.yaml, and restart k3s " +
			"(v1.32.4 or later):")
		return show(in.printer, result, func(p *page) { p.lines(result.K3sConfiguration) })
	}

	in.note("Each API server (Kubernetes 1.32 or later) needs %s.", strings.Join(result.Flags, " "))
	in.note("With kubeadm, add this to your ClusterConfiguration, so that an upgrade keeps it:")
	return show(in.printer, result, func(p *page) { p.lines(result.ClusterConfiguration) })
}

// writeWebhookFiles writes the files that make the API server call the revocation webhook, and records them in result.
func (f *kubeSetupFlags) writeWebhookFiles(in invocation, setup kube.Setup, result *kubeSetupResult) error {
	key, webhook, err := chooseWebhookKey(in, setup, f.newKey)
	if err != nil {
		return err
	}

	webhook.Address = cmp.Or(f.address, webhook.Address)
	hadFiles := setup.Key() != nil
	result.Changed, err = setup.Write(*webhook, key, f.failClosed)
	if err != nil {
		return err
	}

	result.Files = []string{setup.Path(kube.AuthorizationFile), setup.Path(kube.WebhookKubeconfig)}
	result.WebhookKey = webhookKeyName(key)
	in.note("The API server's webhook key is %s.", result.WebhookKey)
	if hadFiles && result.Changed {
		in.note("Restart the API server, because it does not notice a change to %s.", kube.WebhookKubeconfig)
	}
	return nil
}

// chooseWebhookKey returns a key that the webhook accepts. It is the key that is already set up, unless that key was
// deleted or the user has asked for a new one.
func chooseWebhookKey(in invocation, setup kube.Setup, replace bool) (crypto.Signer, *api.WebhookResponse, error) {
	oldKey := setup.Key()
	if oldKey != nil && !replace {
		webhook, err := allowWebhookKey(in, oldKey)
		if api.CodeOf(err) != api.CodeRevoked {
			return oldKey, webhook, err
		}
	}

	key, err := pki.NewKey()
	if err != nil {
		return nil, nil, err
	}
	webhook, err := allowWebhookKey(in, key)
	if err != nil {
		return nil, nil, err
	}

	if oldKey != nil {
		in.note("%s", adviceOnOldWebhookKey(webhookKeyName(oldKey), replace))
	}
	return key, webhook, nil
}

func adviceOnOldWebhookKey(name string, stillWorks bool) string {
	if stillWorks {
		return fmt.Sprintf("Restart the API server, and then delete its old key with `muster delete webhook-key %s`.",
			name)
	}
	return fmt.Sprintf("Webhook key %s was deleted, so a new key replaces it. Restart the API server.", name)
}

// allowWebhookKey asks the server to accept webhook calls that are made with the key.
func allowWebhookKey(in invocation, key crypto.Signer) (*api.WebhookResponse, error) {
	id, err := pki.KeyID(key.Public())
	if err != nil {
		return nil, err
	}

	host, _ := os.Hostname() // The host name is optional.
	webhook, err := in.client.AllowWebhook(in.ctx, api.WebhookRequest{Key: id, Host: host})
	if api.CodeOf(err) == api.CodeInvalid {
		// An older server refuses the field host. If the request is invalid for another reason, it fails again.
		return in.client.AllowWebhook(in.ctx, api.WebhookRequest{Key: id})
	}
	return webhook, err
}

func webhookKeyName(key crypto.Signer) string {
	id, _ := pki.KeyID(key.Public()) // Every key that package pki parses or generates has an ID.
	return id.Short()
}
