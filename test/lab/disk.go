package lab

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// Disk is a small file system in the lab's own mount namespace. It needs [Root].
type Disk struct{ Dir string }

// NewDisk mounts a disk of 4 MiB.
func NewDisk(t T) Disk {
	t.Helper()
	if !Isolated() {
		t.Fatalf("a disk needs the lab's own namespaces")
	}
	d := Disk{Dir: t.TempDir()}
	check(t, syscall.Mount("tmpfs", d.Dir, "tmpfs", 0, "size=4m,mode=0700"))
	t.Cleanup(func() { check(t, syscall.Unmount(d.Dir, syscall.MNT_DETACH)) })
	return d
}

// Fill uses up all of the disk's space except for sparePages pages, until repair is called.
func (d Disk) Fill(t T, sparePages int) (repair func()) {
	t.Helper()
	path := filepath.Join(d.Dir, "filler")
	if err := os.WriteFile(path, make([]byte, 5<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk did not fill up: %v", err)
	}
	info, err := os.Stat(path)
	check(t, err)
	check(t, os.Truncate(path, info.Size()-int64(sparePages*os.Getpagesize())))
	return func() { check(t, os.Remove(path)) }
}

// Protect makes the disk read-only, until repair is called. Linux allows that
// only while no file on it is open for writing.
func (d Disk) Protect(t T) (repair func()) {
	t.Helper()
	Await(t, "the disk to be read-only", func() error {
		return syscall.Mount("", d.Dir, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, "")
	})
	return func() { check(t, syscall.Mount("", d.Dir, "", syscall.MS_REMOUNT, "")) }
}
