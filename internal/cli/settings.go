package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/install"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/manifest"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// daemonFlags holds the flags that the long-running commands share.
type daemonFlags struct {
	config   string
	logLevel slog.Level
	rootDir  string
	// root is set by load.
	root install.Root
}

func (d *daemonFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&d.config, "config", "", "YAML or JSON `file` with a value for any flag; MUSTER_<FLAG> overrides it")
	flags.TextVar(&d.logLevel, "log-level", slog.LevelInfo, "least `level` to log: debug, info, warn or error")
	rootFlag(flags, &d.rootDir)
}

// load gives each flag that the command line left out its value from the
// environment, or else from the configuration file, and returns the logger.
func (d *daemonFlags) load(cmd *cobra.Command) (*slog.Logger, error) {
	flags := cmd.LocalFlags()
	if err := loadEnvironment(flags); err != nil {
		return nil, err
	}
	if d.config != "" {
		if err := loadConfig(flags, d.config); err != nil {
			return nil, usage("--config: %v", err)
		}
	}
	// Package kube reports what matters of client-go's troubles.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	var err error
	if d.root, err = findRoot(d.rootDir); err != nil {
		return nil, err
	}
	return slog.New(slog.NewTextHandler(redacting{cmd.ErrOrStderr()}, &slog.HandlerOptions{Level: d.logLevel})), nil
}

// dir returns the absolute directory that a flag names, or else the default, under the root.
func (d *daemonFlags) dir(cmd *cobra.Command, name, part string) (string, error) {
	flag := cmd.Flags().Lookup(name)
	if d.root != "" && !flag.Changed {
		return d.root.Path("/var/lib/muster/" + part), nil
	}
	return absolute("--"+name, flag.Value.String())
}

// redacting is for a log, which writes a line at a time.
type redacting struct{ w io.Writer }

func (r redacting) Write(line []byte) (int, error) {
	_, err := io.WriteString(r.w, display.Redact(string(line)))
	return len(line), err
}

// alternatives are the flags that give one thing in several ways. Whichever comes
// from the stronger source wins.
var alternatives = [][]string{{"ticket", "ticket-file"}, {"jwt-file", "jwt-command", "jwt-source"}}

// settled returns the flags that a weaker source must leave alone.
func settled(flags *pflag.FlagSet) map[string]bool {
	names := map[string]bool{}
	flags.VisitAll(func(flag *pflag.Flag) {
		names[flag.Name] = flag.Changed
	})
	for _, ways := range alternatives {
		if slices.ContainsFunc(ways, func(way string) bool { return names[way] }) {
			for _, way := range ways {
				names[way] = true
			}
		}
	}
	return names
}

func loadEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	skip := settled(flags)
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "MUSTER_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := strings.TrimSpace(os.Getenv(name)); value != "" && !skip[flag.Name] {
			if err := flags.Set(flag.Name, value); err != nil {
				errs = append(errs, usage("%s: %v", name, err))
			}
		}
	})
	return errors.Join(errs...)
}

func loadConfig(flags *pflag.FlagSet, path string) error {
	content, err := textfile.ReadFile(path, manifest.MaxBytes)
	if err != nil {
		return err
	}
	// An empty one, as a failed export leaves, must not start a server on the defaults.
	document, err := manifest.ParseOne(path, content)
	if errors.Is(err, manifest.ErrEmpty) {
		return fmt.Errorf("%w; for no settings, write {}", err)
	} else if err != nil {
		return err
	}
	settings, err := document.Settings()
	if err != nil {
		return err
	}
	var known []string
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "config" && flag.Name != "help" {
			known = append(known, flag.Name)
		}
	})
	skip := settled(flags)
	for _, setting := range settings {
		if err := applySetting(flags, known, skip, setting); err != nil {
			return fmt.Errorf("%s: %s: %w", setting.Position, setting.Key, err)
		}
	}
	return nil
}

// applySetting takes data-dir, dataDir and data_dir alike.
func applySetting(flags *pflag.FlagSet, known []string, skip map[string]bool, setting manifest.Setting) error {
	bare := strings.NewReplacer("-", "", "_", "").Replace
	i := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(bare(name), bare(setting.Key)) })
	if i < 0 {
		return fmt.Errorf("unknown setting; the nearest known one is %q", manifest.Nearest(setting.Key, known))
	}
	flag := flags.Lookup(known[i])
	if _, isList := flag.Value.(pflag.SliceValue); !isList && len(setting.Values) > 1 {
		return errors.New("it takes one value, not a list")
	}
	if skip[flag.Name] {
		return nil
	}
	for _, value := range setting.Values {
		if err := flags.Set(flag.Name, value); err != nil {
			return err
		}
	}
	return nil
}

// defaultDir is where the server or the agent keeps its files unless told otherwise.
func defaultDir(part string) string {
	base := "/var/lib"
	if home, err := os.UserHomeDir(); os.Geteuid() != 0 && err == nil {
		if base = os.Getenv("XDG_STATE_HOME"); !filepath.IsAbs(base) {
			base = filepath.Join(home, ".local", "state")
		}
	}
	return filepath.Join(base, "muster", part)
}

// duration is a flag that accepts days, and "0" for none.
type duration time.Duration

func (d *duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d == 0 {
		return "0"
	}
	return api.Duration(*d).String()
}

func (d *duration) Set(s string) error {
	if zero, err := time.ParseDuration(s); err == nil && zero == 0 || s == "0d" {
		*d = 0
		return nil
	}
	parsed, err := api.ParseDuration(s)
	*d = duration(parsed)
	return err
}

func hideFlagsBut(cmd *cobra.Command, shown ...string) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { flag.Hidden = !slices.Contains(shown, flag.Name) })
}
