package install

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/hub"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/server"
)

const serverSettingsTemplate = `Restart=always
RestartSec=2
NoNewPrivileges=yes
ProtectSystem=strict
ReadWritePaths=%s
`

// InstallServer installs the server as a service, and starts it.
//
// config.Kubeconfig, if set, is an administrator's kubeconfig. It is used only now, to give the server a ServiceAccount
// with the given rights. flags are the service's flags, except --data-dir and --kubeconfig, which InstallServer adds.
func (r Root) InstallServer(
	ctx context.Context, config server.Config, rights kube.Rights, flags []string,
) (Changes, error) {
	if err := r.CheckSystemd(); err != nil {
		return nil, err
	}
	if err := server.Check(config); err != nil {
		return nil, err
	}

	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	args := append([]string{self, "server", "--data-dir=" + config.DataDir}, flags...)

	var changes Changes
	if config.Kubeconfig != "" {
		kubeconfig, err := createServiceAccount(ctx, config, rights)
		if err != nil {
			return nil, err
		}
		config.Kubeconfig = filepath.Join(config.DataDir, "kubeconfig")
		if err := changes.writePrivate(config.Kubeconfig, string(kubeconfig)); err != nil {
			return changes, err
		}
		args = append(args, "--kubeconfig="+config.Kubeconfig)
	}

	// "Busy" means that a server is running on the data directory, so the directory is already initialized.
	if _, err := server.Init(ctx, config); err != nil && api.CodeOf(err) != api.CodeBusy {
		return changes, err
	}

	proxySetting, err := saveProxy(&changes, config.DataDir)
	if err != nil {
		return changes, err
	}
	unit := unitText("server", args, serverSettings(config, proxySetting))
	if err := r.enableUnit(&changes, serverUnit, unit); err != nil {
		return changes, err
	}

	return changes, r.startUnit(ctx, serverUnit, len(changes) > 0)
}

// createServiceAccount uses the administrator's kubeconfig to set up the server's own account in the cluster. It
// returns a kubeconfig for that account.
func createServiceAccount(ctx context.Context, config server.Config, rights kube.Rights) ([]byte, error) {
	cluster, err := kube.Load(config.Kubeconfig, config.Log)
	if err != nil {
		return nil, err
	}
	if rights.Hub {
		if err := hub.Install(ctx, cluster.Config()); err != nil {
			return nil, fmt.Errorf("cannot set up the hub: %w", err)
		}
	}

	// A server that does not have the cluster's CA asks the cluster to sign certificates.
	rights.Sign = config.KubeCACert == ""
	return cluster.CreateServerAccount(ctx, rights)
}

// serverSettings returns the [Service] lines of the server's unit. They make the file system read-only, except for the
// data directory and the directory of the egress socket.
func serverSettings(config server.Config, proxySetting string) string {
	settings := fmt.Sprintf(serverSettingsTemplate, quotePath(config.DataDir)) + proxySetting
	if config.EgressSocket == "" {
		return settings
	}

	// The directory is often under /run, which is empty after a boot. "+" runs mkdir outside the read-only sandbox, and
	// "-" tells systemd that the directory may not exist yet.
	dir := filepath.Dir(config.EgressSocket)
	settings += "ExecStartPre=+mkdir -p " + quoteArgs(dir) + "\n"
	settings += "ReadWritePaths=" + quotePath("-"+dir) + "\n"
	return settings
}
