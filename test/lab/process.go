package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Command is a program to run.
type Command struct {
	Args  []string
	Env   []string
	Stdin string
	// Node is the machine that runs the program. If it is nil, the control plane's machine does.
	Node *Node
}

// Cmd returns a command with the given program and arguments.
func Cmd(args ...string) Command { return Command{Args: args} }

// With returns the command with more arguments.
func (c Command) With(args ...string) Command {
	c.Args = append(c.Args[:len(c.Args):len(c.Args)], args...)
	return c
}

// Input returns the command with a standard input.
func (c Command) Input(stdin string) Command {
	c.Stdin = stdin
	return c
}

func (c Command) build(ctx context.Context) *exec.Cmd {
	args := c.Args
	if c.Node != nil {
		// `ip netns exec` would remount /sys, and hide the cgroups.
		args = append([]string{"nsenter", "--target", c.Node.pid(), "--net", "--mount", "--pid", "--uts"}, args...)
	}
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append(os.Environ(), c.Env...)
	cmd.Stdin = strings.NewReader(c.Stdin)

	// The program gets its own process group, so that cancelling it also kills its children.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	return cmd
}

// Result is the outcome of a command.
type Result struct {
	Stdout, Stderr string
	Status         int
	// Err is set unless the status is zero, and quotes standard error.
	Err error
}

// Try runs the command until it exits, and does not fail the test if the command fails.
func (c Command) Try() Result {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := c.build(ctx)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", strings.Join(c.Args, " "), err, &stderr)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode(), Err: err}
}

// Run runs a command that must succeed, and returns its output, trimmed.
func (c Command) Run(t T) string {
	t.Helper()
	result := c.Try()
	check(t, result.Err)
	return strings.TrimSpace(result.Stdout)
}

// Await runs the command until it succeeds with want in its output.
func (c Command) Await(t T, want string) {
	t.Helper()
	var pause time.Duration
	Await(t, fmt.Sprintf("%q from %s", want, strings.Join(c.Args, " ")), func() error {
		time.Sleep(pause)
		began := time.Now()
		result := c.Try()
		// Starting a program takes CPU time from other tests, so the slower the last run, the longer the pause.
		pause = min(2*time.Since(began), time.Second)
		if result.Err == nil && !strings.Contains(result.Stdout, want) {
			return fmt.Errorf("it printed %q", result.Stdout)
		}
		return result.Err
	})
}

// Process is a program that runs in the background.
type Process struct {
	command Command
	cmd     *exec.Cmd
	log     string
	ended   chan struct{}
}

// Start starts the command, and kills it when the test ends. If the test has failed, the last lines of the
// program's output are added to the test's log.
func (c Command) Start(t T) *Process {
	t.Helper()
	return c.start(t, 0)
}

func (c Command) start(t T, namespaces uintptr) *Process {
	t.Helper()
	ctx, kill := context.WithCancel(context.Background())
	p := &Process{command: c, cmd: c.build(ctx), log: filepath.Join(t.TempDir(), "log"), ended: make(chan struct{})}
	log, err := os.Create(p.log)
	check(t, err)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.cmd.SysProcAttr.Cloneflags = namespaces
	check(t, errors.Join(p.cmd.Start(), log.Close()))

	go func() {
		_ = p.cmd.Wait() // Process.Wait reports the exit status.
		close(p.ended)
	}()
	t.Cleanup(func() {
		kill()
		<-p.ended
		if t.Failed() {
			p.logTail(t)
		}
	})
	return p
}

// logTail adds the last lines of the process's output to the test's log.
func (p *Process) logTail(t T) {
	const tailLines = 25
	name := strings.Join(p.command.Args[:min(2, len(p.command.Args))], " ")
	lines := strings.Split(p.Log(), "\n")
	t.Logf("the log of %s ends:\n%s", name, strings.Join(lines[max(len(lines)-tailLines, 0):], "\n"))
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns all that the process has printed.
func (p *Process) Log() string {
	content, _ := os.ReadFile(p.log) // An unreadable log counts as empty.
	return string(content)
}

// AwaitLog waits for the process to print want.
func (p *Process) AwaitLog(t T, want string) {
	t.Helper()
	p.Await(t, fmt.Sprintf("%q in its log", want), func() error {
		if !strings.Contains(p.Log(), want) {
			return errors.New("the log does not contain that text")
		}
		return nil
	})
}

// Await is like the function [Await], but gives up if the process ends.
func (p *Process) Await(t T, what string, ready func() error) {
	t.Helper()
	Await(t, what, func() error {
		ended := p.Ended()
		err := ready()
		if err != nil && ended {
			t.Fatalf("%s ended during the wait for %s: %v", p.command.Args[0], what, err)
		}
		return err
	})
}

// Ended reports whether the process has exited.
func (p *Process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end, and returns its exit status.
func (p *Process) Wait(t T) int {
	t.Helper()
	select {
	case <-p.ended:
	case <-time.After(Timeout):
		t.Fatalf("%s did not exit within %s", p.command.Args[0], Timeout)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends a signal, and returns the exit status.
func (p *Process) Stop(t T, signal syscall.Signal) int {
	t.Helper()
	p.Signal(t, signal)
	return p.Wait(t)
}

// Kill sends SIGKILL, unless the process has exited. For a process on a node, use [Process.Signal] instead.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // Process.Wait reports whether the signal ended the process.
}

// Signal sends a signal.
func (p *Process) Signal(t T, signal syscall.Signal) {
	t.Helper()
	pid := p.cmd.Process.Pid
	if p.command.Node != nil {
		// nsenter does not forward signals, so the signal goes to its child. nsenter exits when the child does.
		// If there is no child yet, the signal goes to the whole process group.
		children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
		if child, err := strconv.Atoi(strings.TrimSpace(string(children))); err == nil {
			pid = child
		} else {
			pid = -pid
		}
	}
	if !p.Ended() {
		check(t, syscall.Kill(pid, signal))
	}
}
