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
	sandboxEnv = "LAB_SANDBOX"
	// An isolated sandbox has its own namespaces. A sharing sandbox uses the machine's.
	isolatedKind, sharingKind = "isolated", "shared"
)

// The addresses of the machine that the control plane and muster run on. They are in 198.18.0.0/15, which is reserved
// for benchmarks, and only the sandbox routes them.
const (
	APIServerIP = "198.18.255.254"
	MusterIP    = "198.18.255.253"
	// NodeNetwork holds the nodes' addresses.
	NodeNetwork = "198.18.0.0/17"
)

// Isolated reports whether the lab has namespaces of its own, which requires root.
func Isolated() bool { return os.Getenv(sandboxEnv) == isolatedKind }

// Main builds muster, calls run in a second process, and returns that process's exit status. When the second process
// exits for any reason, including Ctrl-C, every program that it started is killed and its temporary files are removed.
//
// As root, the second process gets its own network, with no route out, and its own mounts and process IDs. The kernel
// then does most of the cleaning up.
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
		if err := setUpNamespaces(); err != nil {
			fmt.Fprintln(os.Stderr, "lab:", err)
			return 1
		}
	}
	return run()
}

// supervise is the outer process. It creates the sandbox, runs the inner process in it, and removes the sandbox.
func supervise() (status int, err error) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	dir, err := os.MkdirTemp("", "muster-lab-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, removeSandbox(dir)) }()

	binDir := filepath.Join(dir, "bin")
	if err := buildMuster(binDir); err != nil {
		return 0, err
	}
	path := []string{binDir, filepath.Join(ToolsDir(), "bin"), os.Getenv("PATH"), "/usr/sbin", "/sbin"}
	if err := errors.Join(os.Setenv("PATH", strings.Join(path, ":")), os.Setenv("TMPDIR", dir)); err != nil {
		return 0, err
	}

	// Linux sends Pdeathsig when the thread that started the child exits, so this goroutine must keep its thread.
	runtime.LockOSThread()
	inner, err := startInner()
	if err != nil {
		return 0, err
	}
	go func() {
		<-signals
		_ = inner.Process.Kill() // The process may have exited already.
	}()
	_ = inner.Wait() // ProcessState has the exit status.

	status = inner.ProcessState.ExitCode()
	if status < 0 {
		status = 130 // A signal ended the process. Shells report Ctrl-C with this status.
	}
	return status, nil
}

func buildMuster(binDir string) error {
	const program = "github.com/muster-k8s/muster/cmd/muster"
	build := exec.Command("go", "build", "-o", filepath.Join(binDir, "muster"), program)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		return fmt.Errorf("cannot build muster: %w", err)
	}
	return nil
}

// startInner starts this program again. It gives the new process its own namespaces if the machine allows that.
func startInner() (*exec.Cmd, error) {
	start := func(kind string, namespaces uintptr) (*exec.Cmd, error) {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		args := append([]string{self}, os.Args[1:]...)
		if namespaces != 0 {
			// Process 1 must reap orphans, or a node's namespaces are never freed. A shell does that.
			args = append([]string{"sh", "-c", `"$@"; exit`, "init"}, args...)
		}
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		cmd.Env = append(cleanEnv(), sandboxEnv+"="+kind)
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

// cleanEnv returns the environment without the variables that would point a program at something outside the lab.
func cleanEnv() (env []string) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		pointsOutside := strings.HasPrefix(name, "MUSTER_") || strings.HasSuffix(name, "_PROXY") ||
			name == "KUBECONFIG" || name == "NOTIFY_SOCKET"
		if !pointsOutside {
			env = append(env, variable)
		}
	}
	return env
}

// ToolsDir is where scripts/tools.sh installs.
func ToolsDir() string {
	cache, _ := os.UserCacheDir()
	return cmp.Or(os.Getenv("LAB_TOOLS"), filepath.Join(cache, "muster", "tools"))
}

// setUpNamespaces runs in the inner process. It mounts /proc and gives the loopback interface the lab's addresses.
func setUpNamespaces() error {
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := syscall.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return err
	}
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader("link set lo up\n" +
		"addr replace " + APIServerIP + "/32 dev lo\n" +
		"addr replace " + MusterIP + "/32 dev lo\n")
	if out, err := ip.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

func removeSandbox(dir string) (err error) {
	states, _ := filepath.Glob(filepath.Join(dir, "node-*")) // The pattern is valid.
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
