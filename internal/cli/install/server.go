package install

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/hub"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/server"
)

const (
	serverUnit = "muster-server.service"
	// AdminKubeconfig is where kubeadm leaves an administrator's.
	AdminKubeconfig = "/etc/kubernetes/admin.conf"
	// K3sKubeconfig is where k3s does.
	K3sKubeconfig = "/etc/rancher/k3s/k3s.yaml"
)

const serverSettings = `Restart=always
RestartSec=2
NoNewPrivileges=yes
ProtectSystem=strict
ReadWritePaths=%s
`

// Server installs the service. The config's kubeconfig is an administrator's,
// and is used only to give the server a lesser one of its own. The flags are
// the service's, but for that and the data directory.
func (r Root) Server(ctx context.Context, config server.Config, rights kube.Rights, flags []string) (changes Changes, err error) {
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
	args, newRights := append([]string{self, "server", "--data-dir=" + config.DataDir}, flags...), false
	if config.Kubeconfig != "" {
		cluster, err := kube.Load(config.Kubeconfig, config.Log)
		if err != nil {
			return nil, err
		}
		if rights.Sign = config.KubeCACert == ""; rights.Hub {
			if err := hub.Install(ctx, cluster.Config()); err != nil {
				return nil, fmt.Errorf("cannot set up the hub: %w", err)
			}
		}
		own, err := cluster.Enrol(ctx, rights)
		if err != nil {
			return nil, err
		}
		config.Kubeconfig = filepath.Join(config.DataDir, "kubeconfig")
		if newRights, err = changes.write(config.Kubeconfig, string(own)); err != nil {
			return changes, err
		}
		args = append(args, "--kubeconfig="+config.Kubeconfig)
	}
	// A server that runs has made its data directory, and holds it.
	if _, err := server.Init(ctx, config); err != nil && api.CodeOf(err) != api.CodeBusy {
		return changes, err
	}
	more, err := changes.keepProxy(config.DataDir)
	if err != nil {
		return changes, err
	}
	if dir := filepath.Dir(config.EgressSocket); config.EgressSocket != "" {
		more += "ExecStartPre=+mkdir -p " + words(dir) + "\nReadWritePaths=" + unitPath(strconv.Quote("-"+dir)) + "\n"
	}
	settings := fmt.Sprintf(serverSettings, unitPath(strconv.Quote(config.DataDir))) + more
	changed, err := r.enable(&changes, serverUnit, unitText("server", args, settings))
	if err != nil {
		return changes, err
	}
	return changes, r.start(ctx, serverUnit, changed || newRights)
}
