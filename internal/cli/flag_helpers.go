package cli

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/cli/moment"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// duration is the value of a flag that takes a length of time. Unlike pflag's own duration, it accepts days, as in
// "1d12h". It also accepts zero, which [api.ParseDuration] refuses.
type duration time.Duration

func (d *duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d == 0 {
		return "0"
	}
	return api.Duration(*d).String()
}

func (d *duration) Set(s string) error {
	if moment.IsZeroDuration(s) {
		*d = 0
		return nil
	}

	parsed, err := api.ParseDuration(s)
	*d = duration(parsed)
	return err
}

// absolutePath returns the path that a flag gives as an absolute path. It refuses control characters, because the path
// may be written into a systemd unit or an environment file, where a line break would start a new setting.
func absolutePath(flag, path string) (string, error) {
	abs, err := filepath.Abs(path)
	if path == "" || abs != display.Printable(abs) {
		return "", usageError("%s must be a path without control characters", flag)
	}
	return abs, err
}

// hideFlagsExcept hides all of a command's flags from its help, except the named ones. Hidden flags are still accepted.
func hideFlagsExcept(cmd *cobra.Command, shown ...string) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = !slices.Contains(shown, flag.Name)
	})
}

// withTimeoutFlag returns a context that ends after the value of a --timeout flag, in which 0 means no limit.
func withTimeoutFlag(ctx context.Context, timeout duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Duration(timeout))
}
