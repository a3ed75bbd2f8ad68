package cli

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/condition"
)

// wideFormat is the value of -o for the subcommands of get, which also accept "wide".
type wideFormat struct {
	*outputFormat
	isWide bool
}

// allowWide makes a command's flag -o accept "wide".
func allowWide(cmd *cobra.Command, format *wideFormat) {
	flag := cmd.Flags().Lookup("output")
	format.outputFormat = flag.Value.(*outputFormat)
	flag.Value = format
	flag.Usage = "print the result in this `format`: json, yaml or wide"
}

func (f *wideFormat) Set(s string) error {
	f.isWide = s == "wide"
	if f.isWide {
		*f.outputFormat = formatText
		return nil
	}
	if f.outputFormat.Set(s) != nil {
		return errors.New("use json, yaml or wide")
	}
	return nil
}

// widened returns the collection with the columns of -o wide.
func (c collection[T]) widened() collection[T] {
	wide := c
	wide.columns = slices.Concat(c.columns, c.wideColumns)
	if c.labels != nil {
		wide.columns = append(wide.columns, "LABELS")
	}

	wide.row = func(item T) []string {
		cells := c.row(item)
		if c.wideRow != nil {
			cells = append(cells, c.wideRow(item)...)
		}
		if c.labels != nil {
			cells = append(cells, c.labels(item).String())
		}
		return cells
	}
	return wide
}

func wideMemberRow(m api.Member) []string {
	health := condition.Of(m, time.Now()).Health
	return []string{health, m.Version, cmp.Or(m.KubeletVersion, m.KubernetesVersion), m.ID}
}
