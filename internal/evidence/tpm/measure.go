package tpm

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/go-tpm/tpm2/transport"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/evidence/tpm/eventlog"
)

const eventLogHint = "check that --tpm-event-log names the complete log of this boot; " +
	"to send no log, and have no facts in claims.boot, pass --tpm-event-log /dev/null"

// bootLog is what a machine says about its boot. None of it is trusted until it matches a quote.
type bootLog struct {
	EventLog []byte `json:"eventLog,omitempty"`
	// Cmdline is the kernel's command line. The event log may have only its digest.
	Cmdline string `json:"cmdline,omitempty"`
}

// claims checks the log against the values of the PCRs, and returns the claims of both.
func (l bootLog) claims(values pcrValues) (BootClaims, *api.Error) {
	facts, err := eventlog.Verify(l.EventLog, values.forAttest(), l.Cmdline)
	if err != nil {
		return BootClaims{}, evidence.Refuse("%v", err).WithHint(eventLogHint)
	}
	return BootClaims{PCRs: values.claim(), Boot: &facts}, nil
}

// readBootLog reads the event log and the kernel's command line.
func (d Device) readBootLog(ctx context.Context, sources evidence.Sources) (bootLog, error) {
	path := cmp.Or(sources.TPMEventLog, d.kernelEventLog(sources.Root))
	if path == "" {
		return bootLog{}, nil
	}

	// One byte over the limit is enough for the server to refuse the log, and to audit the reason.
	log, err := readStart(ctx, path, eventlog.MaxBytes+1)
	switch {
	case errors.Is(err, fs.ErrNotExist) && sources.TPMEventLog == "":
		return bootLog{}, nil
	case err != nil && ctx.Err() != nil:
		return bootLog{}, err
	case err != nil:
		return bootLog{}, api.Errorf(api.CodeInvalid, "cannot read the TPM's event log: %v", err).
			WithHint("run as root, and %s", eventLogHint)
	case len(log) == 0:
		return bootLog{}, nil
	}

	// Without this file, there is only no claim for the command line. The file ends with a line break.
	cmdline, _ := readStart(ctx, filepath.Join(sources.Root, "/proc/cmdline"), eventlog.MaxCmdlineBytes+1)
	return bootLog{EventLog: log, Cmdline: strings.TrimSuffix(string(cmdline), "\n")}, nil
}

var devicePattern = regexp.MustCompile(`^/dev/tpm(?:rm)?([0-9]+)$`)

// kernelEventLog returns the path at which the kernel would have the TPM's event log, or "".
func (d Device) kernelEventLog(root string) string {
	number := "0"
	if match := devicePattern.FindStringSubmatch(string(d)); match != nil {
		number = match[1]
	} else if info, err := os.Stat(string(d)); err == nil && info.Mode()&fs.ModeSocket != 0 && root == "" {
		return "" // The kernel's log is about another TPM.
	}
	return filepath.Join(root, "/sys/kernel/security/tpm"+number, "binary_bios_measurements")
}

// readStart returns the first bytes of a file.
func readStart(ctx context.Context, path string, limit int64) ([]byte, error) {
	return evidence.ReadFile(ctx, path, func(path string) ([]byte, error) {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return io.ReadAll(io.LimitReader(file, limit))
	})
}

// Measurement is what a machine would prove under a grant with quote.
type Measurement struct {
	BootClaims
	// Claims also has the claims of the TPM's first endorsement key, except those that come from its certificate.
	Claims rule.Claims
}

// Measure returns the claims that a server would derive from the TPM's PCRs and the event log. It fails if a server
// would refuse the log.
func (d Device) Measure(ctx context.Context, sources evidence.Sources) (Measurement, error) {
	ctx, cancel := context.WithTimeout(ctx, useTimeout)
	defer cancel()

	eks, err := d.Identify(ctx)
	if err != nil {
		return Measurement{}, err
	}
	var values pcrValues
	err = d.use(ctx, func(t transport.TPM) (err error) {
		values, err = readPCRs(t)
		return err
	})
	if err != nil {
		return Measurement{}, err
	}
	log, err := d.readBootLog(ctx, sources)
	if err != nil {
		return Measurement{}, err
	}

	boot, refusal := log.claims(values)
	if refusal != nil {
		return Measurement{}, api.Errorf(api.CodeInvalid, "a server would refuse this machine, because %s",
			refusal.Message).WithHint(eventLogHint)
	}
	all := claims{EKHash: eks[0].Hash, EKType: eks[0].Type, BootClaims: boot}
	return Measurement{BootClaims: boot, Claims: rule.ClaimsOf(all)}, nil
}

// AsksForQuote reports whether the first challenge of a tpm grant asks for a quote.
func AsksForQuote(q evidence.Question) bool {
	asked, err := evidence.Decode[params](q)
	return err == nil && asked.Quote
}
