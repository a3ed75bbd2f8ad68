package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/internal/lib/display"
)

// format is the value of -o.
type format string

func (f *format) Type() string   { return "format" }
func (f *format) String() string { return string(*f) }

func (f *format) Set(s string) error {
	if s != "json" && s != "yaml" {
		return errors.New("use json or yaml")
	}
	*f = format(s)
	return nil
}

// printer writes a command's results, for people or for programs.
type printer struct {
	cmd    *cobra.Command
	format format
}

func newPrinter(cmd *cobra.Command) *printer {
	p := &printer{cmd: cmd}
	cmd.Flags().VarP(&p.format, "output", "o", "print json or yaml")
	return p
}

// show prints value in the format asked for, or has forPeople describe it.
func show[T any](p *printer, value T, forPeople func(*page)) error {
	if p.format == "" {
		page := &page{tabwriter.NewWriter(p.cmd.OutOrStdout(), 0, 0, 2, ' ', 0)}
		forPeople(page)
		return page.w.Flush()
	}
	out, err := json.MarshalIndent(value, "", "  ")
	if out = append(escapeUnprintable(out), '\n'); err == nil && p.format == "yaml" {
		out, err = yaml.JSONToYAML(out)
	}
	if err == nil {
		_, err = p.cmd.OutOrStdout().Write(out)
	}
	return err
}

// escapeUnprintable escapes what JSON allows in a string, but a terminal may act on, or YAML refuses.
func escapeUnprintable(document []byte) (escaped []byte) {
	for _, r := range string(document) {
		if r > '~' && r <= 0xffff && !unicode.IsPrint(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}

// note writes a line of progress or advice to standard error.
func (p *printer) note(format string, args ...any) {
	fmt.Fprintln(p.cmd.ErrOrStderr(), display.Printable(fmt.Sprintf(format, args...)))
}

// page is text in aligned columns. Nothing written to it can act on a terminal.
type page struct{ w *tabwriter.Writer }

// row writes one line of a table.
func (p *page) row(cells ...string) {
	shown := make([]string, len(cells))
	for i, cell := range cells {
		shown[i] = display.Printable(cmp.Or(cell, "-"))
	}
	fmt.Fprintln(p.w, strings.Join(shown, "\t"))
}

// field writes a labelled value, unless it is empty.
func (p *page) field(label, value string) {
	if value != "" {
		p.row(label+":", value)
	}
}

func (p *page) line(format string, args ...any) { p.row(fmt.Sprintf(format, args...)) }

// lines writes text that has line breaks of its own.
func (p *page) lines(s string) {
	for line := range strings.Lines(s) {
		_, _ = io.WriteString(p.w, display.Printable(strings.TrimSuffix(line, "\n"))+"\n") // Flush reports it
	}
}

func (p *page) blank() { p.lines("\n") }

// age writes how long ago t was, or how far off it is, in one or two units.
func age(t time.Time) string {
	const day = 24 * time.Hour
	switch d := time.Since(t).Abs().Round(time.Second); {
	case t.IsZero():
		return ""
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d < 10*day && d%day >= time.Hour:
		return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/day)
	}
}

// relative writes t as in "in 6d23h" or "5m ago".
func relative(t time.Time) string {
	switch {
	case t.IsZero():
		return ""
	case time.Until(t) > 0:
		return "in " + age(t)
	}
	return age(t) + " ago"
}

// moment writes t both exactly and as [relative] does.
func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339) + " (" + relative(t) + ")"
}

// joined writes the items of a list, as each prints.
func joined[T any](items []T) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = fmt.Sprint(item)
	}
	return strings.Join(words, ", ")
}

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}

// warn writes each warning to standard error.
func (p *printer) warn(warnings []string) {
	for _, warning := range warnings {
		p.note("warning: %s", warning)
	}
}
