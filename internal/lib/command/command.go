// Package command runs a program that a user gave in a flag, such as a hook or a command that prints a JWT.
//
// No shell is involved. [Parse] splits the flag into words once, and [Command.Replace] fills in placeholders inside the
// words. So a value from a server can never add an argument or run another command.
package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/shlex"
)

const (
	// MaxOutput is how many bytes are kept of a program's standard output, and also of its standard error.
	MaxOutput = 128 << 10
	// pipeWait limits the wait for more output after the program has exited. A child process that the program left
	// running may keep the pipes open.
	pipeWait = time.Second
)

// Command is a program and its arguments.
type Command []string

// Parse splits a line into words by the quoting rules of a shell. It does not expand variables or wildcards.
func Parse(line string) (Command, error) {
	words, err := shlex.Split(line)
	if err != nil {
		return nil, errors.New("a quote is not closed, or the command ends in a backslash")
	}
	if len(words) == 0 {
		return nil, errors.New("the command is empty")
	}
	return words, nil
}

// Replace returns the command with value in place of each placeholder. The value never splits into several words.
func (c Command) Replace(placeholder, value string) Command {
	words := make(Command, len(c))
	for i, word := range c {
		words[i] = strings.ReplaceAll(word, placeholder, value)
	}
	return words
}

// Run runs the program with env added to the environment, and returns its standard output. After the timeout, Run kills
// the program's whole process group. An error quotes the last line of standard error. It never quotes standard output,
// which may be a secret.
func (c Command) Run(ctx context.Context, timeout time.Duration, env ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it did not end within %s", timeout))
	defer cancel()

	var stdout, stderr limitedBuffer
	cmd := exec.CommandContext(ctx, c[0], c[1:]...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), isPrivate), env...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = pipeWait

	err := cmd.Run()
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return stdout.kept.Bytes(), nil
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist):
		return nil, fmt.Errorf("the program %s does not exist yet", c[0])
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%s was stopped: %w", c[0], context.Cause(ctx))
	default:
		return nil, fmt.Errorf("%s failed: %w%s", c[0], err, stderr.errorSuffix())
	}
}

// isPrivate reports whether an environment variable is meant only for the agent, and must be hidden from the program.
func isPrivate(variable string) bool {
	return strings.HasPrefix(variable, "MUSTER_TICKET=") || strings.HasPrefix(variable, "NOTIFY_SOCKET=")
}

// limitedBuffer keeps the first [MaxOutput] bytes that are written to it, and discards the rest.
type limitedBuffer struct{ kept bytes.Buffer }

func (b *limitedBuffer) Write(p []byte) (int, error) {
	room := MaxOutput - b.kept.Len()
	b.kept.Write(p[:min(len(p), room)])
	return len(p), nil
}

// errorSuffix returns ": " and the last line of the buffer, or "" if the buffer is blank.
func (b *limitedBuffer) errorSuffix() string {
	all := strings.TrimSpace(b.kept.String())
	if all == "" {
		return ""
	}
	lastLine := all[strings.LastIndexByte(all, '\n')+1:]
	return fmt.Sprintf(": %.300s", lastLine)
}
