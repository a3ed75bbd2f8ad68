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

	// A restarted kubelet must keep running for this long to count as started. A slow machine needs several seconds to
	// find a mistake in the kubelet's configuration. The short time is for a systemctl that does not report restarts.
	minUptime          = 10 * time.Second
	shortMinUptime     = 3 * time.Second
	uptimePollInterval = time.Second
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

// property returns one property of a unit, or "" if systemctl does not report it.
func (r Root) property(ctx context.Context, unit, name string) string {
	show := command.Command{r.findProgram("systemctl"), "show", "--property=" + name, unit}
	output, _ := show.Run(ctx, systemctlTimeout)
	return lastValue(string(output), name)
}

// invocation returns the ID that systemd gives to each start of a unit, or "" if systemctl does not report one.
func (r Root) invocation(ctx context.Context, unit string) string {
	return r.property(ctx, unit, "InvocationID")
}

// RestartNode restarts the kubelet, or k3s, and returns an error unless the service then runs for several seconds
// without a crash. A service that is both disabled and stopped is left alone. It will read the new files when it is
// started.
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
	return r.checkStaysUp(ctx, unit)
}

// checkStaysUp watches a service that has just been started. Under Restart=always, a service in a crash loop is active
// for much of the time, so the check also makes sure that systemd has not started the service again.
func (r Root) checkStaysUp(ctx context.Context, unit string) error {
	first := r.invocation(ctx, unit)
	uptime := minUptime
	if first == "" {
		uptime = shortMinUptime
	}

	for range uptime / uptimePollInterval {
		if err := r.checkStillRuns(ctx, unit, first); err != nil {
			return err
		}
	}
	return nil
}

// checkStillRuns waits for a moment, and then checks that a service is active, and has not been started again.
func (r Root) checkStillRuns(ctx context.Context, unit, invocation string) error {
	select {
	case <-time.After(uptimePollInterval):
	case <-ctx.Done():
		return context.Cause(ctx)
	}

	if r.systemctl(ctx, "is-active", unit) != nil {
		return cmp.Or(context.Cause(ctx), fmt.Errorf("%s stopped soon after its start", unit))
	}
	if invocation != "" && r.invocation(ctx, unit) != invocation {
		return fmt.Errorf("%s exited soon after its start, and systemd keeps restarting it", unit)
	}
	return nil
}

// start reloads the unit files, and starts a service. With restart, a service that is running is restarted.
func (t *Transaction) start(ctx context.Context, unit string, wasActive, restart bool) error {
	verb := "start"
	if restart {
		verb = "restart"
	}
	if restart || !wasActive {
		t.rememberService(unit, wasActive)
	}

	if err := t.root.systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	if err := t.root.systemctl(ctx, verb, unit); err != nil {
		return fmt.Errorf("%w; see `journalctl -u %s`", err, unit)
	}
	return nil
}

// stop stops a service.
func (t *Transaction) stop(ctx context.Context, unit string) error {
	t.rememberService(unit, t.root.isActive(ctx, unit))
	return t.root.systemctl(ctx, "stop", unit)
}

// enable makes a service of another package start at boot.
func (t *Transaction) enable(ctx context.Context, unit string) error {
	if !t.root.isEnabled(ctx, unit) {
		t.undo = append(t.undo, func(ctx context.Context) error { return t.root.systemctl(ctx, "disable", unit) })
	}
	return t.root.systemctl(ctx, "enable", unit)
}
