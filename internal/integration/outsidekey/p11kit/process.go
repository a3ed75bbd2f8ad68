// Package p11kit calls a PKCS #11 module without loading it into this process.
//
// A module is a shared library, which a static binary cannot load. So [Start] runs `p11-kit remote MODULE` as a child
// process, and a [Client] sends it PKCS #11 calls over its standard input and output. A module that crashes or hangs
// then affects only the child. The PIN travels over the pipe, and never appears in an argument.
//
// The package has only the calls that muster needs. It uses version 0 of p11-kit's protocol, which is defined by
// rpc-message.h and rpc-transport.c in p11-kit's source.
package p11kit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
)

// Program is the program that loads modules.
const Program = "p11-kit"

const (
	protocolVersion = 0
	handshake       = "PRIVATE-GNOME-KEYRING-PKCS11-PROTOCOL-V-1"
	headerBytes     = 12
	maxAnswerBytes  = 64 << 10
	maxStderrBytes  = 500
	// exitWait is how long [Client.Close] waits for each step of the child's exit.
	exitWait = time.Second
)

// ErrCannotLoad is wrapped by the error for a file that p11-kit could not load as a module.
var ErrCannotLoad = errors.New("p11-kit cannot load the module")

// Client is a child process that has loaded one module. It is not safe for concurrent use. After any error that is not
// a [ReturnValue], the caller must close it.
type Client struct {
	process   *os.Process
	requests  *os.File
	responses *os.File
	exited    chan struct{}
	stderr    firstBytes

	// lastCall numbers the calls. A response repeats the number of its request.
	lastCall uint32
	// broken is set once the pipes may be in the middle of a message.
	broken bool
	// omitsParameter is set if this p11-kit expects no empty parameter after a mechanism. See [Client.begin].
	omitsParameter bool
}

// Start loads and initializes the module at an absolute path. The child outlives ctx.
func Start(ctx context.Context, module string) (*Client, error) {
	c, err := startProcess(module)
	if err != nil {
		return nil, err
	}

	err = c.exchange(ctx, []byte{protocolVersion}, func() error {
		_, err := io.ReadFull(c.responses, make([]byte, 1))
		return err
	})
	if err != nil {
		c.Close()
		if ctx.Err() != nil {
			return nil, err
		}
		// The child has not seen a PIN yet, so its output is safe to show.
		return nil, fmt.Errorf("%w: %s", ErrCannotLoad, cmp.Or(c.stderr.String(), err.Error()))
	}

	const noReservedArgument = 0
	arguments := message{}.bytes([]byte(handshake)).byte(noReservedArgument).bytes([]byte{0})
	if _, err := c.call(ctx, initialize, arguments); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func startProcess(module string) (*Client, error) {
	childIn, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childIn.Close()
	responses, childOut, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, requests.Close())
	}
	defer childOut.Close()

	c := &Client{requests: requests, responses: responses, exited: make(chan struct{})}
	cmd := exec.Command(Program, "remote", "--verbose", module)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = childIn, childOut, &c.stderr
	// A module takes its settings from variables such as SOFTHSM2_CONF. It has no use for muster's own.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "MUSTER_") })
	cmd.WaitDelay = exitWait
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, requests.Close(), responses.Close())
	}

	c.process = cmd.Process
	go func() {
		defer close(c.exited)
		_ = cmd.Wait() // A child that has failed shows as a closed pipe.
	}()
	return c, nil
}

// Close ends the child. It first lets the module release its sessions, if the module still answers.
func (c *Client) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), exitWait)
	defer cancel()
	_, _ = c.call(ctx, finalize, nil) // The child is killed whatever it answers.

	_ = c.process.Kill() // This fails only if the child has already exited.
	_ = c.requests.Close()
	_ = c.responses.Close()
	select {
	case <-c.exited:
	case <-time.After(exitWait): // A process that is stuck in a driver cannot exit yet.
	}
}

// call makes one PKCS #11 call, and returns its results.
func (c *Client) call(ctx context.Context, f function, arguments message) (*answer, error) {
	const noOptions = 0
	c.lastCall++
	body := append(message{}.uint32(f.id).counted([]byte(f.arguments)), arguments...)
	request := message{}.uint32(c.lastCall).uint32(noOptions).counted(body)
	defer clear(request) // It may hold the PIN.

	var response []byte
	err := c.exchange(ctx, request, func() (err error) {
		response, err = readResponse(c.responses, c.lastCall)
		return err
	})
	if err != nil {
		return nil, err
	}
	return parseResponse(f, response)
}

// exchange writes a request and calls read, and interrupts both when ctx ends.
func (c *Client) exchange(ctx context.Context, request []byte, read func() error) error {
	if c.broken {
		return errors.New("the connection to p11-kit has failed")
	}
	stop := context.AfterFunc(ctx, func() {
		_ = c.requests.SetDeadline(time.Now()) // These fail only if the pipes are closed.
		_ = c.responses.SetDeadline(time.Now())
	})

	_, err := c.requests.Write(request)
	if err == nil {
		err = read()
	}

	interrupted := !stop()
	c.broken = interrupted || err != nil
	switch {
	case interrupted:
		return fmt.Errorf("the PKCS #11 module did not answer in time: %w", ctx.Err())
	case err != nil && !errors.Is(err, errMalformed):
		return errors.New("the p11-kit process that runs the PKCS #11 module has exited")
	}
	return err
}

// readResponse returns the body of the response to the call with the given number.
func readResponse(r io.Reader, call uint32) ([]byte, error) {
	header := answer{rest: make([]byte, headerBytes)}
	if _, err := io.ReadFull(r, header.rest); err != nil {
		return nil, err
	}
	answered, optionBytes, bodyBytes := header.uint32(), header.uint32(), header.uint32()
	if answered != call || optionBytes > maxAnswerBytes || bodyBytes > maxAnswerBytes {
		return nil, errMalformed
	}

	content := make([]byte, optionBytes+bodyBytes)
	_, err := io.ReadFull(r, content)
	return content[optionBytes:], err
}

func parseResponse(f function, body []byte) (*answer, error) {
	const failure = 0
	a := &answer{rest: body}
	id, results := a.uint32(), string(a.counted())
	if id == failure {
		value := ReturnValue(a.ulong())
		if a.err == nil {
			return nil, fmt.Errorf("%s returned %w", f.name, value)
		}
	}
	if a.err != nil || id != f.id || results != f.results {
		return nil, errMalformed
	}
	return a, nil
}

// firstBytes keeps the start of what is written to it.
type firstBytes struct {
	mu   sync.Mutex
	kept []byte
}

func (f *firstBytes) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.kept = append(f.kept, p[:min(len(p), maxStderrBytes-len(f.kept))]...)
	return len(p), nil
}

// String returns the text on one line.
func (f *firstBytes) String() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Join(strings.Fields(string(f.kept)), " ")
}
