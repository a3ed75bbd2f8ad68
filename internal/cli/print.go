package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/internal/cli/describe"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// outputFormat is the value of the flag -o.
type outputFormat string

const (
	formatText outputFormat = ""
	formatJSON outputFormat = "json"
	formatYAML outputFormat = "yaml"
)

func (f *outputFormat) Type() string   { return "format" }
func (f *outputFormat) String() string { return string(*f) }

func (f *outputFormat) Set(s string) error {
	format := outputFormat(s)
	if format != formatJSON && format != formatYAML {
		return errors.New("use json or yaml")
	}
	*f = format
	return nil
}

// printer writes a command's output. Results go to standard output through [show]. Everything else goes to standard
// error, so that scripts can parse the results.
type printer struct {
	cmd    *cobra.Command
	format outputFormat
}

// newPrinter adds the flag -o to cmd, and returns a printer that follows the flag.
func newPrinter(cmd *cobra.Command) *printer {
	p := &printer{cmd: cmd}
	cmd.Flags().VarP(&p.format, "output", "o", "print the result in this `format`: json or yaml")
	return p
}

// note writes a line of progress or advice to standard error.
func (p *printer) note(format string, args ...any) {
	fmt.Fprintln(p.cmd.ErrOrStderr(), display.Printable(fmt.Sprintf(format, args...)))
}

// warn writes each warning to standard error.
func (p *printer) warn(warnings []string) {
	for _, warning := range warnings {
		p.note("warning: %s", warning)
	}
}

// show prints a command's result. With -o, it encodes value. Without -o, it calls asText to write the result as text.
func show[T any](p *printer, value T, asText func(*page)) error {
	if p.format == formatText {
		text := &page{w: tabwriter.NewWriter(p.cmd.OutOrStdout(), 0, 0, 2, ' ', 0)}
		asText(text)
		return text.w.Flush()
	}

	document, err := encodeResult(value, p.format)
	if err != nil {
		return err
	}
	_, err = p.cmd.OutOrStdout().Write(document)
	return err
}

func encodeResult(value any, format outputFormat) ([]byte, error) {
	document, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return nil, err
	}
	document = append(escapeUnprintable(document), '\n')

	if format == formatYAML {
		return yaml.JSONToYAML(document)
	}
	return document, nil
}

// escapeUnprintable escapes the unprintable characters that JSON allows in a string. A terminal may treat some of them
// as commands, and YAML refuses some of them.
func escapeUnprintable(document []byte) []byte {
	var escaped []byte
	for _, r := range string(document) {
		if r > '~' && r <= 0xffff && !unicode.IsPrint(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}

// page is text output in aligned columns. It escapes control characters, so text that a member chose cannot send
// commands to the administrator's terminal. Write errors are reported by [show].
type page struct{ w *tabwriter.Writer }

// row writes one row of a table. An empty cell is shown as "-".
func (p *page) row(cells ...string) {
	shown := make([]string, len(cells))
	for i, cell := range cells {
		shown[i] = display.Printable(cmp.Or(cell, "-"))
	}
	fmt.Fprintln(p.w, strings.Join(shown, "\t"))
}

// field writes a label and its value. It writes nothing if the value is empty.
func (p *page) field(label, value string) {
	if value != "" {
		p.row(label+":", value)
	}
}

// sections writes lists of fields and tables, with an empty line between them.
func (p *page) sections(sections ...describe.Section) {
	for i, section := range sections {
		if i > 0 {
			p.blank()
		}
		if len(section.Headings) == 0 {
			for _, field := range section.Rows {
				p.field(field[0], field[1])
			}
			continue
		}

		p.row(section.Headings...)
		for _, row := range section.Rows {
			p.row(row...)
		}
	}
}

// line writes one line of text.
func (p *page) line(format string, args ...any) { p.row(fmt.Sprintf(format, args...)) }

// lines writes text that has several lines, and keeps its line breaks.
func (p *page) lines(s string) {
	for line := range strings.Lines(s) {
		printable := display.Printable(strings.TrimSuffix(line, "\n"))
		_, _ = io.WriteString(p.w, printable+"\n") // Flush reports the error.
	}
}

// blank writes an empty line, which also ends the alignment of the table above it.
func (p *page) blank() { p.lines("\n") }
