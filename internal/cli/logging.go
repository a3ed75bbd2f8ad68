package cli

// A long-running command logs to standard error, one line for each record. Every line goes through a logWriter, which
// removes secrets and, under journald, adds the record's priority.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// logFormat is the value of --log-format.
type logFormat string

const (
	logText logFormat = "text"
	logJSON logFormat = "json"
)

func (f logFormat) MarshalText() ([]byte, error) { return []byte(f), nil }

func (f *logFormat) UnmarshalText(text []byte) error {
	format := logFormat(strings.ToLower(strings.TrimSpace(string(text))))
	if format != logText && format != logJSON {
		return errors.New("the format must be text or json")
	}
	*f = format
	return nil
}

// newLogger returns a logger that writes the records of the given level and above to w.
func newLogger(w io.Writer, format logFormat, level slog.Level) *slog.Logger {
	writer := newLogWriter(w)
	options := &slog.HandlerOptions{Level: level}

	var encoder slog.Handler = slog.NewTextHandler(writer, options)
	if format == logJSON {
		options.ReplaceAttr = useStringMethod
		encoder = slog.NewJSONHandler(writer, options)
	}
	return slog.New(priorityHandler{Handler: encoder, writer: writer})
}

// useStringMethod makes values such as durations and network addresses read the same in JSON as in text. Otherwise a
// duration would be a number of nanoseconds, and an address an object.
func useStringMethod(_ []string, attr slog.Attr) slog.Attr {
	if attr.Value.Kind() == slog.KindTime {
		return attr
	}
	if value, ok := attr.Value.Any().(fmt.Stringer); ok {
		attr.Value = slog.StringValue(fmt.Sprint(value)) // Unlike a call of String, this is safe for a nil pointer.
	}
	return attr
}

// printFatalError prints the error that ends a command. Under journald it has the priority "error". A long-running
// command with --log-format json prints it as one more record, so that its whole log is JSON.
func printFatalError(cmd *cobra.Command, err error) {
	if !logsJSON(cmd) {
		writer := newLogWriter(cmd.ErrOrStderr())
		writer.priority = journal.PriErr
		printError(writer, err)
		return
	}

	log := newLogger(cmd.ErrOrStderr(), logJSON, slog.LevelError).With("error", err)
	if apiErr, ok := errors.AsType[*api.Error](err); ok && apiErr.Hint != "" {
		log = log.With("hint", apiErr.Hint)
	}
	log.Error("exiting", "status", exitStatus(err))
}

// logsJSON reports whether cmd is a long-running command with --log-format json. Commands such as `install` accept that
// flag too, but a person reads their errors.
func logsJSON(cmd *cobra.Command) bool {
	flag := cmd.Flags().Lookup("log-format")
	isLongRunning := slices.Contains([]string{"server", "agent", "relay"}, cmd.Name())
	return isLongRunning && flag != nil && flag.Value.String() == string(logJSON)
}

// priorityHandler tells the writer the priority of each record, before the embedded handler encodes the record.
type priorityHandler struct {
	slog.Handler
	writer *logWriter
}

func (h priorityHandler) Handle(ctx context.Context, record slog.Record) error {
	h.writer.mu.Lock()
	defer h.writer.mu.Unlock()

	h.writer.priority = journalPriority(record.Level)
	return h.Handler.Handle(ctx, record)
}

func (h priorityHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return priorityHandler{Handler: h.Handler.WithAttrs(attrs), writer: h.writer}
}

func (h priorityHandler) WithGroup(name string) slog.Handler {
	return priorityHandler{Handler: h.Handler.WithGroup(name), writer: h.writer}
}

func journalPriority(level slog.Level) journal.Priority {
	switch {
	case level >= slog.LevelError:
		return journal.PriErr
	case level >= slog.LevelWarn:
		return journal.PriWarning
	case level >= slog.LevelInfo:
		return journal.PriInfo
	default:
		return journal.PriDebug
	}
}

// logWriter writes the lines of a log. Each call of Write must pass one whole line, so that a secret is never split
// between two calls.
type logWriter struct {
	w io.Writer
	// toJournal is set if journald reads w. journald removes the prefix "<N>" from a line, and takes N as its priority.
	toJournal bool

	// mu is held from setting priority until the line has been written.
	mu       sync.Mutex
	priority journal.Priority
}

func newLogWriter(w io.Writer) *logWriter {
	// JOURNAL_STREAM is inherited by programs whose output goes elsewhere, so it is compared with standard error. A
	// malformed variable counts as unset.
	stderrIsJournal, _ := journal.StderrIsJournalStream()
	return &logWriter{w: w, toJournal: stderrIsJournal && w == os.Stderr}
}

func (l *logWriter) Write(line []byte) (int, error) {
	text := redactLine(string(line))
	if l.toJournal {
		text = fmt.Sprintf("<%d>%s", l.priority, text)
	}

	_, err := io.WriteString(l.w, text)
	return len(line), err
}

// escapeSequence matches \uXXXX. It also matches an escaped backslash, which starts no such sequence.
var escapeSequence = regexp.MustCompile(`\\u[0-9a-f]{4}|\\\\`)

// redactLine removes the secrets from an encoded line. It leaves escape sequences whole: the last character of one can
// look like the start of a secret, and replacing that character would make a line of JSON invalid.
func redactLine(line string) string {
	var redacted strings.Builder
	done := 0
	for _, escape := range escapeSequence.FindAllStringIndex(line, -1) {
		start, end := escape[0], escape[1]
		redacted.WriteString(display.Redact(line[done:start]))
		redacted.WriteString(line[start:end])
		done = end
	}
	redacted.WriteString(display.Redact(line[done:]))
	return redacted.String()
}
