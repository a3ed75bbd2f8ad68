package disk

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// listener is the descriptor of seccomp_unotify(2).
type listener int

// notification is struct seccomp_notif.
type notification struct {
	id     uint64
	thread uint32
	_      uint32
	number uint32
	_      uint32
	_      uint64
	args   [6]uint64
}

// response is struct seccomp_notif_resp.
type response struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// The offsets in struct seccomp_data of the call's number and of write's arguments, on a little-endian machine.
const numberAt, descriptorAt, lengthAt = 0, 16, 32

// filter returns the BPF program that chooses which system calls the kernel reports.
func filter() []unix.SockFilter {
	const equal, above = unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_JMP | unix.BPF_JGT
	load := func(at uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: at}
	}
	notify := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF}
	allow := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}

	program := []unix.SockFilter{load(numberAt)}
	for _, number := range []uint32{
		unix.SYS_MKDIRAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_UNLINKAT, unix.SYS_FSYNC, unix.SYS_FDATASYNC,
	} {
		program = append(program, unix.SockFilter{Code: equal, K: number, Jf: 1}, notify)
	}

	// Two kinds of write are not reported. Go's scheduler writes 8 bytes to wake its poller, and on the test's own
	// thread that write must not wait for a goroutine. Writes to standard output and standard error are only logs.
	return append(program,
		unix.SockFilter{Code: equal, K: unix.SYS_WRITE, Jt: 1}, allow,
		load(lengthAt), unix.SockFilter{Code: equal, K: 8, Jf: 1}, allow,
		load(descriptorAt), unix.SockFilter{Code: above, K: 2, Jt: 1}, allow,
		notify)
}

// listen puts the filter on the calling thread.
func listen() (listener, error) {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	// Without the second flag, a signal could restart a call that the gate has already seen.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	program := filter()
	fprog := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]} //nolint:gosec // The program is short.
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags,
		uintptr(unsafe.Pointer(&fprog))) //nolint:gosec // Package unix has no wrapper for this call.
	if errno != 0 {
		return 0, errno
	}
	return listener(fd), nil
}

// serve answers calls forever. An answer of zero lets the call proceed.
func (l listener) serve(answer func(*notification) unix.Errno) {
	for {
		var n notification
		if !ioctl(l, unix.SECCOMP_IOCTL_NOTIF_RECV, &n) {
			continue
		}
		r := response{id: n.id, errno: -int32(answer(&n))} //nolint:gosec // an errno is small
		if r.errno == 0 {
			r.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
		}
		ioctl(l, unix.SECCOMP_IOCTL_NOTIF_SEND, &r)
	}
}

// ioctl exchanges one message with the kernel. It reports whether the paused caller was still waiting.
func ioctl[T any](l listener, request uintptr, message *T) bool {
	for {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), request,
			uintptr(unsafe.Pointer(message))) //nolint:gosec // Package unix has no wrapper for this call.
		if errno == 0 || errors.Is(errno, unix.ENOENT) {
			return errno == 0
		}
		if !errors.Is(errno, unix.EINTR) {
			panic(errno)
		}
	}
}
