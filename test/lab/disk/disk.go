// Package disk lets a test decide what happens to each file system write of a real program.
//
// It uses seccomp user notifications. The kernel pauses each system call that changes a file and asks this package,
// which asks the test's gate function. The gate can let the call pass, make it fail, or kill the caller. The program
// needs no test hook, and no write can bypass the gate.
//
// seccomp.go has the filter and the kernel interface. thread.go has the OS threads that carry the filter. A program
// that is started from such a thread inherits the filter.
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
	// SyncData is fdatasync. A bbolt commit makes two such calls: one for the data pages, and one for the meta page.
	SyncData Op = "sync-data"
)

// Call is a system call that is about to be made.
type Call struct {
	Op Op
	// Path is relative to the root. For [Rename], it is the new path.
	Path string
}

// Verdict is a gate's decision about a call.
type Verdict int

// The verdicts.
const (
	Pass Verdict = iota
	// Fail makes the call return EIO without any effect.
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

// Watch returns a disk for the directory root. Each call under root that comes from [Disk.Do] or [Disk.Start] is
// passed to gate. Calls of gate are never concurrent.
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

// Do calls do, and passes its system calls to the gate. The function must not end its goroutine, as t.Fatal does.
// Goroutines that it starts are not watched.
func (d *Disk) Do(do func()) { d.thread.do(do) }

// Start is like [lab.Command.Start], and passes the program's system calls to the gate.
func (d *Disk) Start(command lab.Command) (p *lab.Process) {
	d.Do(func() { p = command.Start(panicking{d.t}) })
	return p
}

// panicking is a [lab.T] for a goroutine other than the test's, in which t.Fatalf must not be called.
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
		_ = unix.Kill(int(n.thread), unix.SIGKILL) // The caller may have exited already.
	}
	return unix.EIO
}

// describe returns the kind and the path of a call. The Op is empty for a call that would change nothing.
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

// file returns the path of the file descriptor in an argument, or "" if the caller has exited.
func (n *notification) file(arg int) string {
	link := "cwd"
	if fd := int32(n.args[arg]); fd != unix.AT_FDCWD { //nolint:gosec // The kernel also reads it as an int.
		link = fmt.Sprint("fd/", fd)
	}
	path, _ := os.Readlink(fmt.Sprintf("/proc/%d/%s", n.thread, link))
	return path
}

// pathAt returns the path named by a pair of arguments, as in openat: a directory's descriptor, and then a name.
func (n *notification) pathAt(arg int) string {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", n.thread))
	if err != nil {
		return ""
	}
	defer memory.Close()

	name := make([]byte, unix.PathMax)
	// If the caller's memory mapping ends soon after the name, the read returns an error, but has read the whole name.
	_, _ = memory.ReadAt(name, int64(n.args[arg+1])) //nolint:gosec // A user-space address fits in an int64.
	name, _, _ = bytes.Cut(name, []byte{0})
	if filepath.IsAbs(string(name)) {
		return string(name)
	}
	return filepath.Join(n.file(arg), string(name))
}
