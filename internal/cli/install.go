package cli

// This file holds what the commands that install and uninstall services share.

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/internal/cli/install"
	"github.com/muster-k8s/muster/internal/integration/outsidekey"
)

// keepsSettingsHelp is part of the help of each install command.
const keepsSettingsHelp = `You can run the command again. It keeps the settings of earlier runs, and prints
what changes. To remove a setting, use --unset. If the service does not start,
the command restores the files that it changed.`

// inTransaction runs an installation, and rolls it back if it fails or is interrupted.
func inTransaction(
	cmd *cobra.Command, root install.Root, run func(context.Context, *install.Transaction) error,
) (install.Changes, error) {
	ctx, stop := untilSignal(cmd)
	defer stop()

	t := root.Begin()
	if err := run(ctx, t); err != nil {
		return nil, t.Rollback(ctx, err)
	}
	return t.Changes(), nil
}

// accessFor returns what the service's sandbox must allow for its settings. The help text of a flag says whether its
// value is a file, a directory or a command. The service writes to each directory, except those of the named flags.
func accessFor(flags *pflag.FlagSet, settings flagValues, readOnly ...string) install.Access {
	// With a PIN, an administrator may give the running server a key in a token.
	access := install.Access{LoadsPKCS11: settings.value("pkcs11-pin-file") != ""}
	for _, name := range settings.names() {
		flag := flags.Lookup(name)
		values := slices.DeleteFunc(slices.Clone(settings[name]), func(value string) bool { return value == "" })
		if flag == nil || len(values) == 0 {
			continue
		}

		switch kind := placeholderOf(flag); {
		case kind == "command":
			access.RunsCommands = true
		case kind == "directory" && !slices.Contains(readOnly, name):
			access.Write = append(access.Write, values...)
		case slices.ContainsFunc(values, outsidekey.IsURI):
			access.LoadsPKCS11 = access.LoadsPKCS11 || slices.ContainsFunc(values, outsidekey.IsPKCS11)
		case isPathFlag(flag):
			access.Read = append(access.Read, values...)
		}
	}
	return access
}

func placeholderOf(flag *pflag.Flag) string {
	placeholder, _ := pflag.UnquoteUsage(flag)
	return placeholder
}

// isPathFlag reports whether a flag's help text calls its value a `file` or a `directory`.
func isPathFlag(flag *pflag.Flag) bool {
	return placeholderOf(flag) == "file" || placeholderOf(flag) == "directory"
}

// installResult is the result of a command that installs or uninstalls a service.
type installResult struct {
	Changed  bool            `json:"changed"`
	Files    []string        `json:"files"`
	Settings []settingChange `json:"settings"`
}

func newInstallResult(files install.Changes, settings []settingChange) installResult {
	// An empty list is [] in JSON, and not null.
	return installResult{
		Changed:  len(files) > 0,
		Files:    append([]string{}, files...),
		Settings: append([]settingChange{}, settings...),
	}
}

func (r installResult) describe(p *page) {
	describeValues := func(values []string) string {
		switch {
		case len(values) == 0:
			return "(not set)"
		case len(values) == 1 && values[0] == "":
			return `""`
		default:
			return strings.Join(values, ",")
		}
	}

	for _, change := range r.Settings {
		p.line("setting --%s: %s -> %s", change.Flag, describeValues(change.Old), describeValues(change.New))
	}
	for _, path := range r.Files {
		p.line("changed %s", path)
	}
	if !r.Changed {
		p.line("nothing to change")
	}
}

// showInstallResult prints the settings that changed, and the files that were written or removed under root.
func showInstallResult(p *printer, root install.Root, files install.Changes, settings []settingChange) error {
	noteIfNoSystemd(p, root)
	result := newInstallResult(files, settings)
	return show(p, result, result.describe)
}

func noteIfNoSystemd(p *printer, root install.Root) {
	if !root.RunsSystemd() {
		p.note("No systemd runs under %s, so no service was started or stopped.", root.Path("/"))
	}
}

// uninstallService removes the server's or the relay's service, and prints the settings that it had. It returns those
// settings, which are empty if there was no service.
func uninstallService(cmd *cobra.Command, p *printer, root install.Root, service install.Service) (flagValues, error) {
	// A unit that cannot be parsed must still be removed.
	earlier, _ := readEarlierSettings(cmd.Flags(), root, service)

	changes, err := inTransaction(cmd, root, func(ctx context.Context, t *install.Transaction) error {
		return t.RemoveService(ctx, service)
	})
	if err != nil {
		return nil, err
	}
	return earlier, showInstallResult(p, root, changes, earlier.changesTo(nil))
}
