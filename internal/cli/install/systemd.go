package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/command"
)

// The services that run a node.
const (
	kubeletService = "kubelet"
	k3sService     = "k3s-agent"
)

const (
	systemctlTimeout = 2 * time.Minute
	// minUptime is how long a restarted kubelet must keep running to count as started.
	minUptime = 3 * time.Second
)

// RunsSystemd reports whether a systemd runs under the root, so that services can be started. The machine's own systemd
// is never used for a root that is only a directory of files.
func (r Root) RunsSystemd() bool {
	return r.exists("/run/systemd/system") && r.findProgram("systemctl") != ""
}

// CheckSystemd returns an error if this process cannot install a working service on the machine. Any other root passes,
// because its units may be meant for a later boot.
func (r Root) CheckSystemd() error {
	if !r.isHost() {
		return nil
	}
	if os.Geteuid() != 0 {
		return errors.New("this command must run as root: run it with sudo")
	}
	if !r.RunsSystemd() {
		return errors.New("systemd is not running: start muster under this machine's own init system, " +
			"or write the files elsewhere with --root")
	}
	return nil
}

// systemctl runs systemctl. If the root is not live, it does nothing and succeeds.
func (r Root) systemctl(ctx context.Context, args ...string) error {
	if !r.RunsSystemd() {
		return nil
	}

	commandLine := append(command.Command{r.findProgram("systemctl")}, args...)
	if _, err := commandLine.Run(ctx, systemctlTimeout); err != nil {
		return fmt.Errorf("systemctl %s: %w", strings.Join(args, " "), err)
	}
	return nil
}

func (r Root) isEnabled(ctx context.Context, unit string) bool {
	return r.systemctl(ctx, "is-enabled", "--quiet", unit) == nil
}

func (r Root) isActive(ctx context.Context, unit string) bool {
	return r.systemctl(ctx, "is-active", "--quiet", unit) == nil
}

// startUnit reloads the unit files, and starts a unit. If its files have changed, a running unit is restarted.
func (r Root) startUnit(ctx context.Context, unit string, filesChanged bool) error {
	verb := "start"
	if filesChanged {
		verb = "restart"
	}

	reloadErr := r.systemctl(ctx, "daemon-reload")
	startErr := r.systemctl(ctx, verb, unit)
	if err := cmp.Or(reloadErr, startErr); err != nil {
		return fmt.Errorf("%w; see `journalctl -u %s`", err, unit)
	}
	return nil
}

// RestartNode restarts the kubelet, or k3s, and returns an error unless the service is still running a few seconds
// later. A service that is both disabled and stopped is left alone. It will read the new files when it is started.
func (r Root) RestartNode(ctx context.Context, output api.Output) error {
	if !r.RunsSystemd() {
		return errors.New("systemd is not running")
	}

	unit := kubeletService
	if output == api.OutputK3s {
		unit = k3sService
	}
	if !r.isEnabled(ctx, unit) && !r.isActive(ctx, unit) {
		return nil
	}

	if err := r.systemctl(ctx, "restart", unit); err != nil {
		return err
	}
	select {
	case <-time.After(minUptime):
	case <-ctx.Done():
	}
	return r.systemctl(ctx, "is-active", unit)
}
