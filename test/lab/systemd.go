package lab

import (
	"os"
	"path/filepath"
)

// systemctl is a script that stands in for systemd, which cannot boot in the lab. It runs a unit's ExecStart with the
// unit's EnvironmentFiles, and ignores every other setting. It logs each call in /run/systemctl.log.
const systemctl = `#!/bin/sh
root=${0%/usr/bin/systemctl}
echo "$*" >> "$root/run/systemctl.log"
for unit; do :; done
unit=${unit%.service}.service
pid=$(cat "$root/run/$unit.pid" 2>/dev/null)
running() { [ -n "$pid" ] && kill -0 "$pid" 2>/dev/null; }

case $1 in
is-active) running; exit ;;
start) running && exit ;;
stop | restart) running && kill "$pid"; while running; do sleep 0.05; done; [ "$1" = stop ] && exit ;;
*) exit 0 ;;
esac

text=$(cat "$root/etc/systemd/system/$unit" "$root/etc/systemd/system/$unit.d"/*.conf 2>/dev/null)
set -a
for file in $(echo "$text" | sed -n 's/^EnvironmentFile=-\{0,1\}//p'); do [ ! -e "$file" ] || . "$file"; done
eval "set -- $(echo "$text" | sed -n 's/^ExecStart=//p' | tail -n 1)"
setsid "$@" >> "$root/run/$unit.log" 2>&1 < /dev/null &
echo $! > "$root/run/$unit.pid"
`

// MakeRoot returns a directory to pass as --root on the node. It has links to the node's containerd and /proc/sys,
// and a stand-in for systemctl.
func (n *Node) MakeRoot(t T) string {
	t.Helper()
	root := filepath.Join(n.Dir, "root")
	program := WriteFile(t, filepath.Join(root, "usr/bin/systemctl"), systemctl)
	check(t, os.Chmod(program, 0o700)) //nolint:gosec // The script must be executable.
	check(t, os.MkdirAll(filepath.Join(root, "run/systemd/system"), 0o700))
	check(t, os.Symlink("/run/containerd", filepath.Join(root, "run/containerd")))
	check(t, os.MkdirAll(filepath.Join(root, "proc"), 0o700))
	check(t, os.Symlink("/proc/sys", filepath.Join(root, "proc/sys")))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s", Cmd("sh", "-c", `tail -n 20 "$0"/run/*.log`, root).Try().Stdout)
		}
	})
	return root
}
