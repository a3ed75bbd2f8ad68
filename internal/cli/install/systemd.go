// Package install sets muster up as systemd services on a machine, and takes
// the agent off again. It knows where kubeadm's packages keep things.
package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/command"
)

const (
	proxyFile = "proxy.env"
	unitDir   = "/etc/systemd/system"

	systemctlTimeout = 2 * time.Minute
	// settleTime is how long a restarted kubelet must stay up to count as started.
	settleTime = 3 * time.Second
)

// Root is the absolute directory that stands for "/", or "" for the machine itself.
type Root string

// Path returns where a file of the machine is.
func (r Root) Path(path string) string { return filepath.Join(string(r), path) }

func (r Root) exists(path string) bool {
	_, err := os.Stat(r.Path(path))
	return err == nil
}

// program returns the path of a program under the root, or "".
func (r Root) program(name string) string {
	for _, dir := range []string{"/usr/local/bin", "/usr/bin", "/bin", "/opt/bin"} {
		if path, err := exec.LookPath(r.Path(dir + "/" + name)); err == nil {
			return path
		}
	}
	return ""
}

// Live reports whether services can be started. Under a root that is only a
// tree of files they cannot, and the machine's own systemd is never asked.
func (r Root) Live() bool { return r.exists("/run/systemd/system") && r.program("systemctl") != "" }

func (r Root) systemctl(ctx context.Context, args ...string) error {
	if !r.Live() {
		return nil
	}
	if _, err := append(command.Command{r.program("systemctl")}, args...).Run(ctx, systemctlTimeout); err != nil {
		return fmt.Errorf("systemctl %s: %w", strings.Join(args, " "), err)
	}
	return nil
}

// CheckSystemd refuses a machine on which units would never run.
func (r Root) CheckSystemd() error {
	if r == "" && os.Geteuid() != 0 {
		return errors.New("this takes root: run it with sudo")
	}
	if r == "" && !r.Live() {
		return errors.New("systemd is not running: start muster under this machine's own init system, or write the files elsewhere with --root")
	}
	return nil
}

// nodeUnit returns the service that runs a node.
func nodeUnit(output api.Output) string {
	if output == api.OutputK3s {
		return "k3s-agent"
	}
	return "kubelet"
}

// RestartNode restarts a kubelet or k3s that runs, and fails unless it comes back.
func (r Root) RestartNode(ctx context.Context, output api.Output) error {
	if !r.Live() {
		return errors.New("systemd is not running")
	}
	unit := nodeUnit(output)
	if r.systemctl(ctx, "is-enabled", "--quiet", unit) != nil && r.systemctl(ctx, "is-active", "--quiet", unit) != nil {
		return nil // it was turned off, and reads the files when it is turned on
	}
	if err := r.systemctl(ctx, "restart", unit); err != nil {
		return err
	}
	select {
	case <-time.After(settleTime):
	case <-ctx.Done():
	}
	return r.systemctl(ctx, "is-active", unit)
}

// Changes are the paths that an installation wrote or removed.
type Changes []string

func (c *Changes) write(path, content string) (changed bool, err error) {
	if changed, err = atomicfile.Update(path, []byte(content)); changed && err == nil {
		*c = append(*c, path)
	}
	return changed, err
}

// writePublic is for what holds no secret, and others may need to read.
func (c *Changes) writePublic(path, content string) (changed bool, err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil { //nolint:gosec // as its neighbours are
		return false, err
	}
	if old, err := os.ReadFile(path); err == nil && string(old) == content {
		return false, nil
	}
	if _, err := c.write(path, content); err != nil {
		return false, err
	}
	return true, os.Chmod(path, 0o644) //nolint:gosec // systemd warns of a unit that is not
}

func (c *Changes) remove(path string) error {
	removed, err := atomicfile.Remove(path)
	if removed {
		*c = append(*c, path)
	}
	return err
}

// keepProxy saves this process's proxy settings, which may hold a password, in
// dir, and returns the line with which a unit gets them.
func (c *Changes) keepProxy(dir string) (line string, err error) {
	path := filepath.Join(dir, proxyFile)
	if proxy := httpproxy.FromEnvironment(); proxy.HTTPSProxy != "" {
		_, err = c.write(path, fmt.Sprintf("HTTPS_PROXY=%q\nNO_PROXY=%q\n", proxy.HTTPSProxy, proxy.NoProxy))
	}
	if _, missing := os.Stat(path); missing == nil {
		line = "EnvironmentFile=" + unitPath(path) + "\n"
	}
	return line, err
}

func (r Root) wantsLink(unit string) string {
	return r.Path(unitDir + "/multi-user.target.wants/" + unit)
}

const unitFrame = `# Written by muster %[1]s install.
[Unit]
Description=muster %[1]s
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart=%[2]s
%[3]s
[Install]
WantedBy=multi-user.target
`

// unitText returns the unit of muster's agent or server. The settings are lines of [Service].
func unitText(role string, args []string, settings string) string {
	return fmt.Sprintf(unitFrame, role, words(args...), settings)
}

// enable writes a unit, and has it start at boot. It makes the link that
// `systemctl enable` would, so that this works in a tree of files too.
func (r Root) enable(c *Changes, unit, content string) (changed bool, err error) {
	if changed, err = c.writePublic(r.Path(unitDir+"/"+unit), content); err != nil {
		return false, err
	}
	link := r.wantsLink(unit)
	if _, err := os.Lstat(link); err == nil {
		return changed, nil
	}
	return changed, errors.Join(os.MkdirAll(filepath.Dir(link), 0o755), os.Symlink("../"+unit, link)) //nolint:gosec // as its neighbours are
}

// start starts a unit, and restarts it if what it runs on has changed.
func (r Root) start(ctx context.Context, unit string, changed bool) error {
	verb := "start"
	if changed {
		verb = "restart"
	}
	if err := cmp.Or(r.systemctl(ctx, "daemon-reload"), r.systemctl(ctx, verb, unit)); err != nil {
		return fmt.Errorf("%w; see `journalctl -u %s`", err, unit)
	}
	return nil
}

var (
	plainWord = regexp.MustCompile(`^[\w@+=:,./-]+$`)
	// literal keeps systemd from expanding specifiers and variables.
	literal = strings.NewReplacer("%", "%%", "$", "$$")
)

// words writes a command's words so that systemd passes each on as it is.
func words(args ...string) string {
	quoted := make([]string, len(args))
	for i, arg := range args {
		if quoted[i] = arg; !plainWord.MatchString(arg) {
			quoted[i] = literal.Replace(strconv.Quote(arg))
		}
	}
	return strings.Join(quoted, " ")
}

// unitPath writes a path for a setting that takes the rest of its line.
func unitPath(path string) string { return strings.ReplaceAll(path, "%", "%%") }
