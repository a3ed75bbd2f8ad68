package cli

// An install command has a fourth source of flags, after the three in settings.go: the unit that an earlier run wrote.

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/internal/cli/install"
	"github.com/muster-k8s/muster/internal/integration/outsidekey"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/manifest"
)

// oneRunFlags apply only to the run that they are given to, or are decided by the installation itself.
var oneRunFlags = []string{
	"config", "root", "output", "unset", "help",
	"once", "timeout", "restart-kubelet", "setup-kubelet", "retry-refusals",
}

// unprintedFlags are kept, but their changes are not printed. A changed ticket shows as a changed file.
var unprintedFlags = []string{"ticket", "ticket-file", adminKubeconfigSetting}

// flagValues holds the values of the flags that are set, by the flag's name. Only a list has more than one value.
type flagValues map[string][]string

func (v flagValues) names() []string { return slices.Sorted(maps.Keys(v)) }

// value returns the value of a flag that is not a list, or "".
func (v flagValues) value(name string) string { return strings.Join(v[name], ",") }

func (v flagValues) has(name string) bool { return len(v[name]) > 0 }

func (v flagValues) without(names ...string) flagValues {
	rest := maps.Clone(v)
	for _, name := range names {
		delete(rest, name)
	}
	return rest
}

// args returns the values as command-line arguments.
func (v flagValues) args() []string {
	var args []string
	for _, name := range v.names() {
		for _, value := range v[name] {
			args = append(args, "--"+name+"="+value)
		}
	}
	return args
}

// split separates the flags that only the install command takes from those of the service.
func (v flagValues) split(installOnly ...string) install.Flags {
	service := v.without(installOnly...)
	return install.Flags{Service: service.args(), Install: v.without(service.names()...).args()}
}

// currentSettings returns the flags that are set, from any source. The service starts in another directory, so every
// path is made absolute.
func currentSettings(cmd *cobra.Command) flagValues {
	settings := flagValues{}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Changed || slices.Contains(oneRunFlags, flag.Name) {
			return
		}

		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			if isPathFlag(flag) && value != "" && !outsidekey.IsURI(value) {
				value, _ = filepath.Abs(value) // This fails only if the process has no working directory.
			}
			settings[flag.Name] = append(settings[flag.Name], value)
		}
	})
	return settings
}

// settingChange is a flag whose value has changed. A flag that is not set has no values.
type settingChange struct {
	Flag string   `json:"flag"`
	Old  []string `json:"old"`
	New  []string `json:"new"`
}

// changesTo returns the differences between two sets of settings, without secrets.
func (v flagValues) changesTo(next flagValues) []settingChange {
	all := flagValues{}
	maps.Copy(all, v)
	maps.Copy(all, next)

	var changes []settingChange
	for _, name := range all.without(unprintedFlags...).names() {
		if !slices.Equal(v[name], next[name]) {
			changes = append(changes, settingChange{name, withoutSecrets(v[name]), withoutSecrets(next[name])})
		}
	}
	return changes
}

var urlCredentials = regexp.MustCompile(`://[^/\s]*@`)

func withoutSecrets(values []string) []string {
	shown := []string{}
	for _, value := range values {
		shown = append(shown, urlCredentials.ReplaceAllString(display.Redact(value), "://[secret]@"))
	}
	return shown
}

// readEarlierSettings returns the settings of an installed service, or nil if there is none. The command's flags say
// how to parse them, and are not changed.
func readEarlierSettings(flags *pflag.FlagSet, root install.Root, service install.Service) (flagValues, error) {
	installed, err := root.Installed(service)
	if installed == nil {
		return nil, err
	}
	settings := parseArgs(flags, slices.Concat(installed.Service, installed.Install))

	// The package's unit has its settings in a file, and so may a unit that a person has edited.
	if configs := settings["config"]; len(configs) > 0 {
		if err := settings.addConfig(flags, configs[len(configs)-1]); err != nil {
			return settings, usageError("cannot read the earlier settings of %s: %v", installed.Unit, err)
		}
	}
	return settings.without(oneRunFlags...), nil
}

// parseArgs does not use pflag's parser, because it must keep a flag that this version does not know.
func parseArgs(flags *pflag.FlagSet, args []string) flagValues {
	settings := flagValues{}
	for len(args) > 0 {
		name, value, hasValue := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
		args = args[1:]

		flag := flags.Lookup(name)
		switch {
		case hasValue:
		case flag != nil && flag.NoOptDefVal == "" && len(args) > 0:
			value, args = args[0], args[1:]
		default:
			value = "true"
		}
		settings[name] = append(settings[name], value)
	}
	return settings
}

// addConfig adds the settings in a configuration file that are not set yet.
func (v flagValues) addConfig(flags *pflag.FlagSet, path string) error {
	settings, err := readSettings(path)
	if err != nil {
		return err
	}
	for _, setting := range settings {
		name := setting.Key
		if flag, err := flagForSetting(flags, setting.Key); err == nil {
			name = flag.Name
		}
		if !v.has(name) {
			v[name] = setting.Values
		}
	}
	return nil
}

// keptSettings gives an install command the settings of its earlier runs.
type keptSettings struct {
	service install.Service
	unset   []string

	// earlier is set by load. It is nil if the service was not installed.
	earlier flagValues
}

func (k *keptSettings) register(flags *pflag.FlagSet) {
	flags.StringSliceVar(&k.unset, "unset", nil, "remove this `flag` from the settings of earlier runs (repeatable)")
}

func (k *keptSettings) isUnset(name string) bool { return slices.Contains(k.unset, name) }

// load reads the command's own sources of flags, and the earlier settings. It does not apply the earlier settings.
func (k *keptSettings) load(cmd *cobra.Command, daemon *daemonFlags) error {
	if _, err := daemon.load(cmd); err != nil {
		return err
	}

	flags := cmd.LocalFlags()
	var err error
	if k.earlier, err = readEarlierSettings(flags, daemon.root, k.service); err != nil {
		return err
	}

	for _, warning := range daemon.root.HandEditWarnings(k.service) {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", display.Printable(warning))
	}

	for i, name := range k.unset {
		name = strings.TrimLeft(strings.TrimSpace(name), "-")
		k.unset[i] = name
		if flags.Lookup(name) == nil && !k.earlier.has(name) {
			var known []string
			flags.VisitAll(func(flag *pflag.Flag) { known = append(known, flag.Name) })
			return usageError("--unset: there is no flag %q, so nothing was changed", name).
				WithHint("the nearest flag is %q", manifest.Nearest(name, known))
		}
		if flags.Changed(name) {
			return usageError("--%s is both set and unset, so nothing was changed", name).
				WithHint("it may come from the environment or from --config")
		}
	}
	return nil
}

// apply sets each flag that an earlier run had, unless this run sets or unsets the flag. It skips the named flags.
func (k *keptSettings) apply(cmd *cobra.Command, except ...string) error {
	flags := cmd.LocalFlags()
	decided := decidedFlags(flags)
	for _, name := range k.earlier.without(except...).without(k.unset...).names() {
		if decided[name] {
			continue
		}
		for _, value := range k.earlier[name] {
			if err := flags.Set(name, value); err != nil {
				return usageError("the earlier setting --%s cannot be used, so nothing was changed: %v", name, err).
					WithHint("give it a new value, or drop it with --unset %s", name)
			}
		}
	}
	return nil
}
