// Package doctor has the checks that `muster doctor` runs on its own machine.
package doctor

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/findings"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// maxSkew is as much as a JWT's verifier allows.
const maxSkew = time.Minute

// Reach tries each address by itself, and reports whether one leads to the
// server. While one does, the faults of the rest are only warnings. The others
// are those of other servers, which are tried too, and do not stand in for it.
func Reach(ctx context.Context, f *findings.List, addresses []string, pin api.Pin, others ...string) (reached bool) {
	wanted := len(addresses)
	addresses = slices.Concat(addresses, others)
	errs, first := make([]chan error, len(addresses)), len(f.Checks)
	for i, address := range addresses {
		errs[i] = make(chan error, 1)
		go func() { errs[i] <- shakeHands(ctx, address, pin) }()
	}
	for i, address := range addresses {
		err := <-errs[i]
		hop, proxy, proxyErr := transport.FirstHop(address)
		_, otherPin := errors.AsType[*transport.PinError](err)
		switch reached = reached || err == nil && i < wanted; {
		case err == nil && proxy != nil:
			f.Pass("proxy", "%s leads to %s", hop, address)
			fallthrough
		case err == nil:
			f.Pass("address", "%s answers", address)
			f.Pass("pin", "%s has the right one", address)
		case otherPin:
			f.Fail("pin", fmt.Errorf("%s: %w", address, err), "exempt this address from whatever inspects TLS; or, if the server was set up anew, use its new ticket or admin.yaml")
		case proxy != nil || proxyErr != nil:
			f.Fail("proxy", fmt.Errorf("%s: %w", address, err), "correct HTTPS_PROXY, have the proxy allow CONNECT to this port, or add the host to NO_PROXY")
		default:
			f.Fail("address", fmt.Errorf("%s: %w", address, err), "check that the server runs, its --listen and --advertise, and the firewalls on the way")
		}
	}
	for i := first; reached && i < len(f.Checks); i++ {
		if f.Checks[i].Verdict == api.VerdictFail {
			f.Checks[i].Verdict = api.VerdictWarn
		}
	}
	return reached
}

func shakeHands(ctx context.Context, address string, pin api.Pin) error {
	key, err := pki.NewKey()
	var config *tls.Config
	if err == nil {
		config, err = transport.ClientConfig(pin, key)
	}
	if err != nil {
		return err
	}
	conn, err := transport.DialTLS(ctx, address, config)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Clock compares this machine's with the server's.
func Clock(f *findings.List, server, here time.Time) {
	if skew := here.Sub(server).Round(time.Second); skew.Abs() > maxSkew {
		f.Fail("clock", fmt.Errorf("this machine's clock differs from the server's by %s", skew), "set up NTP on both")
	} else {
		f.Pass("clock", "it differs from the server's by %s", skew)
	}
}

// Modes looks for a file in the directory that others can read, or anything that they can write.
func Modes(f *findings.List, dir string) {
	var open []string
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if info, err := os.Stat(path); err == nil && (info.Mode()&0o022 != 0 || info.Mode().IsRegular() && info.Mode()&0o044 != 0) {
			open = append(open, path)
		}
		return nil
	})
	switch {
	case err != nil:
		f.Fail("file modes", err, "run muster doctor as the user that owns "+dir)
	case open != nil:
		f.Fail("file modes", fmt.Errorf("other users can read or change %s", display.Some(open)), "run `chmod -R go-rwx "+display.ShellQuote(dir)+"`")
	default:
		f.Pass("file modes", "only its owner can read or change what is in %s", dir)
	}
}
