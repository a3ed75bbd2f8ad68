package install

import (
	"context"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

// Paths that the tests look at. They are written out here, so that a changed path in the package fails a test.
const (
	agentUnitPath     = "/etc/systemd/system/muster-agent.service"
	agentLinkPath     = "/etc/systemd/system/multi-user.target.wants/muster-agent.service"
	serverLinkPath    = "/etc/systemd/system/multi-user.target.wants/muster-server.service"
	serverUnitPath    = "/etc/systemd/system/muster-server.service"
	kubeletDropInPath = "/etc/systemd/system/kubelet.service.d/20-muster.conf"
	k3sDropInPath     = "/etc/systemd/system/k3s-agent.service.d/20-muster.conf"
)

var quietLog = slog.New(slog.DiscardHandler)

// machine is a temporary directory that a test uses as a [Root].
type machine struct {
	Root
	t *testing.T
}

// newMachine returns an empty machine without systemd. It hides the real machine's programs and proxy settings.
func newMachine(t *testing.T) machine {
	t.Setenv("PATH", t.TempDir())
	for _, variable := range []string{"HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"} {
		t.Setenv(variable, "")
	}
	return machine{Root: Root(t.TempDir()), t: t}
}

// fakeSystemctl records its arguments, and fails if they are a line of /run/failing-calls. Systemd itself cannot run in
// a test. The end-to-end tests have systemd-analyze check the units, and run a real kubelet from them.
const fakeSystemctl = `#!/bin/sh
root=${0%/usr/bin/systemctl}
echo "$*" >> "$root/run/calls"
[ "$1" = show ] && [ -e "$root/run/crash-loop" ] && echo "InvocationID=$$"
[ "$1" = show ] && [ -e "$root/run/same-process" ] && echo "InvocationID=1"
while read -r call; do
	[ "$call" = "$*" ] && exit 1
done < "$root/run/failing-calls"
exit 0
`

// startSystemd makes the machine look as if systemd is running.
func (m machine) startSystemd() {
	must.Do(os.MkdirAll(m.Path("/run/systemd/system"), 0o700))
	m.writeProgram("/usr/bin/systemctl", fakeSystemctl)
	m.write("/run/calls", "")
	m.failCalls()
}

// failCalls makes these calls of systemctl fail, and all others succeed.
func (m machine) failCalls(calls ...string) {
	m.write("/run/failing-calls", strings.Join(calls, "\n")+"\n")
}

// expectCalls checks the calls of systemctl since the previous check. It ignores the calls that only ask.
func (m machine) expectCalls(want ...string) {
	m.t.Helper()
	queries := regexp.MustCompile(`(?m)^(is-active|is-enabled|show|reset-failed|daemon-reload).*\n`)
	got := strings.TrimSpace(queries.ReplaceAllString(m.read("/run/calls"), ""))
	must.Equal(m.t, "calls of systemctl", got, strings.Join(want, "\n"))
	m.forgetCalls()
}

// transact runs an installation as the commands do.
func (m machine) transact(install func(*Transaction) error) (Changes, error) {
	t := m.Begin()
	if err := install(t); err != nil {
		return nil, t.Rollback(context.Background(), err)
	}
	return t.Changes(), nil
}

func (m machine) forgetCalls() { m.write("/run/calls", "") }

func (m machine) write(path, content string) {
	must.Do(os.MkdirAll(filepath.Dir(m.Path(path)), 0o700))
	must.Do(os.WriteFile(m.Path(path), []byte(content), 0o600))
}

func (m machine) writeProgram(path, content string) {
	m.write(path, content)
	must.Do(os.Chmod(m.Path(path), 0o700)) //nolint:gosec // A program must be executable.
}

// read returns a file's content, with ROOT in place of the machine's directory, and MUSTER in place of this program.
func (m machine) read(path string) string {
	content := string(must.Get(os.ReadFile(m.Path(path))))
	return strings.NewReplacer(string(m.Root), "ROOT", must.Get(os.Executable()), "MUSTER").Replace(content)
}

// has reports whether there is a file, a directory or a symbolic link at path.
func (m machine) has(path string) bool {
	_, err := os.Lstat(m.Path(path))
	return err == nil
}

func (m machine) expectMode(path string, want fs.FileMode) {
	m.t.Helper()
	must.Equal(m.t, "mode of "+path, must.Get(os.Stat(m.Path(path))).Mode(), want)
}

func (m machine) expectChanges(changes Changes, want ...string) {
	m.t.Helper()
	got := strings.ReplaceAll(strings.Join(changes, "\n"), string(m.Root), "")
	must.Equal(m.t, "changes", got, strings.Join(want, "\n"))
}

// snapshot returns the names and contents of all files, to compare before and after a call.
func (m machine) snapshot() string {
	var all strings.Builder
	must.Do(filepath.WalkDir(string(m.Root), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == m.Path("/run/calls") {
			return err
		}
		all.WriteString(path + " " + must.Get(entry.Info()).Mode().String() + "\n")
		if entry.Type().IsRegular() {
			all.WriteString(m.read(strings.TrimPrefix(path, string(m.Root))))
		}
		return nil
	}))
	return all.String()
}
