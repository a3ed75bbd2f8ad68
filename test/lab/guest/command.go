package guest

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/muster-k8s/muster/test/lab"
)

const (
	// connectTimeout bounds one attempt to reach a guest that may be booting or shutting down.
	connectTimeout = 20 * time.Second
	// pollInterval is the pause between two checks. Each check takes processor time from the guest.
	pollInterval = 2 * time.Second
)

// Try runs a shell script as root, and does not fail the test if the script fails. The script stops at its first
// command that fails.
func (g *Guest) Try(script string) lab.Result { return g.exec(script, "", Timeout) }

// Run runs a shell script that must succeed, and returns its output, trimmed.
func (g *Guest) Run(t lab.T, script string) string {
	t.Helper()
	result := g.Try(script)
	if result.Err != nil {
		t.Fatalf("%v", result.Err)
	}
	return strings.TrimSpace(result.Stdout)
}

// Await runs a shell script until it succeeds with want in its output.
func (g *Guest) Await(t lab.T, script, want string) {
	t.Helper()
	Await(t, fmt.Sprintf("%q from the guest", want), func() error {
		result := g.Try(script)
		if result.Err == nil && !strings.Contains(result.Stdout, want) {
			return fmt.Errorf("%s printed %q", script, result.Stdout)
		}
		return result.Err
	})
}

// Await is like [lab.Await], for a condition that depends on a guest. It gives up after [Timeout].
func Await(t lab.T, what string, check func() error) {
	t.Helper()
	lab.AwaitWithin(t, Timeout, what, func() error {
		err := check()
		if err != nil {
			time.Sleep(pollInterval)
		}
		return err
	})
}

// WriteFile writes a file that only root can read, and creates its parent directories.
func (g *Guest) WriteFile(t lab.T, path, content string) {
	t.Helper()
	script := "install -D -m 600 /dev/stdin " + quote(path)
	if result := g.exec(script, content, Timeout); result.Err != nil {
		t.Fatalf("%v", result.Err)
	}
}

// quote returns the text as one word of a shell command.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// exec runs a script. If the script takes longer than the limit, exec closes the connection to the guest.
func (g *Guest) exec(script, stdin string, limit time.Duration) lab.Result {
	client := g.ssh
	if client == nil {
		return lab.Result{Status: -1, Err: errors.New("the guest is not connected")}
	}
	timer := time.AfterFunc(limit, func() { _ = client.Close() }) // The session then returns an error.

	var stdout, stderr bytes.Buffer
	session, err := client.NewSession()
	if err == nil {
		defer session.Close()
		session.Stdin, session.Stdout, session.Stderr = strings.NewReader(stdin), &stdout, &stderr
		err = session.Run("set -e\n" + script)
	}
	if !timer.Stop() {
		err = fmt.Errorf("it did not finish within %s", limit)
	}

	result := lab.Result{Stdout: stdout.String(), Stderr: stderr.String()}
	if err != nil {
		result.Status = -1
		result.Err = fmt.Errorf("in the guest: %s: %w\n%s%s", script, err, &stdout, &stderr)
	}
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		result.Status = exit.ExitStatus()
	}
	return result
}

// connect replaces the connection to the guest's SSH server.
func (g *Guest) connect() error {
	g.disconnect()
	address := net.JoinHostPort(IP, "22")
	conn, err := net.DialTimeout("tcp", address, pollInterval)
	if err != nil {
		return err
	}
	timer := time.AfterFunc(connectTimeout, func() { _ = conn.Close() }) // The handshake then returns an error.
	defer timer.Stop()

	config := &ssh.ClientConfig{
		User:            "root",
		HostKeyCallback: ssh.InsecureIgnoreHostKey(), //nolint:gosec // The guest is alone on the tap device.
		// The emulated processor has no instructions for AES, so this is its fastest cipher.
		Config: ssh.Config{Ciphers: []string{ssh.CipherChaCha20Poly1305}},
	}
	clientConn, channels, requests, err := ssh.NewClientConn(conn, address, config)
	if err != nil {
		return err
	}
	g.ssh = ssh.NewClient(clientConn, channels, requests)
	return nil
}

func (g *Guest) disconnect() {
	if g.ssh != nil {
		_ = g.ssh.Close() // The guest may have closed the connection already.
		g.ssh = nil
	}
}
