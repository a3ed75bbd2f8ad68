// Package tpm is the evidence of a TPM 2.0, and the member key that lives in one.
//
// The server encrypts a secret to the TPM's endorsement key (EK), for the name
// of the member key. A name covers a key's attributes, and a TPM releases the
// secret only while it holds the private parts of both. So the answer shows
// that this TPM made the member key, and will never let it out.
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
	// useTimeout allows for a slow TPM that has to make an RSA key.
	useTimeout = 2 * time.Minute
	// keyTimeout bounds one use of the member key.
	keyTimeout = 10 * time.Second
)

// inUse is for /dev/tpm0 and sockets, which serve one user at a time.
var inUse sync.Mutex

// use opens the TPM for the length of one job. Nothing is left in the TPM, and
// nothing that lasts is changed.
func (d Device) use(ctx context.Context, job func(transport.TPM) error) error {
	inUse.Lock()
	defer inUse.Unlock()
	ctx, cancel := context.WithTimeout(ctx, useTimeout)
	defer cancel()
	conn, err := d.open(ctx)
	if err != nil {
		return fmt.Errorf("cannot open the TPM: %w; --tpm takes its device, such as %s, or its socket", err, Default)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	t := transport.FromReadWriter(conn)
	if err = job(t); errors.Is(err, tpm2.TPMRCObjectMemory) || errors.Is(err, tpm2.TPMRCSessionMemory) {
		// Without a resource manager, what a killed process had loaded stays.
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

// object is a key that is loaded.
type object struct {
	tpm2.NamedHandle
	public *tpm2.TPMTPublic
}

// derive loads the key that a hierarchy's seed and a template always give.
func derive(t transport.TPM, hierarchy tpm2.TPMHandle, template tpm2.TPMTPublic) (object, error) {
	created, err := tpm2.CreatePrimary{PrimaryHandle: hierarchy, InPublic: tpm2.New2B(template)}.Execute(t)
	if err != nil {
		return object{}, err
	}
	public, err := created.OutPublic.Contents()
	return object{tpm2.NamedHandle{Handle: created.ObjectHandle, Name: created.Name}, public}, err
}

func (o object) unload(t transport.TPM) {
	if tpm2.TPMHT(o.Handle>>24) == tpm2.TPMHTTransient {
		flush(t, o.Handle)
	}
}

func flush(t transport.TPM, handle tpm2.TPMHandle) {
	_, _ = tpm2.FlushContext{FlushHandle: handle}.Execute(t) // flushAll gets what this leaves
}

func flushAll(t transport.TPM) {
	for _, kind := range []tpm2.TPMHT{tpm2.TPMHTTransient, tpm2.TPMHTHMACSession} {
		listing, err := tpm2.GetCapability{Capability: tpm2.TPMCapHandles, Property: uint32(kind) << 24, PropertyCount: 64}.Execute(t)
		if err != nil {
			continue
		}
		if loaded, err := listing.CapabilityData.Data.Handles(); err == nil {
			for _, handle := range loaded.Handle {
				flush(t, handle)
			}
		}
	}
}
