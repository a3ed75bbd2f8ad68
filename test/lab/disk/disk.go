// Package disk stands between real programs and their files, so that a test
// decides what becomes of each write. The kernel hands it the programs' system
// calls, so they need no hook for it, and no write can go round it.
package disk

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// Op is a kind of system call.
type Op string

// The calls that a gate is given.
const (
	Mkdir    Op = "mkdir"
	Write    Op = "write"
	SyncFile Op = "sync"
	Rename   Op = "rename"
	Remove   Op = "remove"
	SyncDir  Op = "sync-dir"
	// SyncData is fdatasync. bbolt commits with two: of its pages, and of the one that points to them.
	SyncData Op = "sync-data"
)

// Call is one that is about to be made.
type Call struct {
	Op Op
	// Path is relative to the root. For [Rename] it is the new one.
	Path string
}

// Verdict is what becomes of a call.
type Verdict int

// The verdicts.
const (
	Pass Verdict = iota
	// Fail answers EIO, and does nothing.
	Fail
	// Kill sends the caller SIGKILL in place of an answer.
	Kill
)

// Disk is a directory whose writes go through a gate.
type Disk struct {
	t      testing.TB
	root   string
	gate   func(Call) Verdict
	thread *thread
}

// Watch gives gate, one at a time, the calls under root that come from [Disk.Do] and [Disk.Start].
func Watch(t testing.TB, root string, gate func(Call) Verdict) *Disk {
	thread, err := takeThread()
	if err != nil {
		lab.Need(t, fmt.Sprintf("seccomp as of Linux 5.19 (%v)", err))
	}
	d := &Disk{t: t, root: must.Get(filepath.EvalSymlinks(root)), gate: gate, thread: thread}
	thread.user.Store(d)
	t.Cleanup(thread.release)
	return d
}

// Do calls do behind the gate. It must not end its goroutine, and those that it starts are not behind it.
func (d *Disk) Do(do func()) { d.thread.do(do) }

// Start is [lab.Command.Start], behind the gate.
func (d *Disk) Start(command lab.Command) (p *lab.Process) {
	d.Do(func() { p = command.Start(panicking{d.t}) })
	return p
}

// panicking is for a goroutine that is not the test's.
type panicking struct{ lab.T }

func (panicking) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func (d *Disk) answer(n *notification) unix.Errno {
	op, path := n.describe()
	path, err := filepath.Rel(d.root, path)
	if op == "" || err != nil || !filepath.IsLocal(path) {
		return 0
	}
	switch d.gate(Call{op, path}) {
	case Pass:
		return 0
	case Kill:
		_ = unix.Kill(int(n.thread), unix.SIGKILL) // it may have ended already
	}
	return unix.EIO
}

// describe returns no Op for a call that would change nothing.
func (n *notification) describe() (Op, string) {
	switch n.number {
	case unix.SYS_MKDIRAT:
		return Mkdir, n.pathAt(0)
	case unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2:
		return Rename, n.pathAt(2)
	case unix.SYS_UNLINKAT:
		path := n.pathAt(0)
		if info, err := os.Lstat(path); err != nil || info.IsDir() != (n.args[2]&unix.AT_REMOVEDIR != 0) {
			return "", ""
		}
		return Remove, path
	case unix.SYS_WRITE:
		return Write, n.file(0)
	case unix.SYS_FDATASYNC:
		return SyncData, n.file(0)
	}
	path := n.file(0)
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return SyncDir, path
	}
	return SyncFile, path
}

// file returns the path of the descriptor in an argument, or "" if the caller has gone.
func (n *notification) file(arg int) string {
	link := "cwd"
	if fd := int32(n.args[arg]); fd != unix.AT_FDCWD { //nolint:gosec // the kernel reads it as an int too
		link = fmt.Sprint("fd/", fd)
	}
	path, _ := os.Readlink(fmt.Sprintf("/proc/%d/%s", n.thread, link))
	return path
}

// pathAt returns the path that a directory's descriptor and the argument after it name.
func (n *notification) pathAt(arg int) string {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", n.thread))
	if err != nil {
		return ""
	}
	defer memory.Close()
	name := make([]byte, unix.PathMax)
	_, _ = memory.ReadAt(name, int64(n.args[arg+1])) //nolint:gosec // an address; the read is short if its mapping ends after the name
	if name, _, _ = bytes.Cut(name, []byte{0}); filepath.IsAbs(string(name)) {
		return string(name)
	}
	return filepath.Join(n.file(arg), string(name))
}
