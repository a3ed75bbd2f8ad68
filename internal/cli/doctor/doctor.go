// Package doctor has the checks that `muster doctor` runs on the local machine, whether it is a server or a node.
//
// Each check adds its results to a [findings.List], and a failed check says how to fix the problem. The checks that
// need the server's own state run in the server, and the command fetches their results from the admin API.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/lib/proxyenv"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// maxClockSkew is the largest difference between clocks that the verifier of a JWT allows.
const maxClockSkew = time.Minute

// CheckAddresses tries a TLS handshake with each of a server's addresses, and reports whether at least one succeeded.
// In that case, the addresses that failed are recorded as warnings, and not as failures.
//
// others are the addresses of other servers that share the store. They are checked in the same way, but reaching one of
// them does not count as reaching the server.
func CheckAddresses(
	ctx context.Context, results *findings.List, addresses []string, pins api.Pins, others ...string,
) bool {
	all := slices.Concat(addresses, others)
	errs := make([]error, len(all))
	var handshakes sync.WaitGroup
	for i, address := range all {
		handshakes.Go(func() { errs[i] = handshake(ctx, address, pins) })
	}
	handshakes.Wait()

	firstResult := len(results.Checks)
	for i, address := range all {
		recordHandshake(results, address, errs[i])
	}

	reached := slices.Contains(errs[:len(addresses)], nil)
	if reached {
		downgradeFailures(results.Checks[firstResult:])
	}
	return reached
}

// handshake connects to an address with a temporary key, and verifies the server's pin.
func handshake(ctx context.Context, address string, pins api.Pins) error {
	key, err := pki.NewKey()
	if err != nil {
		return err
	}
	return transport.Probe(ctx, address, pins, key)
}

// recordHandshake records the result of a handshake. A failure is recorded under its most likely cause.
func recordHandshake(results *findings.List, address string, err error) {
	firstHop, proxy, proxyErr := proxyenv.FirstHop(address)
	if err == nil {
		if proxy != nil {
			results.Pass("proxy", "%s leads to %s", firstHop, address)
		}
		results.Pass("address", "%s answers", address)
		results.Pass("pin", "%s has the expected pin", address)
		return
	}

	_, wrongPin := errors.AsType[*transport.PinError](err)
	err = fmt.Errorf("%s: %w", address, err)
	switch {
	case wrongPin:
		results.Fail("pin", err, "exempt this address from any proxy or firewall that inspects TLS; "+
			"or, if the server was reinstalled or its root was rotated, use its new ticket or admin.yaml")
	case proxy != nil || proxyErr != nil:
		results.Fail("proxy", err,
			"correct HTTPS_PROXY, make the proxy allow CONNECT to this port, or add the host to NO_PROXY")
	default:
		results.Fail("address", err,
			"check that the server is running, its --listen and --advertise, and the firewalls on the way")
	}
}

func downgradeFailures(checks []api.Check) {
	for i := range checks {
		if checks[i].Verdict == api.VerdictFail {
			checks[i].Verdict = api.VerdictWarn
		}
	}
}

// CheckClock checks that this machine's clock agrees with the server's clock.
func CheckClock(results *findings.List, serverTime, localTime time.Time) {
	skew := localTime.Sub(serverTime).Round(time.Second)
	if skew.Abs() > maxClockSkew {
		err := fmt.Errorf("this machine's clock differs from the server's by %s", skew)
		results.Fail("clock", err, "set up NTP on both machines")
		return
	}
	results.Pass("clock", "it differs from the server's by %s", skew)
}

// CheckFileModes checks that other users can neither read the files under dir, nor change anything there.
func CheckFileModes(results *findings.List, dir string) {
	var exposed []string
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if info, err := os.Stat(path); err == nil && isExposed(info.Mode()) {
			exposed = append(exposed, path)
		}
		return nil
	})

	switch {
	case err != nil:
		results.Fail("file modes", err, "run muster doctor as the user that owns "+dir)
	case len(exposed) > 0:
		problem := fmt.Errorf("other users can read or change %s", display.ShortList(exposed))
		results.Fail("file modes", problem, "run `chmod -R go-rwx "+display.ShellQuote(dir)+"`")
	default:
		results.Pass("file modes", "only the owner can read or change the files in %s", dir)
	}
}

// isExposed reports whether a mode gives too much to the group or to other users. They may list a directory.
func isExposed(mode fs.FileMode) bool {
	othersCanWrite := mode&0o022 != 0
	othersCanRead := mode&0o044 != 0
	return othersCanWrite || (othersCanRead && mode.IsRegular())
}
