package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/internal/lib/atomicfile"
)

// The modes of system files that hold no secret. Systemd warns about a unit that not every user can read.
const (
	publicFileMode = 0o644
	publicDirMode  = 0o755
)

// Changes lists the paths that an operation wrote or removed.
type Changes []string

// Transaction changes files and services under a root, and records how to undo each change. There is no commit: the
// changes stay unless [Transaction.Rollback] is called.
//
// The record is only in memory. If the process is killed, running the same command again completes the operation.
type Transaction struct {
	root    Root
	changes Changes

	// undo has one step for each change other than to a service, oldest first.
	undo []func(context.Context) error
	// services has the earlier state of each service that was started, stopped or restarted.
	services []serviceState
	// kept describes the changes that a rollback leaves in place.
	kept []string
}

type serviceState struct {
	unit      string
	wasActive bool
}

// Begin starts a transaction.
func (r Root) Begin() *Transaction { return &Transaction{root: r} }

// Changes returns the paths that the transaction has written or removed.
func (t *Transaction) Changes() Changes { return t.changes }

// Keep records a change that a rollback does not undo. The description becomes part of the rollback's message.
func (t *Transaction) Keep(description string) { t.kept = append(t.kept, description) }

// Rollback puts the files and the services back as they were. It returns the cause, extended with the outcome.
func (t *Transaction) Rollback(ctx context.Context, cause error) error {
	// A signal may be the cause, and must not stop the rollback too.
	err := t.restore(context.WithoutCancel(ctx))

	var outcome string
	switch {
	case err != nil:
		outcome = "The command failed, and its changes were rolled back, but these steps of the rollback failed:\n" +
			err.Error()
	case len(t.changes) > 0 || len(t.services) > 0:
		outcome = "The command failed, so its changes were rolled back: " +
			"the files are restored, and the services are as they were."
	case len(t.kept) > 0:
		outcome = "The command failed, and nothing was changed in this machine's services, which are as they were."
	default:
		outcome = "The command failed, and nothing was changed."
	}
	return fmt.Errorf("%w\n%s", cause, strings.Join(append([]string{outcome}, t.kept...), "\n"))
}

func (t *Transaction) restore(ctx context.Context) error {
	var errs []error

	// A new service is stopped while systemd still has its unit.
	for _, service := range slices.Backward(t.services) {
		if !service.wasActive {
			errs = append(errs, t.root.systemctl(ctx, "stop", service.unit))
		}
	}
	for _, undo := range slices.Backward(t.undo) {
		errs = append(errs, undo(ctx))
	}
	if len(t.services) > 0 {
		errs = append(errs, t.root.systemctl(ctx, "daemon-reload"))
	}

	for _, service := range t.services {
		if service.wasActive {
			errs = append(errs, t.root.systemctl(ctx, "restart", service.unit))
		} else {
			// This only removes the unit from `systemctl --failed`, and fails if systemd has forgotten the unit.
			_ = t.root.systemctl(ctx, "reset-failed", service.unit)
		}
	}
	return errors.Join(errs...)
}

// rememberService records the state of a service that is about to be started, stopped or restarted.
func (t *Transaction) rememberService(unit string, isActive bool) {
	isKnown := slices.ContainsFunc(t.services, func(s serviceState) bool { return s.unit == unit })
	if !isKnown && t.root.RunsSystemd() {
		t.services = append(t.services, serviceState{unit: unit, wasActive: isActive})
	}
}

// rememberFile makes a rollback put a file or a symbolic link back as it is now. If nothing is at the path, the
// rollback removes the file, and the directories that were created for it.
func (t *Transaction) rememberFile(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		t.rememberAbsence(path)
		return nil
	}
	if err != nil {
		return err
	}

	if info.Mode()&fs.ModeSymlink != 0 {
		target, err := os.Readlink(path)
		if err != nil {
			return err
		}
		t.undo = append(t.undo, func(context.Context) error { return replaceLink(path, target) })
		return nil
	}

	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	t.undo = append(t.undo, func(context.Context) error {
		if !hasContent(path, string(content)) {
			if err := atomicfile.Write(path, content); err != nil {
				return err
			}
		}
		return os.Chmod(path, info.Mode())
	})
	return nil
}

func (t *Transaction) rememberAbsence(path string) {
	newDirs := missingParents(path)
	t.undo = append(t.undo, func(context.Context) error {
		_, err := atomicfile.Remove(path)
		removeEmptyDirs(newDirs)
		return err
	})
}

// rememberNewDir makes a rollback remove a directory with all its content, if the directory does not exist now.
func (t *Transaction) rememberNewDir(dir string) {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return
	}
	newDirs := missingParents(dir)
	t.undo = append(t.undo, func(context.Context) error {
		err := os.RemoveAll(dir)
		removeEmptyDirs(newDirs)
		return err
	})
}

// writePrivate writes a file that only its owner can read, unless the file already has this content and mode.
func (t *Transaction) writePrivate(path, content string) error {
	if err := t.rememberFile(path); err != nil {
		return err
	}
	changed, err := atomicfile.Update(path, []byte(content))
	if changed && err == nil {
		t.changes = append(t.changes, path)
	}
	return err
}

// writePublic writes a file that every user can read, unless the file already has this content.
func (t *Transaction) writePublic(path, content string) error {
	if hasContent(path, content) {
		return nil
	}
	if err := t.prepareFile(path); err != nil {
		return err
	}
	if err := atomicfile.Write(path, []byte(content)); err != nil {
		return err
	}
	t.changes = append(t.changes, path)
	return os.Chmod(path, publicFileMode)
}

// link creates or replaces a symbolic link.
func (t *Transaction) link(path, target string) error {
	if err := t.prepareFile(path); err != nil {
		return err
	}
	if err := replaceLink(path, target); err != nil {
		return err
	}
	t.changes = append(t.changes, path)
	return nil
}

// prepareFile remembers a file that is about to be written, and creates its directory.
func (t *Transaction) prepareFile(path string) error {
	if err := t.rememberFile(path); err != nil {
		return err
	}
	return os.MkdirAll(filepath.Dir(path), publicDirMode)
}

// remove deletes each file that exists.
func (t *Transaction) remove(paths ...string) error {
	for _, path := range paths {
		if !entryExists(path) {
			continue
		}
		if err := t.rememberFile(path); err != nil {
			return err
		}
		if _, err := atomicfile.Remove(path); err != nil {
			return err
		}
		t.changes = append(t.changes, path)
	}
	return nil
}
