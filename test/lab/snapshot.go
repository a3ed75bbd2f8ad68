package lab

import (
	"path/filepath"
	"slices"
	"syscall"
)

// Snapshot saves the data of a single-member etcd. The function restore stops etcd, and starts it again on the saved
// data, at the same address.
func (m *EtcdMember) Snapshot(t T) (restore func()) {
	t.Helper()
	dir := t.TempDir()
	file, data := filepath.Join(dir, "snapshot"), filepath.Join(dir, "data")
	Cmd("etcdctl", "--endpoints", m.URL, "snapshot", "save", file).Run(t)
	return func() {
		t.Helper()
		m.Stop(t, syscall.SIGKILL)
		command := Cmd("etcdctl", "snapshot", "restore", file, "--data-dir", data)
		for _, flag := range []string{"--name", "--initial-cluster", "--initial-advertise-peer-urls"} {
			command = command.With(flag, m.command.Args[slices.Index(m.command.Args, flag)+1])
		}
		command.Run(t)
		m.command = m.command.With("--data-dir", data)
		m.Start(t)
		m.AwaitLog(t, "ready to serve client requests")
	}
}
