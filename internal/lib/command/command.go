// Package command runs a program that a user named in a flag, without a shell.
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
	// MaxOutput limits what is kept of each of a program's two outputs.
	MaxOutput = 128 << 10
	// pipeWait bounds the wait for a child that the program left running.
	pipeWait = time.Second
)

// Command is a program and its arguments.
type Command []string

// Parse splits a line into words by a shell's rules of quoting, and expands nothing.
func Parse(line string) (Command, error) {
	words, err := shlex.Split(line)
	if err != nil {
		return nil, errors.New("a quote is not closed, or it ends in a backslash")
	}
	if len(words) == 0 {
		return nil, errors.New("it names no program")
	}
	return words, nil
}

// Replace substitutes value within each word, so it can never become more words.
func (c Command) Replace(placeholder, value string) Command {
	words := make(Command, len(c))
	for i, word := range c {
		words[i] = strings.ReplaceAll(word, placeholder, value)
	}
	return words
}

// Run runs the program with env added, and returns its standard output. At the
// timeout it kills the program and all that it started. An error quotes the
// end of standard error, and never standard output, which may be a secret.
func (c Command) Run(ctx context.Context, timeout time.Duration, env ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it did not end within %s", timeout))
	defer cancel()

	var stdout, stderr capped
	cmd := exec.CommandContext(ctx, c[0], c[1:]...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), isPrivate), env...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = pipeWait

	switch err := cmd.Run(); {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return stdout.kept.Bytes(), nil
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist):
		return nil, fmt.Errorf("the program %s does not exist yet", c[0])
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%s was stopped: %w", c[0], context.Cause(ctx))
	default:
		return nil, fmt.Errorf("%s failed: %w%s", c[0], err, stderr.lastLine())
	}
}

// isPrivate matches the variables that are for the agent alone.
func isPrivate(variable string) bool {
	return strings.HasPrefix(variable, "MUSTER_TICKET=") || strings.HasPrefix(variable, "NOTIFY_SOCKET=")
}

// capped keeps the first MaxOutput bytes, and drops the rest.
type capped struct{ kept bytes.Buffer }

func (c *capped) Write(p []byte) (int, error) {
	c.kept.Write(p[:min(len(p), MaxOutput-c.kept.Len())])
	return len(p), nil
}

func (c *capped) lastLine() string {
	all := strings.TrimSpace(c.kept.String())
	if all == "" {
		return ""
	}
	return fmt.Sprintf(": %.300s", all[strings.LastIndexByte(all, '\n')+1:])
}
