package install

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// mountTable is never read from under a root, because the kernel's real mounts decide what a deletion reaches.
const mountTable = "/proc/self/mountinfo"

// octalEscape matches the way in which the mount table writes a space, a tab, a line break or a backslash.
var octalEscape = regexp.MustCompile(`\\[0-3][0-7][0-7]`)

// parseMountPoints returns the mount points in a mount table, which are in its fifth column.
func parseMountPoints(table string) []string {
	var points []string
	for line := range strings.Lines(table) {
		columns := strings.Split(line, " ")
		if len(columns) < 5 {
			continue
		}
		points = append(points, octalEscape.ReplaceAllStringFunc(columns[4], func(escape string) string {
			value, _ := strconv.ParseUint(escape[1:], 8, 8) // The pattern allows only valid numbers.
			return string([]byte{byte(value)})
		}))
	}
	return points
}

// mountsBelow returns the mount points below dir, deepest first. The path of dir must have no symbolic link.
func mountsBelow(dir string) ([]string, error) {
	table, err := os.ReadFile(mountTable)
	if err != nil {
		return nil, fmt.Errorf("cannot find out what is mounted in %s: %w", dir, err)
	}

	points := slices.DeleteFunc(parseMountPoints(string(table)), func(point string) bool {
		return point == dir || !isWithin(point, dir)
	})
	slices.SortStableFunc(points, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	return points, nil
}

// emptyDir unmounts everything below a directory under the root, and then deletes the directory's content. If a mount
// remains, it deletes nothing, because the mount may be a persistent volume. It reports whether it deleted anything.
func emptyDir(r Root, path string) (changed bool, err error) {
	dir, err := resolveDir(r, path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if err := unmountBelow(dir); err != nil {
		return false, err
	}

	entries, err := os.ReadDir(dir)
	if err != nil {
		return false, err
	}
	for _, entry := range entries {
		if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
			return true, err
		}
	}
	return len(entries) > 0, nil
}

// resolveDir follows symbolic links, because a kubelet's directory is often a link to another disk. A link in a root
// that is only a directory must not lead to the machine's own files.
func resolveDir(r Root, path string) (string, error) {
	dir, err := filepath.EvalSymlinks(r.Path(path))
	if err != nil {
		return "", err
	}
	top, err := filepath.EvalSymlinks(r.Path("/"))
	if err != nil {
		return "", err
	}
	if dir == top || !isWithin(dir, top) {
		return "", fmt.Errorf("%s is a link to %s, which is not below %s", r.Path(path), dir, top)
	}
	return dir, nil
}

func unmountBelow(dir string) error {
	points, err := mountsBelow(dir)
	if err != nil {
		return err
	}

	// An unmount may fail only because an earlier one has propagated, so the mount table decides.
	failures := map[string]error{}
	for _, point := range points {
		if err := unix.Unmount(point, unix.UMOUNT_NOFOLLOW); err != nil {
			failures[point] = err
		}
	}

	remaining, err := mountsBelow(dir)
	if err != nil || len(remaining) == 0 {
		return err
	}
	reason := cmp.Or(failures[remaining[0]], errors.New("it was mounted again"))
	return fmt.Errorf("cannot unmount %s: %w; nothing in %s was deleted; `fuser -vm` shows what uses a mount",
		remaining[0], reason, dir)
}
