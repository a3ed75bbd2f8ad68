package lab

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const (
	// sandboxEnv tells the inner process which kind of sandbox it is in.
	sandboxEnv                = "LAB_SANDBOX"
	isolatedKind, sharingKind = "isolated", "shared"

	// The addresses of the machine that the control plane and muster run on.
	// They lie in the range for benchmarks, and only the sandbox routes them.
	APIServerIP = "198.18.255.254"
	MusterIP    = "198.18.255.253"
	// NodeNetwork holds the nodes' addresses.
	NodeNetwork = "198.18.0.0/17"
)

// Isolated reports whether the lab has namespaces of its own, which takes root.
func Isolated() bool { return os.Getenv(sandboxEnv) == isolatedKind }

// Main builds muster, and calls run in a second process, whose exit status it
// returns. However that one ends, also by Ctrl-C, all that it started ends
// with it, and its temporary files are removed.
//
// As root, the process gets its own network, with no route out, and its own
// mounts and process IDs, so the kernel does most of the cleaning up.
func Main(run func() int) int {
	if os.Getenv(sandboxEnv) == "" {
		status, err := supervise()
		if err != nil {
			fmt.Fprintln(os.Stderr, "lab:", err)
			return 1
		}
		return status
	}
	if Isolated() {
		if err := furnish(); err != nil {
			fmt.Fprintln(os.Stderr, "lab:", err)
			return 1
		}
	}
	return run()
}

func supervise() (status int, err error) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	dir, err := os.MkdirTemp("", "muster-lab-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, removeSandbox(dir)) }()

	build := exec.Command("go", "build", "-o", filepath.Join(dir, "bin", "muster"), "github.com/muster-k8s/muster/cmd/muster")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	if err := build.Run(); err != nil {
		return 0, fmt.Errorf("cannot build muster: %w", err)
	}
	path := strings.Join([]string{filepath.Join(dir, "bin"), filepath.Join(toolsDir(), "bin"), os.Getenv("PATH"), "/usr/sbin", "/sbin"}, ":")
	if err := errors.Join(os.Setenv("PATH", path), os.Setenv("TMPDIR", dir)); err != nil {
		return 0, err
	}

	runtime.LockOSThread() // Pdeathsig follows the thread
	inner, err := startInner()
	if err != nil {
		return 0, err
	}
	go func() {
		<-signals
		_ = inner.Process.Kill() // it may have ended already
	}()
	_ = inner.Wait() // the status says it all
	if status = inner.ProcessState.ExitCode(); status < 0 {
		status = 130
	}
	return status, nil
}

func startInner() (*exec.Cmd, error) {
	start := func(kind string, namespaces uintptr) (*exec.Cmd, error) {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		args := append([]string{self}, os.Args[1:]...)
		if namespaces != 0 {
			// Process 1 has to reap orphans, or a node's namespaces never end. A shell does.
			args = append([]string{"sh", "-c", `"$@"; exit`, "init"}, args...)
		}
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdout, os.Stderr, append(cleanEnv(), sandboxEnv+"="+kind)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, Pdeathsig: syscall.SIGKILL}
		return cmd, cmd.Start()
	}
	if os.Geteuid() == 0 && Missing("ip") == nil {
		if cmd, err := start(isolatedKind, syscall.CLONE_NEWNET|syscall.CLONE_NEWNS|syscall.CLONE_NEWPID); err == nil {
			return cmd, nil
		}
	}
	return start(sharingKind, 0)
}

// cleanEnv leaves out what would point a program at something outside the lab.
func cleanEnv() (env []string) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		if !strings.HasPrefix(name, "MUSTER_") && !strings.HasSuffix(name, "_PROXY") && name != "KUBECONFIG" && name != "NOTIFY_SOCKET" {
			env = append(env, variable)
		}
	}
	return env
}

// toolsDir is where scripts/tools.sh installs.
func toolsDir() string {
	cache, _ := os.UserCacheDir()
	return cmp.Or(os.Getenv("LAB_TOOLS"), filepath.Join(cache, "muster", "tools"))
}

// furnish sets up the new namespaces, from inside.
func furnish() error {
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := syscall.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return err
	}
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader("link set lo up\naddr replace " + APIServerIP + "/32 dev lo\naddr replace " + MusterIP + "/32 dev lo\n")
	if out, err := ip.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

func removeSandbox(dir string) (err error) {
	states, _ := filepath.Glob(filepath.Join(dir, "node-*")) // the pattern is sound
	for _, state := range states {
		removeCgroups(state)
	}
	// Without namespaces, a program that was just killed may still be writing.
	for range 20 {
		if err = os.RemoveAll(dir); err == nil {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	return err
}
