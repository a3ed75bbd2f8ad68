package cli

// After a restore, a server has one more source of flags, which comes after all others: a file in its data directory,
// with the flags of the server that made the backup.

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/dirlock"
	"github.com/muster-k8s/muster/internal/server/datadir"
)

const (
	restoredSettingsFile   = "restored-settings.yaml"
	restoredSettingsHeader = "# `muster restore` wrote this file.\n" +
		"# The server takes from it each flag that it gets in no other way. You can edit or delete the file.\n" +
		"# data-dir is an exception: it only records the data directory of the server that made the backup.\n"
)

// storeFlagGroups say where the store is and what opens it, so the values in a backup no longer apply. A source that
// has the first flag of a group decides the whole group.
var storeFlagGroups = [][]string{
	{"token-file", "seal-key"},
	{"seal-key", "token-file"},
	{"datastore", "datastore-ca", "datastore-cert", "datastore-key"},
}

// flagsOfOriginal lead to things that belong to the server which made the backup, for as long as that server runs. A
// restored copy with these flags would delete that server's backups, add to its audit log, and answer its agents.
var flagsOfOriginal = []string{
	"audit-dir", "backup-dir", "backup-every", "backup-keep", "egress-socket", "kubeconfig", "relay", "webhook-listen",
}

// settingsForBackup returns the flags that a running server puts into its backups.
func settingsForBackup(cmd *cobra.Command) flagValues {
	settings := currentSettings(cmd).without("data-dir").without(slices.Concat(storeFlagGroups...)...)
	maps.DeleteFunc(settings, func(_ string, values []string) bool {
		return !slices.Equal(values, withoutSecrets(values))
	})
	return settings
}

// readRestoredSettings returns no settings for a data directory that has none. The setting data-dir is the directory of
// the server that made the backup.
func readRestoredSettings(flags *pflag.FlagSet, dataDir string) (flagValues, error) {
	path := filepath.Join(dataDir, restoredSettingsFile)
	if !pathExists(path) {
		return nil, nil
	}
	settings := flagValues{}
	if err := settings.addConfig(flags, path); err != nil {
		return nil, usageError("cannot read the restored settings: %v", err).WithHint("correct or delete %s", path)
	}

	for _, group := range storeFlagGroups {
		if flags.Changed(group[0]) {
			settings = settings.without(group...)
		}
	}
	// The restore may have used a temporary copy of the token, which is now in its usual place.
	if !pathExists(settings.value("token-file")) && pathExists(filepath.Join(dataDir, datadir.TokenFile)) {
		delete(settings, "token-file")
	}
	return settings.without(oneRunFlags...), nil
}

func pathExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// otherServerRuns reports whether otherDir is in use, and is not ownDir under the same or another name.
func otherServerRuns(otherDir, ownDir string) bool {
	other, otherErr := os.Stat(otherDir)
	own, ownErr := os.Stat(ownDir)
	return otherErr == nil && ownErr == nil && !os.SameFile(other, own) && dirlock.Held(otherDir)
}

// loadRestoredSettings sets the flags that no other source has set. It returns the names of those flags.
func loadRestoredSettings(flags *pflag.FlagSet, dataDir string, log *slog.Logger) (taken []string, err error) {
	settings, err := readRestoredSettings(flags, dataDir)
	if err != nil {
		return nil, err
	}

	originalDir := settings.value("data-dir")
	isCopy := otherServerRuns(originalDir, dataDir)
	decided := decidedFlags(flags)
	for _, name := range settings.without("data-dir").names() {
		if decided[name] {
			continue
		}
		if isCopy && slices.Contains(flagsOfOriginal, name) {
			log.Warn("ignoring a restored flag, because the server that made the backup still runs",
				"flag", name, "otherDataDir", originalDir)
			continue
		}
		for _, value := range settings[name] {
			if err := flags.Set(name, value); err != nil {
				return nil, usageError("the restored setting --%s cannot be used: %v", name, err).
					WithHint("correct or remove it in %s", filepath.Join(dataDir, restoredSettingsFile))
			}
		}
		taken = append(taken, name)
	}
	return taken, nil
}

// addRestored treats the restored settings in the server's data directory as settings of an earlier run. An installed
// service keeps its own settings, except those that say where the store is. addRestored returns the file, which the
// installation must remove. The service would otherwise take from that file the flags that are unset.
func (k *keptSettings) addRestored(cmd *cobra.Command, f *serverFlags) (path string, err error) {
	f.ignoresRestored = true
	dataDir, err := f.dir(cmd, "data-dir", "server")
	if err != nil {
		return "", err
	}
	if k.earlier.has("data-dir") && !cmd.Flags().Changed("data-dir") && !k.isUnset("data-dir") {
		dataDir = k.earlier.value("data-dir")
	}
	restored, err := readRestoredSettings(cmd.LocalFlags(), dataDir)
	if restored == nil {
		return "", err
	}

	delete(restored, "data-dir")
	maps.Copy(restored, k.earlier.without(slices.Concat(storeFlagGroups...)...))
	k.earlier = restored
	return filepath.Join(dataDir, restoredSettingsFile), nil
}

// restoredSettings is what `muster restore` reports about the server's flags.
type restoredSettings struct {
	// File is empty if the flags were not saved, because the data directory is in use or belongs to another server.
	File  string     `json:"file,omitempty"`
	Flags flagValues `json:"flags"`
	// Warnings name the flags that will not work on this machine as they are.
	Warnings []string `json:"warnings"`
}

// saveRestoredSettings writes the backup's flags, and over them the restore command's own, into the data directory.
func saveRestoredSettings(
	cmd *cobra.Command, f *serverFlags, saved *datadir.Settings, isOtherServer bool,
) (*restoredSettings, error) {
	dataDir := f.DataDir
	path := filepath.Join(dataDir, restoredSettingsFile)
	// A restore into etcd does not lock the data directory. A server that runs there must not find the restore's
	// --datastore at its next start.
	isInUse := len(f.Datastore.URLs) > 0 && dirlock.Held(dataDir)
	if saved == nil && isInUse {
		return nil, nil
	}
	if saved == nil {
		_, err := atomicfile.Remove(path) // The file would be from an earlier restore, perhaps into another store.
		return nil, err
	}

	result := &restoredSettings{Flags: flagValues{}, Warnings: []string{}}
	settings := flagValues{}
	for _, name := range flagValues(saved.Flags).names() {
		if cmd.Flags().Lookup(name) == nil {
			result.warn("--%s is left out, because this version of muster has no such flag", name)
			continue
		}
		for _, value := range saved.Flags[name] {
			settings[name] = append(settings[name], movedPath(value, saved.DataDir, dataDir))
		}
	}
	maps.Copy(settings, currentSettings(cmd).without("data-dir").without(restoreOnlyFlags...))
	for name, values := range settings {
		result.Flags[name] = withoutSecrets(values)
	}

	if isInUse {
		result.warn("a server is running in %s, so these flags were not saved, and that server keeps its own", dataDir)
		return result, nil
	}
	if isOtherServer {
		result.warn("these are the flags of server %s, and %s belongs to another server, so they were not saved; "+
			"start this server with its own flags", saved.Server, dataDir)
		_, err := atomicfile.Remove(path)
		return result, err
	}
	result.File = path
	result.checkFiles(cmd.Flags(), settings, dataDir)
	result.checkAddresses(settings)
	settings["data-dir"] = []string{saved.DataDir}
	return result, writeRestoredSettings(path, settings)
}

// movedPath returns the path in the new data directory for a path in the old one, unless only the old file exists. It
// returns any other value unchanged.
func movedPath(value, oldDir, newDir string) string {
	inside, found := strings.CutPrefix(value, oldDir+"/")
	moved := filepath.Join(newDir, inside)
	if !found || (pathExists(value) && !pathExists(moved)) {
		return value
	}
	return moved
}

func writeRestoredSettings(path string, settings flagValues) error {
	content, err := yaml.Marshal(settings)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append([]byte(restoredSettingsHeader), content...))
}

func (r *restoredSettings) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

// checkFiles warns of each file that a flag names, and that this machine lacks.
func (r *restoredSettings) checkFiles(flags *pflag.FlagSet, settings flagValues, dataDir string) {
	isMissing := func(path string) bool {
		_, err := os.Stat(path)
		return errors.Is(err, fs.ErrNotExist)
	}

	for _, name := range settings.without("egress-socket").names() {
		access := accessFor(flags, flagValues{name: settings[name]}, "controlplane-dir", "binary-dir")
		for _, path := range slices.Concat(access.Read, access.Write) {
			switch {
			case !isMissing(path):
			case slices.Contains(access.Write, path):
				r.warn("--%s: %s is missing; mount it, or the server creates it on the local disk", name, path)
			case name == "kubeconfig" && filepath.Dir(path) == dataDir:
				r.warn("--%s: %s is missing; `muster server install` creates it again", name, path)
			default:
				r.warn("--%s: %s is missing; put it there, or give the server another value", name, path)
			}
		}
	}
}

// checkAddresses warns of each IP address on which this machine cannot listen.
func (r *restoredSettings) checkAddresses(settings flagValues) {
	for _, name := range []string{"listen", "webhook-listen", "metrics-listen"} {
		hostName, _, _ := net.SplitHostPort(settings.value(name))
		if ip, err := netip.ParseAddr(hostName); err == nil && !canListenOn(ip) {
			r.warn("--%s: this machine does not have the address %s; move it here, or give the server another value",
				name, ip)
		}
	}
}

// canListenOn asks the kernel for any free port at the address.
func canListenOn(ip netip.Addr) bool {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, 0)))
	if err == nil {
		err = listener.Close()
	}
	return !errors.Is(err, syscall.EADDRNOTAVAIL)
}
