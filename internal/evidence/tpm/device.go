package tpm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"sync"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
)

// Device is the path of a TPM's device, or of its Unix socket.
type Device string

// Default is the kernel's resource manager for the first TPM.
const Default Device = "/dev/tpmrm0"

const (
	// useTimeout limits one use of the TPM. It is long enough for a slow TPM to generate an RSA key.
	useTimeout = 2 * time.Minute
	// keyTimeout limits one use of the member key.
	keyTimeout = 10 * time.Second

	// handleTypeShift is the position of the byte that holds the type of a TPM handle.
	handleTypeShift = 24
)

// deviceLock lets this process use only one TPM connection at a time. /dev/tpm0 and sockets do not allow more.
var deviceLock sync.Mutex

// use opens the TPM, runs job, and closes the TPM. It may run job twice. A job must unload everything that it loads,
// and must not change anything that is persistent.
func (d Device) use(ctx context.Context, job func(transport.TPM) error) error {
	deviceLock.Lock()
	defer deviceLock.Unlock()
	ctx, cancel := context.WithTimeout(ctx, useTimeout)
	defer cancel()

	conn, err := d.open(ctx)
	if err != nil {
		return fmt.Errorf("cannot open the TPM: %w; --tpm takes its device, such as %s, or its socket", err, Default)
	}
	defer conn.Close()
	// TPM commands do not take a context, so closing the connection is the only way to interrupt one.
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()

	t := transport.FromReadWriter(conn)
	err = job(t)
	if errors.Is(err, tpm2.TPMRCObjectMemory) || errors.Is(err, tpm2.TPMRCSessionMemory) {
		// Without a resource manager, the objects of a killed process stay loaded and fill the TPM's memory.
		flushAll(t)
		err = job(t)
	}

	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		err = errors.New("it does not answer")
	case errors.Is(err, tpm2.TPMRCBadAuth):
		err = fmt.Errorf("%w; muster needs a TPM without an owner or endorsement password", err)
	}
	return fmt.Errorf("the TPM at %s: %w", d, err)
}

func (d Device) open(ctx context.Context) (io.ReadWriteCloser, error) {
	info, err := os.Stat(string(d))
	switch {
	case err != nil:
		return nil, err
	case info.Mode()&fs.ModeSocket != 0:
		return new(net.Dialer).DialContext(ctx, "unix", string(d))
	case info.Mode()&fs.ModeCharDevice != 0:
		return os.OpenFile(string(d), os.O_RDWR, 0)
	}
	return nil, fmt.Errorf("%s is neither a device nor a socket", d)
}

// loadedKey is a key in the TPM's memory.
type loadedKey struct {
	tpm2.NamedHandle
	public *tpm2.TPMTPublic
}

// createPrimary derives a key from the seed of a hierarchy, and loads it. The same seed and template always give the
// same key.
func createPrimary(t transport.TPM, hierarchy tpm2.TPMHandle, template tpm2.TPMTPublic) (loadedKey, error) {
	created, err := tpm2.CreatePrimary{PrimaryHandle: hierarchy, InPublic: tpm2.New2B(template)}.Execute(t)
	if err != nil {
		return loadedKey{}, err
	}
	public, err := created.OutPublic.Contents()
	return loadedKey{tpm2.NamedHandle{Handle: created.ObjectHandle, Name: created.Name}, public}, err
}

// unload frees the memory of a transient key. It does nothing to a persistent key.
func (k loadedKey) unload(t transport.TPM) {
	if tpm2.TPMHT(k.Handle>>handleTypeShift) == tpm2.TPMHTTransient {
		flush(t, k.Handle)
	}
}

// flush ignores a failure, because flushAll frees what is left when the TPM's memory runs out.
func flush(t transport.TPM, handle tpm2.TPMHandle) {
	_, _ = tpm2.FlushContext{FlushHandle: handle}.Execute(t)
}

// flushAll frees every transient object and every loaded session.
func flushAll(t transport.TPM) {
	for _, handleType := range []tpm2.TPMHT{tpm2.TPMHTTransient, tpm2.TPMHTHMACSession} {
		listing, err := tpm2.GetCapability{
			Capability:    tpm2.TPMCapHandles,
			Property:      uint32(handleType) << handleTypeShift,
			PropertyCount: 64,
		}.Execute(t)
		if err != nil {
			continue
		}
		loaded, err := listing.CapabilityData.Data.Handles()
		if err != nil {
			continue
		}
		for _, handle := range loaded.Handle {
			flush(t, handle)
		}
	}
}
