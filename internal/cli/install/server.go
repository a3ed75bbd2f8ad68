package install

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/hub"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/server"
)

// Server describes a server to install.
type Server struct {
	// Config is the server's configuration. If Admin is set, its Kubeconfig is the administrator's.
	Config server.Config
	// Admin, if set, is an administrator's connection to the cluster. It is used to give the server a
	// ServiceAccount with the given Rights. The account's kubeconfig is written to [ServerKubeconfig].
	Admin  *kube.Cluster
	Rights kube.Rights

	Flags  Flags
	Access Access
	// RestoredSettings, if set, is a file whose settings are now among the Flags. The installation removes it.
	RestoredSettings string
}

// ServerKubeconfig returns the path of the kubeconfig that [Transaction.InstallServer] writes.
func ServerKubeconfig(dataDir string) string { return filepath.Join(dataDir, "kubeconfig") }

// InstallServer installs the server as a service, and starts it.
func (t *Transaction) InstallServer(ctx context.Context, s Server) error {
	config := s.Config
	if err := t.root.CheckSystemd(); err != nil {
		return err
	}
	if err := server.Check(ctx, config); err != nil {
		return err
	}
	if err := t.root.CheckPorts(ctx, ServerService, s.Flags.Service); err != nil {
		return err
	}

	if server.IsDataDir(config.DataDir) && config.KubeCACert != "" {
		t.Keep("If --kube-ca-cert named a new CA, the server's store may now have that CA. " +
			"Check with `muster get keysets`.")
	}
	t.rememberNewDir(config.DataDir)
	if s.Admin != nil {
		kubeconfig, err := t.createServiceAccount(ctx, s.Admin, s.Rights)
		if err != nil {
			return err
		}
		config.Kubeconfig = ServerKubeconfig(config.DataDir)
		// A new token alone is no reason to restart the server, which renews its token itself.
		if !s.Admin.ReusableKubeconfig(ctx, config.Kubeconfig) {
			if err := t.writePrivate(config.Kubeconfig, string(kubeconfig)); err != nil {
				return err
			}
		}
	}

	// "Busy" means that a server is running on the data directory, so the directory is already initialized.
	if _, err := server.Init(ctx, config); err != nil && api.CodeOf(err) != api.CodeBusy {
		return err
	}

	if s.RestoredSettings != "" {
		if err := t.remove(s.RestoredSettings); err != nil {
			return err
		}
	}

	access := s.Access
	access.home = config.DataDir
	if config.EgressSocket != "" {
		access.Write = append(slices.Clone(access.Write), filepath.Dir(config.EgressSocket))
	}
	return t.installService(ctx, ServerService, s.Flags, access)
}

// createServiceAccount sets up the server's own account in the cluster, and returns a kubeconfig for that account.
func (t *Transaction) createServiceAccount(
	ctx context.Context, admin *kube.Cluster, rights kube.Rights,
) ([]byte, error) {
	earlier, err := admin.InstalledRights(ctx)
	if err != nil {
		return nil, err
	}
	if earlier == nil {
		t.Keep("In the cluster, ServiceAccount kube-system/muster-server and its roles may have been created. " +
			"The next installation uses them.")
	} else {
		// After a rollback, the earlier server runs again, and may need a right that this one does not.
		t.undo = append(t.undo, func(ctx context.Context) error { return admin.SetServerRights(ctx, *earlier) })
	}

	if rights.Hub {
		if err := hub.Install(ctx, admin.Config()); err != nil {
			return nil, fmt.Errorf("cannot set up the hub: %w", err)
		}
	}
	return admin.CreateServerAccount(ctx, rights)
}

// APIServerWarnings says how an API server may depend on a server with these arguments, and what to do about it.
func (r Root) APIServerWarnings(serverArgs []string) []string {
	manifest, _ := readText(r.Path(apiServerManifest)) // Without a manifest, the API server runs elsewhere.
	subject := func(apiServerFlag string) string {
		if strings.Contains(manifest, apiServerFlag) {
			return "this machine's API server has " + apiServerFlag + ". If it uses"
		}
		return "if an API server uses"
	}

	var warnings []string
	if flagValue(serverArgs, "webhook-listen") != "" {
		warnings = append(warnings, subject("--authorization-config")+" the server's webhook, "+
			"it no longer enforces revocation, and it refuses every node if it was set up to fail closed. "+
			"Remove the webhook from its --authorization-config")
	}
	if flagValue(serverArgs, "egress-socket") != "" {
		warnings = append(warnings, subject("--egress-selector-config-file")+" the server's egress socket, "+
			"`kubectl logs`, `kubectl exec`, admission webhooks and aggregated APIs now fail. "+
			"Remove its --egress-selector-config-file")
	}
	return warnings
}
